package service

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/dibs-gpu/dibs/deploy"
)

const (
	// Manager is what runs the service.
	Manager = "systemd"
	// Log is the command that shows the coordinator's log.
	Log = "journalctl -u dibs"

	unit                          = "dibs.service"
	ownUnit, packagedUnit         = "/etc/systemd/system/" + unit, "/usr/lib/systemd/system/" + unit
	packagedProgram, spareProgram = "/usr/bin/dibs", "/usr/local/bin/dibs"
)

// Available reports whether the manager runs this box.
func Available() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// plainPath needs no quoting in a unit.
var plainPath = regexp.MustCompile(`^[\w/.+-]+$`)

// Register leaves the service set to start at boot, and stopped. It returns the program that the service runs.
func Register(ctx context.Context) (program string, err error) {
	if program, err = os.Executable(); err != nil {
		return "", err
	}
	if !onlyRootCanChange(program) || !plainPath.MatchString(program) {
		program, err = spareProgram, place(spareProgram)
	}
	if _, absent := os.Stat(packagedUnit); err == nil && absent == nil && program == packagedProgram {
		err = removeOwnUnit()
	} else if err == nil {
		err = replace(ownUnit, []byte(strings.Replace(deploy.Unit, packagedProgram, program, 1)), 0o644)
	}
	for _, args := range [][]string{{"daemon-reload"}, {"reenable", unit}, {"stop", unit}} {
		if err == nil {
			err = systemctl(ctx, args...)
		}
	}
	return program, err
}

func systemctl(ctx context.Context, args ...string) error {
	return command(ctx, append([]string{"systemctl"}, args...)...)
}

func removeOwnUnit() error {
	if err := os.Remove(ownUnit); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Start starts a registered service.
func Start(ctx context.Context) error { return systemctl(ctx, "start", unit) }

// Unregister stops the service, if there is one, and keeps it from starting again.
func Unregister(ctx context.Context) error {
	if systemctl(ctx, "cat", unit) != nil {
		return nil
	}
	return errors.Join(systemctl(ctx, "disable", "--now", unit), removeOwnUnit(), systemctl(ctx, "daemon-reload"))
}

// onlyRootCanChange is also false of a program that some user cannot run.
func onlyRootCanChange(path string) bool {
	for ; ; path = filepath.Dir(path) {
		info, err := os.Stat(path)
		if err != nil {
			return false
		}
		if sys, ok := info.Sys().(*syscall.Stat_t); !ok || sys.Uid != 0 || info.Mode()&0o023 != 0o001 {
			return false
		}
		if path == "/" {
			return true
		}
	}
}
