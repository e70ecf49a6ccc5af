//go:build root && packages

package packages

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// These tests are about what systemd does when a unit or a login ends.

// withLogind starts the real one, with these lines in its config. It notices a user's last logout at once.
func withLogind(b *harness.Box, settings string) *harness.Box {
	b.T.Helper()
	b.Sh(`printf '[Login]\nUserStopDelaySec=0\n%s\n' "$0" >/etc/systemd/logind.conf; systemctl start dbus.socket systemd-logind`, settings)
	return b
}

// logIn runs a shell line in a login of the user's, and returns once that has been logged out of.
func logIn(b *harness.Box, user, line string) string {
	b.T.Helper()
	return b.Sh(`su --login "$0" -c "export PATH=$PATH TEST_BOX=$TEST_BOX; $1"`, user, line)
}

func loginState(b *harness.Box, user string) string {
	b.T.Helper()
	return strings.TrimSpace(b.Sh(`loginctl show-user --value --property State "$0" 2>/dev/null || true`, user))
}

// awaitCleanUp returns when logind has dealt with every logout so far, which it has once it has dealt with a later one.
func awaitCleanUp(b *harness.Box) {
	b.T.Helper()
	logIn(b, "bob", "touch /dev/shm/bobs")
	b.Await("bob's file is deleted", func() bool { return b.Sh("ls /dev/shm/bobs 2>/dev/null || true") == "" })
}

// submitWithMemory is a shell line for a job that keeps a file in /dev/shm, as PyTorch's data loaders do.
func submitWithMemory(b *harness.Box) string {
	return fmt.Sprintf(`dibs submit --id anas -- sh -c 'touch /dev/shm/anas && job %s anas && cat /dev/shm/anas'; until [ -e /dev/shm/anas ]; do sleep 0.01; done`, b.Jobs)
}

func TestPackagedServiceKeepsAJobsSharedMemoryThroughALogout(t *testing.T) {
	root := withLogind(newMachine(t), "KillUserProcesses=yes")
	anas, _ := users(root)
	installPackage(root)
	logIn(root, "ana", submitWithMemory(root)+"; until loginctl user-status | grep -q 'tai[l] --pid'; do sleep 0.1; done")
	awaitCleanUp(root)
	root.Sh("systemctl restart dibs")
	logIn(root, "ana", "true")
	awaitCleanUp(root)
	root.End("anas")
	anas.Dibs(0, "wait", "anas")
	harness.Equal(t, "that doctor warns", strings.Contains(anas.Dibs(0, "doctor").Stdout(), "logout"), false)
	root.Await("she is logged out", func() bool { return loginState(root, "ana") == "" })
	harness.Equal(t, "what a job has", anas.Typing("ulimit -n 4096").Output("ulimit -n"), "4096\n")
}

func TestPackagedServiceNamesAUserThatItCannotKeepLoggedIn(t *testing.T) {
	root := withLogind(newMachine(t), "")
	anas, _ := users(root)
	installPackage(root)
	root.Sh("echo 'session required pam_deny.so' >/etc/pam.d/login")
	anas.Submit("anas")
	root.Await("doctor tells", func() bool { return strings.Contains(anas.Dibs(0, "doctor").Stdout(), "loginctl enable-linger ana") })
}

func TestPackagelessCoordinatorKeepsItsJobsThroughALogout(t *testing.T) {
	root := spare(withLogind(newMachine(t), ""))
	anas, _ := users(root)
	harness.Equal(t, "that doctor warns", strings.Contains(logIn(root, "ana", submitWithMemory(root)+"; dibs doctor"), "logout"), false)
	awaitCleanUp(root)
	root.End("anas")
	anas.Dibs(0, "wait", "anas")
}

func TestPackagelessCoordinatorNamesTheCommandThatSavesItFromALogout(t *testing.T) {
	root := spare(withLogind(newMachine(t), "KillUserProcesses=yes"))
	anas, _ := users(root)
	const remedy = "loginctl enable-linger " + harness.Ana + " && dibs stop"
	harness.Contains(t, logIn(root, "ana", "dibs doctor"), "end with the login that started it", remedy)

	root.Sh("loginctl enable-linger " + harness.Ana + "; systemctl start user@" + harness.Ana)
	harness.Equal(t, "that doctor warns", strings.Contains(logIn(root, "ana", submitWithMemory(root)+"; dibs doctor"), "logout"), false)
	awaitCleanUp(root)
	harness.Equal(t, "the card", anas.With("DIBS_AUTOSTART=false").Card(0).State, lease.CardHeld)
	root.End("anas")
	anas.Dibs(0, "wait", "anas")
}

func TestPackagelessCoordinatorOutlivesTheUnitThatStartedIt(t *testing.T) {
	root := spare(withLogind(newMachine(t), ""))
	inUnit := func(user, line string) string {
		return root.Sh(`systemd-run --quiet --wait --pipe --uid="$0" -E PATH -E TEST_BOX sh -c "$1" | cat`, user, line)
	}
	harness.Contains(t, inUnit("ana", "dibs doctor"), ".service, which started it", "enable-linger")
	root.Sh("loginctl enable-linger ana; systemctl start user@" + harness.Ana)
	for _, user := range []string{"ana", "root"} {
		inUnit(user, fmt.Sprintf("dibs submit --id %[1]s -- job %[2]s %[1]s", user, root.Jobs))
		root.Started(user)
		root.End(user)
		inUnit(user, "DIBS_AUTOSTART=false dibs wait "+user+" && dibs stop")
		harness.Contains(t, inUnit(user, "dibs show "+user+"; dibs stop"), "succeeded")
	}
}
