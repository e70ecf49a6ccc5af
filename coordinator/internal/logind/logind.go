// Package logind keeps the coordinator and its jobs from what systemd does when a login or a unit ends.
// It ends the processes of a unit, and may end those of a login. After a user's last login it deletes their files in /dev/shm.
package logind

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func booted() bool { return exists("/run/systemd/system") }

// Detached reports whether a command has started this coordinator, and not a person or a unit on purpose.
func Detached() bool { return slices.Contains(os.Environ(), holder.DaemonMark) }

// lingers reports whether a user counts as logged in for good.
func lingers(user lease.User) bool { return exists("/var/lib/systemd/linger/" + user.Name) }

func run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	// Under cron or su, nothing says where the user's own manager is.
	command.Env = append(os.Environ(), "LC_ALL=C", "XDG_RUNTIME_DIR=/run/user/"+strconv.Itoa(os.Geteuid()))
	output, err := command.CombinedOutput()
	said := strings.TrimSpace(string(output))
	if err != nil {
		return said, fmt.Errorf("%s: %w: %s", program, err, said)
	}
	return said, nil
}

// set is false where there is no logind.
func set(ctx context.Context, setting string) bool {
	said, _ := run(ctx, "busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager", setting)
	return said == "b true"
}

// groupOf is a process's control group, in whichever hierarchy systemd uses.
func groupOf(pid string) string {
	data, _ := os.ReadFile("/proc/" + pid + "/cgroup")
	for line := range strings.Lines(string(data)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && (fields[1] == "name=systemd" || fields[1] == "") && fields[2] != "/" {
			return fields[2]
		}
	}
	return "/"
}

// arrives waits until a process is in a unit whose name begins so. systemd only queues such a move.
func arrives(pid, unit string, patience time.Duration) bool {
	for deadline := time.Now().Add(patience); !strings.HasPrefix(path.Base(groupOf(pid)), unit); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func underUserManager(group string) bool { return strings.Contains(group, "/user@") }

// Leave moves a detached coordinator out of its starter's login or unit, into a scope of its own.
// A user's own scopes end with their last login, so one who does not linger is better off in a login, which lasts as long as its processes.
func Leave(ctx context.Context, self lease.User) error {
	if !Detached() || !booted() || self.ID != "0" && !lingers(self) && !underUserManager(groupOf("self")) {
		return nil
	}
	bus, pid := "--user", strconv.Itoa(os.Getpid())
	if self.ID == "0" {
		bus = "--system"
	}
	scope := fmt.Sprintf("dibs-%s-%d.scope", pid, time.Now().Unix())
	_, err := run(ctx, "busctl", bus, "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "StartTransientUnit",
		"ssa(sv)a(sa(sv))", scope, "fail", "3", "PIDs", "au", "1", pid, "Description", "s", "dibs GPU coordinator and its jobs", "TasksMax", "t", "18446744073709551615", "0")
	// The starter may end as soon as it hears from us.
	if err == nil && !arrives("self", scope, time.Second) {
		return errors.New("systemd has not moved it yet")
	}
	return err
}

// Peril says what will end this process and its jobs, or harm them, if anything will. detached is false of one that a unit runs on purpose.
func Peril(ctx context.Context, self lease.User, detached bool) string {
	if !booted() {
		return ""
	}
	switch group := groupOf("self"); {
	case strings.HasPrefix(path.Base(group), "session-"):
		if self.ID != "0" && set(ctx, "KillUserProcesses") {
			return "the coordinator and its jobs end with the login that started it (KillUserProcesses)"
		}
	case underUserManager(group) && !lingers(self):
		return fmt.Sprintf("the coordinator and its jobs end when %s last logs out", self.Name)
	case detached && strings.HasSuffix(group, ".service") && !strings.HasPrefix(path.Base(group), "dibs"):
		return fmt.Sprintf("the coordinator and its jobs end with %s, which started it", path.Base(group))
	case self.ID != "0" && !lingers(self) && set(ctx, "RemoveIPC"):
		return fmt.Sprintf("jobs lose their files in /dev/shm when %s logs out (RemoveIPC)", self.Name)
	}
	return ""
}

// StayLoggedIn has a user count as logged in for as long as a job's keeper lives, where a logout would harm the job. Only root can do so.
func StayLoggedIn(ctx context.Context, user lease.User, job lease.HoldID, keeper lease.PID) error {
	if !booted() || os.Geteuid() != 0 || user.ID == "0" || lingers(user) || !set(ctx, "RemoveIPC") {
		return nil
	}
	unit := fmt.Sprintf("dibs-job-%s-%d.service", job, keeper)
	said, err := run(ctx, "systemd-run", "--quiet", "--collect", "--unit="+unit, "--uid="+string(user.ID), "--property=PAMName=login",
		"--description=login for dibs job "+string(job), "tail", fmt.Sprintf("--pid=%d", keeper), "-f", "/dev/null")
	// An earlier coordinator may have seen to it.
	if err != nil && !strings.Contains(said, "already") {
		return err
	}
	pid, err := run(ctx, "systemctl", "show", "--value", "--property=MainPID", unit)
	if err == nil && !arrives(pid, "session-", 5*time.Second) && exists(fmt.Sprint("/proc/", keeper)) {
		return errors.New("PAM's service login has opened no session")
	}
	return err
}
