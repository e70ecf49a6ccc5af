package holder

import "time"

// Start is when a process started by the wall clock. Tools that round the boot
// time down to a second, as ps and psutil do, give Earliest. Latest is exact to a tick.
type Start struct{ Earliest, Latest time.Time }
