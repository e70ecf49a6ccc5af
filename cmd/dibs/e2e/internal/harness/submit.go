//go:build linux || (windows && wine)

package harness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Submit queues a job under its name as lane and key. flags are as for run.
func (b *Box) Submit(name string, flags ...string) string {
	b.T.Helper()
	var jobFlags []string
	if i := slices.Index(flags, "--"); i >= 0 {
		flags, jobFlags = flags[:i], flags[i+1:]
	}
	return strings.TrimSpace(b.Dibs(0, slices.Concat([]string{"submit", "--id", name, "--lane", name}, flags, []string{"--", cmp.Or(b.Program, "job"), b.Jobs, name}, jobFlags)...).Stdout())
}

// Show returns a job, by its id or key.
func (b *Box) Show(job string) protocol.Job {
	b.T.Helper()
	return Decode[protocol.Job](b.Dibs(0, "show", job, "--json"))
}

// AwaitJob waits until a job is in a state, and fails at once if it finishes in another.
func (b *Box) AwaitJob(name string, state lease.JobState) (job protocol.Job) {
	b.T.Helper()
	b.Await(fmt.Sprintf("job %s is %s", name, state), func() bool {
		job = b.Show(name)
		return job.State == state || job.State.Finished()
	})
	Equal(b.T, fmt.Sprintf("the state of %s (%s)", name, job.Reason), job.State, state)
	return job
}
