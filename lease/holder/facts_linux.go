package holder

import (
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// gopsutil is not used here. It would look wherever HOST_PROC points, which need not be our pid namespace, and importing it delays each keeper's start.

// Describe returns the facts of a process that can be seen from here.
func Describe(pid lease.PID) (Facts, error) {
	s, err := readStat(pid)
	if err != nil {
		return Facts{}, fmt.Errorf("cannot read pid %d: %w", pid, err)
	}
	started, _ := Started(s.process())
	id, err := Owner(pid)
	facts := Facts{Name: nameOf(pid), User: string(id), Since: started.Earliest}
	if account, err := AccountOf(id, time.Second/4); err == nil {
		facts.User = account.Name
	}
	return facts, err
}

// Owner returns the real user of a process.
func Owner(pid lease.PID) (lease.UserID, error) {
	ids := procLine(pid, "status", "Uid:")
	if len(ids) == 0 {
		return "", fmt.Errorf("cannot read the user of pid %d", pid)
	}
	return lease.UserID(ids[0]), nil
}

func readEnvironment(pid lease.PID) ([]string, error) { return procStrings(pid, "environ") }

func nameOf(pid lease.PID) string {
	const longestName = 15
	data, err := os.ReadFile(procPath(pid, "comm"))
	if err != nil {
		return "?"
	}
	name := strings.TrimSuffix(string(data), "\n")
	// The kernel may have cut it short.
	if len(name) == longestName {
		argv, _ := procStrings(pid, "cmdline")
		if whole := path.Base(argv[0]); strings.HasPrefix(whole, name) {
			return whole
		}
	}
	return name
}

// procStrings has one empty string if the file cannot be read.
func procStrings(pid lease.PID, file string) ([]string, error) {
	data, err := os.ReadFile(procPath(pid, file))
	return strings.Split(string(data), "\x00"), err
}
