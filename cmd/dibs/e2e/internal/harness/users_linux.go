package harness

import (
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

// AcceptRemote lets a box run the jobs of others.
const AcceptRemote = "DIBS_JOBS_ACCEPT_REMOTE=true"

// Ordinary has the box's commands run as somebody who is not root, because no job from another box runs as root.
func (b *Box) Ordinary() *Box {
	b.T.Helper()
	if os.Geteuid() != 0 {
		return b
	}
	other := b.Shared()
	other.user = &syscall.Credential{Uid: 54303, Gid: 54303}
	return other
}

// Shared has programs that any user can run.
func (b *Box) Shared() *Box {
	b.T.Helper()
	self, err := exec.LookPath("dibs")
	Must(b.T, err)
	b.Spawn(b.Command("sh", "-c", `mkdir -m 755 bin && install "$0" bin/dibs && ln bin/dibs bin/job`, self)).Exits(0)
	other := b.With("PATH=" + b.Path("bin") + ":/usr/sbin:/usr/bin:/sbin:/bin")
	other.Prefix = slices.Concat(b.Prefix, []string{"env"})
	return other
}

// Two ids that need no account.
const (
	Ana = "54301"
	Bob = "54302"
)

// NewSharedBox makes a box whose programs any user can run.
func NewSharedBox(t *testing.T, env ...string) *Box {
	t.Helper()
	return NewBox(t, env...).Shared()
}

// As runs with a strict umask, which must not shut other users out.
func (b *Box) As(user string) *Box {
	return b.Under("setpriv", "--reuid", user, "--regid", user, "--clear-groups", "sh", "-c", `umask 077; exec "$@"`, "sh")
}
