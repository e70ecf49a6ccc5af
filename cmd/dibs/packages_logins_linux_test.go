//go:build root && packages

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

// These tests are about what systemd does when a unit or a login ends.

// withLogind starts the real one, with these lines in its config. It notices a user's last logout at once.
func (b *box) withLogind(settings string) *box {
	b.t.Helper()
	b.sh(`printf '[Login]\nUserStopDelaySec=0\n%s\n' "$0" >/etc/systemd/logind.conf; systemctl start dbus.socket systemd-logind`, settings)
	return b
}

// logIn runs a shell line in a login of the user's, and returns once that has been logged out of.
func (b *box) logIn(user, line string) string {
	b.t.Helper()
	return b.sh(`su --login "$0" -c "export PATH=$PATH TEST_BOX=$TEST_BOX; $1"`, user, line)
}

func (b *box) loginState(user string) string {
	b.t.Helper()
	return strings.TrimSpace(b.sh(`loginctl show-user --value --property State "$0" 2>/dev/null || true`, user))
}

// awaitCleanUp returns when logind has dealt with every logout so far, which it has once it has dealt with a later one.
func (b *box) awaitCleanUp() {
	b.t.Helper()
	b.logIn("bob", "touch /dev/shm/bobs")
	b.await("bob's file is deleted", func() bool { return b.sh("ls /dev/shm/bobs 2>/dev/null || true") == "" })
}

// submitWithMemory is a shell line for a job that keeps a file in /dev/shm, as PyTorch's data loaders do.
func (b *box) submitWithMemory() string {
	return fmt.Sprintf(`dibs submit --id anas -- sh -c 'touch /dev/shm/anas && job %s anas && cat /dev/shm/anas'; until [ -e /dev/shm/anas ]; do sleep 0.01; done`, b.jobs)
}

func TestPackagedServiceKeepsAJobsSharedMemoryThroughALogout(t *testing.T) {
	root := newMachine(t).withLogind("KillUserProcesses=yes")
	anas, _ := root.users()
	root.installPackage()
	root.logIn("ana", root.submitWithMemory()+"; until loginctl user-status | grep -q 'tai[l] --pid'; do sleep 0.1; done")
	root.awaitCleanUp()
	root.sh("systemctl restart dibs")
	root.logIn("ana", "true")
	root.awaitCleanUp()
	root.end("anas")
	anas.dibs(0, "wait", "anas")
	equal(t, "that doctor warns", strings.Contains(anas.dibs(0, "doctor").stdout(), "logout"), false)
	root.await("she is logged out", func() bool { return root.loginState("ana") == "" })
	equal(t, "what a job has", anas.typing("ulimit -n 4096").output("ulimit -n"), "4096\n")
}

func TestPackagedServiceNamesAUserThatItCannotKeepLoggedIn(t *testing.T) {
	root := newMachine(t).withLogind("")
	anas, _ := root.users()
	root.installPackage()
	root.sh("echo 'session required pam_deny.so' >/etc/pam.d/login")
	anas.submit("anas")
	root.await("doctor tells", func() bool { return strings.Contains(anas.dibs(0, "doctor").stdout(), "loginctl enable-linger ana") })
}

func TestPackagelessCoordinatorKeepsItsJobsThroughALogout(t *testing.T) {
	root := newMachine(t).withLogind("").spare()
	anas, _ := root.users()
	equal(t, "that doctor warns", strings.Contains(root.logIn("ana", root.submitWithMemory()+"; dibs doctor"), "logout"), false)
	root.awaitCleanUp()
	root.end("anas")
	anas.dibs(0, "wait", "anas")
}

func TestPackagelessCoordinatorNamesTheCommandThatSavesItFromALogout(t *testing.T) {
	root := newMachine(t).withLogind("KillUserProcesses=yes").spare()
	anas, _ := root.users()
	const remedy = "loginctl enable-linger " + ana + " && dibs stop"
	contains(t, root.logIn("ana", "dibs doctor"), "end with the login that started it", remedy)

	root.sh("loginctl enable-linger " + ana + "; systemctl start user@" + ana)
	equal(t, "that doctor warns", strings.Contains(root.logIn("ana", root.submitWithMemory()+"; dibs doctor"), "logout"), false)
	root.awaitCleanUp()
	equal(t, "the card", anas.with("DIBS_AUTOSTART=false").card(0).State, lease.CardHeld)
	root.end("anas")
	anas.dibs(0, "wait", "anas")
}

func TestPackagelessCoordinatorOutlivesTheUnitThatStartedIt(t *testing.T) {
	root := newMachine(t).withLogind("").spare()
	inUnit := func(user, line string) string {
		return root.sh(`systemd-run --quiet --wait --pipe --uid="$0" -E PATH -E TEST_BOX sh -c "$1" | cat`, user, line)
	}
	contains(t, inUnit("ana", "dibs doctor"), ".service, which started it", "enable-linger")
	root.sh("loginctl enable-linger ana; systemctl start user@" + ana)
	for _, user := range []string{"ana", "root"} {
		inUnit(user, fmt.Sprintf("dibs submit --id %[1]s -- job %[2]s %[1]s", user, root.jobs))
		root.started(user)
		root.end(user)
		inUnit(user, "DIBS_AUTOSTART=false dibs wait "+user+" && dibs stop")
		contains(t, inUnit(user, "dibs show "+user+"; dibs stop"), "succeeded")
	}
}
