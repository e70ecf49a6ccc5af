//go:build darwin || (linux && portable)

package holder

import (
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
)

// On macOS the environment is the only mark. The build tag portable leaves Linux with no more, so that this can be tested there.

// keeperVariable tells a nested run's processes from the others of the same hold.
const keeperVariable = "DIBS_KEEPER"

// Mark makes the processes that this one starts from now on recognisable as those of a lifeline.
func Mark(_, lifeline lease.HoldID) error { return os.Setenv(keeperVariable, string(lifeline)) }

// Unmark does nothing: a coordinator is told apart by DaemonMark.
func Unmark() error { return nil }

// MarkAdopted does nothing: the environment of a running process cannot be changed.
func MarkAdopted(lease.Process) {}

func keeperMark(lifeline lease.HoldID) mark {
	return func(pid lease.PID) bool { return HasVariable(pid, keeperVariable+"="+string(lifeline)) }
}

func holdMark(id lease.HoldID) mark {
	ofKeeper := keeperMark(id)
	return func(pid lease.PID) bool { return hasHoldVariable(pid, id) || ofKeeper(pid) }
}

func adoptionMark(lease.Process) mark { return nil }

func readsMarksOf(user lease.UserID) bool { return user == Self() || os.Geteuid() == 0 }

// concealedBeside matches the processes that show no environment, as the system's own shells on macOS never do, and none does during an exec.
// Outside the command's process group, it allows only for the second.
func concealedBeside(command lease.Process, lifeline lease.HoldID) func(stat) bool {
	const longestExec = 100 * time.Millisecond
	group, _ := unix.Getpgid(int(command.PID))
	firstSeen := map[lease.Process]time.Time{}
	return func(s stat) bool {
		if env := environmentOf(s.pid); strings.Join(env, "") != "" {
			return slices.Contains(env, keeperVariable+"="+string(lifeline))
		}
		if firstSeen[s.process()].IsZero() {
			firstSeen[s.process()] = time.Now()
		}
		its, _ := unix.Getpgid(int(s.pid))
		return its == group || time.Since(firstSeen[s.process()]) < longestExec
	}
}
