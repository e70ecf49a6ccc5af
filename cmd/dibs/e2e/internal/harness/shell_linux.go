package harness

import (
	"os/exec"
	"strings"
	"testing"
)

// ShowAttributes prints what a process has from its shell. The limit on file locks is left out, because it marks a hold.
const ShowAttributes = `grep -v locks /proc/self/limits
grep -E '^(Cpus_allowed_list|NoNewPrivs|THP_enabled|SigIgn|SigBlk|Umask)' /proc/self/status
cut -d' ' -f19,40,41 /proc/self/stat
cat /proc/self/oom_score_adj /proc/self/personality
ionice || true`

// Typing runs each command in a shell that has run a line first.
func (b *Box) Typing(line string) *Box { return b.Under("sh", "-ec", line+`; exec "$@"`, "sh") }

// Output submits a shell line, and returns what the job printed.
func (b *Box) Output(line string, flags ...string) string {
	b.T.Helper()
	id := b.SubmitLine(line, flags...)
	b.Dibs(0, "wait", id)
	return b.Dibs(0, "logs", id).Stdout()
}

// SubmitLine queues a shell line, and returns the job's id.
func (b *Box) SubmitLine(line string, flags ...string) string {
	b.T.Helper()
	return strings.TrimSpace(b.Dibs(0, append(append([]string{"submit"}, flags...), "--", "sh", "-c", line)...).Stdout())
}

// ShellsAttributes is what ShowAttributes prints outside dibs.
func (b *Box) ShellsAttributes() string {
	b.T.Helper()
	return b.Spawn(b.Command("sh", "-c", ShowAttributes)).Exits(0).Stdout()
}

// Needs skips the test where a program is missing.
func Needs(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(err)
		}
	}
}
