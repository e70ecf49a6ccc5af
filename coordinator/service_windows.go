package coordinator

import "context"

// takeOver has nothing to bring over: a logon task uses the folders that any other coordinator does.
func takeOver(context.Context, Options) error { return nil }
