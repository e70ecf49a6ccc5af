package coordinator

import "context"

// succeed has nothing to bring over: a logon task uses the folders that any other coordinator does.
func succeed(context.Context, Options) error { return nil }
