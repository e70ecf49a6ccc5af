//go:build !portable

package harness

// ChildKinds are the values of job's -child that a keeper can follow here.
var ChildKinds = []string{"plain", "setsid", "hidden"}

// WrapperLearnsTheCode says whether a run still gets its command's exit code after its keeper is killed.
const WrapperLearnsTheCode = true
