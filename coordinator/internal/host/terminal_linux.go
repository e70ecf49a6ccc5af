package host

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// A terminal is reached through its session's leader, because its name may be another's by then, or another namespace's.
func stderrOf(pid lease.PID) string { return fmt.Sprintf("/proc/%d/fd/2", pid) }

func isTerminal(stat *unix.Stat_t) bool {
	const console, firstPseudo, lastPseudo = 4, 136, 143
	major := unix.Major(stat.Rdev)
	return stat.Mode&unix.S_IFMT == unix.S_IFCHR && (major == console || major >= firstPseudo && major <= lastPseudo)
}

func (local) TerminalOf(pid lease.PID) lease.Process {
	var own, leaders unix.Stat_t
	session, err := unix.Getsid(int(pid))
	if pid == 0 || err != nil || unix.Stat(stderrOf(pid), &own) != nil || unix.Stat(stderrOf(lease.PID(session)), &leaders) != nil {
		return lease.Process{}
	}
	if !isTerminal(&own) || own.Rdev != leaders.Rdev {
		return lease.Process{}
	}
	leader, _ := holder.Identify(lease.PID(session)) // one that has just gone stays zero
	return leader
}

var errNoTerminal = errors.New("the terminal is gone")

func (local) WriteTerminal(leader lease.Process, line string) error {
	// The leader can put any file in that place, which root must not open for it. So this is looked at before it is opened.
	place, err := unix.Open(stderrOf(leader.PID), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(place)
	var stat unix.Stat_t
	owner, _ := holder.Owner(leader.PID)
	if unix.Fstat(place, &stat) != nil || !isTerminal(&stat) || lease.UserID(fmt.Sprint(stat.Uid)) != owner || holder.Judge(leader).Verdict != lease.Alive {
		return errNoTerminal
	}
	terminal, err := unix.Open(fmt.Sprint("/proc/self/fd/", place), unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(terminal)
	shown := strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return '?'
	}, line)
	_, err = unix.Write(terminal, []byte("\r\ndibs: "+shown+"\r\n"))
	return err
}
