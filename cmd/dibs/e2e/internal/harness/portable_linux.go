//go:build portable

package harness

// ChildKinds are the values of job's -child that a keeper can follow here.
// A hidden child has shed every mark, and counts only once the keeper has seen it under its parent.
var ChildKinds = []string{"plain", "setsid"}

// WrapperLearnsTheCode says whether a run still gets its command's exit code after its keeper is killed.
// The command of a killed keeper goes to init, and its exit code with it.
const WrapperLearnsTheCode = false
