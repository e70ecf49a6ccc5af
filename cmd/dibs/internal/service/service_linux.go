package service

import (
	"context"
	"errors"
	"os"
	"path/filepath"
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
	packagedProgram, spareProgram = "/usr/bin/dibs", "/usr/local/libexec/dibs"
	// localProgram is where a program stays put. Any other may be in a folder that is about to be deleted.
	localProgram = "/usr/local/bin/dibs"

	heading = "# dibs service install writes this file anew. To change the unit, run: systemctl edit dibs\n"
)

// Available reports whether the manager runs this box.
func Available() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// Register leaves the service set to start at boot, and stopped. It returns the program that the service runs, or the unit that names it.
func Register(ctx context.Context) (program string, err error) {
	switch target, _ := os.Readlink(ownUnit); {
	case target == os.DevNull:
		return "", errors.New("the unit is masked; to allow it, run: systemctl unmask dibs")
	case administrators():
		program = "the unit that you have put in " + ownUnit
	default:
		program, err = writeUnit()
	}
	for _, args := range [][]string{{"daemon-reload"}, {"reenable", unit}, {"stop", unit}} {
		if err == nil {
			err = systemctl(ctx, args...)
		}
	}
	return program, err
}

// administrators reports whether somebody else has written the unit in /etc, which then is never touched.
func administrators() bool {
	text, err := os.ReadFile(ownUnit)
	return err == nil && !strings.HasPrefix(string(text), heading)
}

func writeUnit() (program string, err error) {
	if program, err = os.Executable(); err != nil {
		return "", err
	}
	if program != packagedProgram && program != localProgram || !onlyRootCanChange(program) {
		program, err = spareProgram, place(spareProgram)
	} else {
		err = remove(spareProgram)
	}
	if err != nil {
		return "", err
	}
	if _, absent := os.Stat(packagedUnit); absent == nil && program == packagedProgram {
		return program, remove(ownUnit)
	}
	return program, replace(ownUnit, []byte(heading+strings.Replace(deploy.Unit, packagedProgram, program, 1)), 0o644)
}

func systemctl(ctx context.Context, args ...string) error {
	return command(ctx, append([]string{"systemctl"}, args...)...)
}

// Start starts a registered service.
func Start(ctx context.Context) error { return systemctl(ctx, "start", unit) }

// Unregister stops the service, if there is one, and keeps it from starting again.
func Unregister(ctx context.Context) error {
	if systemctl(ctx, "cat", unit) != nil {
		return nil
	}
	err := systemctl(ctx, "disable", "--now", unit)
	if !administrators() {
		err = errors.Join(err, remove(ownUnit), remove(spareProgram))
	}
	return errors.Join(err, systemctl(ctx, "daemon-reload"))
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
