package service

import (
	"context"
	"errors"
	"time"

	"github.com/dibs-gpu/dibs/deploy"
)

const (
	// Manager is what runs the service.
	Manager = "launchd"
	// Log is the command that shows the coordinator's log.
	Log = "tail /var/log/dibs.log"

	label   = "io.github.dibs-gpu.dibs"
	target  = "system/" + label
	plist   = "/Library/LaunchDaemons/" + label + ".plist"
	program = "/Library/PrivilegedHelperTools/dibs"
)

// Available is true of every Mac.
func Available() bool { return true }

// Register leaves the service set to start at boot, and stopped. It returns the program that the service runs.
func Register(ctx context.Context) (string, error) {
	return program, errors.Join(stop(ctx), place(program), replace(plist, []byte(deploy.Plist), 0o644))
}

// stop waits, because bootout does not, and launchd refuses to load a service that is still on its way out.
func stop(ctx context.Context) error {
	_ = command(ctx, "launchctl", "bootout", target) // it fails where none is loaded
	for deadline := time.Now().Add(30 * time.Second); command(ctx, "launchctl", "print", target) == nil; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("launchd has not stopped " + target)
		}
	}
	return nil
}

// Start starts a registered service.
func Start(ctx context.Context) error { return command(ctx, "launchctl", "bootstrap", "system", plist) }

// Unregister stops the service, if there is one, and keeps it from starting again.
func Unregister(ctx context.Context) error {
	return errors.Join(stop(ctx), remove(plist), remove(program))
}
