package harness

import (
	"bytes"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// ProcessesOf finds a test's processes by its own variable or, where a job has cleared that, by its folder among the arguments.
func ProcessesOf(dir string) (found []lease.Process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		env, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
		args, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		if !bytes.Contains(env, []byte("TEST_BOX="+dir+"\x00")) && !bytes.Contains(args, []byte("\x00"+dir+"/jobs\x00")) {
			continue
		}
		if p, err := holder.Identify(lease.PID(pid)); err == nil {
			found = append(found, p)
		}
	}
	return found
}

// Signal sends a signal. After STOP, it waits until the process has stopped.
func (b *Box) Signal(p lease.Process, sig syscall.Signal) {
	b.T.Helper()
	Must(b.T, holder.Signal(p, sig))
	if sig == syscall.SIGSTOP {
		b.Await("the process is stopped", func() bool { return holder.Stopped(p) })
	}
}

type credential = syscall.Credential

// apart gives a process a session of its own, so that the terminal that runs the tests plays no part.
func apart(user *credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Credential: user}
}

func heedSignals() {
	// Under nohup or in a script's background these are ignored, and dibs would inherit that.
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
}

// Private checks that only its owner can read a file.
func Private(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	Must(t, err)
	Equal(t, "the mode of "+path, info.Mode().Perm(), 0o600)
}

// Under runs each command by way of another, such as nice.
func (b *Box) Under(prefix ...string) *Box {
	other := *b
	other.Prefix = slices.Concat(b.Prefix, prefix)
	return &other
}

// Sh runs a script, which must succeed, and returns all that it printed.
func (b *Box) Sh(script string, args ...string) string {
	b.T.Helper()
	p := b.Spawn(b.Command(append([]string{"sh", "-ec", script}, args...)...)).Exits(0)
	return p.Stdout() + p.Stderr()
}
