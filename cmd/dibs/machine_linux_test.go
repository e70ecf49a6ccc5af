//go:build root && packages

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// These tests install what go run ./deploy/release has put in the folder DIST, on machines of their own:
// a real systemd, in namespaces, on a throwaway copy of this system's files.

func dist(t testing.TB, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(os.Getenv("DIST"), pattern))
	if len(found) != 1 || os.Getenv("DIST") == "" {
		t.Fatalf("DIST has %d files like %s", len(found), pattern)
	}
	return found[0]
}

// controlGroup makes one under this process's own, for a systemd to manage.
func controlGroup(t *testing.T) string {
	t.Helper()
	mount, err1 := exec.Command("findmnt", "--noheadings", "--first-only", "--types", "cgroup2", "--output", "TARGET").Output()
	own, err2 := os.ReadFile("/proc/self/cgroup")
	must(t, errors.Join(err1, err2))
	_, path, _ := strings.Cut(string(own), "0::")
	group, err := os.MkdirTemp(filepath.Join(strings.TrimSpace(string(mount)), strings.TrimSpace(path)), "dibs-test-")
	must(t, errors.Join(err, os.Chmod(group, 0o755)))
	t.Cleanup(func() { must(t, exec.Command("find", group, "-depth", "-type", "d", "-delete").Run()) })
	return group
}

// newMachine returns root's view of a machine with the users ana and bob, no dibs, and no config.
func newMachine(t *testing.T) *box {
	t.Helper()
	b := newBox(t).shared()
	must(t, errors.Join(os.Mkdir(b.path("mounts"), 0o755), os.Mkdir(b.path("spare"), 0o755), os.Rename(b.path("bin/dibs"), b.path("spare/dibs"))))
	script, err := filepath.Abs("testdata/machine/boot.sh")
	must(t, err)
	const start = `echo $$ >"$0/cgroup.procs" && exec unshare --mount --pid --net --uts --ipc --cgroup --fork --kill-child sh "$@"`
	outer := b.spawn(b.command("sh", "-c", start, controlGroup(t), script, b.path("mounts"), b.dir, os.Getenv("DIST")))
	var first lease.Process
	b.await("it has a first process", func() bool {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", outer.identity.PID))
		pid, _ := strconv.Atoi(strings.TrimSpace(string(children)))
		first, err = holder.Identify(lease.PID(pid))
		return err == nil
	})
	t.Cleanup(func() { b.kill(first, outer.identity) })
	b.await("systemd listens", func() bool {
		equal(t, "the boot ("+outer.stderr()+")", holder.Judge(first).Verdict, lease.Alive)
		return exists(fmt.Sprintf("/proc/%d/root/run/systemd/journal/stdout", first.PID)) && holder.Name(first) == fmt.Sprint(first.PID, " (systemd)")
	})

	m := b.under("nsenter", "--all", "--target", fmt.Sprint(first.PID), "env", "--chdir", b.dir)
	m.env = []string{"PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:" + b.path("bin"), "TEST_BOX=" + b.dir, "HOME=/root"}
	m.sh(`hostname atlas && useradd -m -u ` + ana + ` ana && useradd -m -u ` + bob + ` bob && systemctl is-system-running --wait`)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.sh("journalctl --no-pager -u dibs; cat /home/*/.local/state/dibs/*/logs/* /var/lib/dibs/logs/* || true"))
		}
	})
	return m
}

func (b *box) users() (anas, bobs *box) {
	return b.with("HOME=/home/ana").as(ana), b.with("HOME=/home/bob").as(bob)
}

func (b *box) installPackage() string {
	b.t.Helper()
	return b.sh(`dpkg -i "$0"`, dist(b.t, "*_linux_"+runtime.GOARCH+".deb"))
}

// spare is the same user with a dibs of their own, as go install gives.
func (b *box) spare() *box { return b.with("PATH=" + b.variable("PATH") + ":" + b.path("spare")) }

func (b *box) servicePID() string {
	b.t.Helper()
	return strings.TrimSpace(b.sh("systemctl show --value --property MainPID dibs"))
}

// userOf returns the account that a job runs as.
func (b *box) userOf(name string) string {
	b.t.Helper()
	return strings.TrimSpace(b.sh(`stat -c %U "/proc/$0"`, fmt.Sprint(b.started(name).Process.PID)))
}
