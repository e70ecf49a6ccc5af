// Package folders finds, makes and locks the places where a coordinator keeps things.
package folders

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Layout names a coordinator's folders.
type Layout struct {
	// Run is shared by every user of the box. Data and Logs are this user's own.
	Run        protocol.Endpoint
	Data, Logs string
}

const serviceFolder = "/var/lib/dibs"

// Locate returns the layout of a DIBS_HOME, or the box-wide one if home is empty.
func Locate(home string) (Layout, error) {
	run := protocol.Locate(home)
	base := home
	switch {
	case home != "":
	case run == protocol.ServiceEndpoint:
		base = serviceFolder
	default:
		var err error
		if base, err = stateFolder(); err != nil {
			return Layout{}, protocol.Errorf(protocol.Failed, "cannot find a folder for the store: %w", err).With(ElsewhereRemedy)
		}
	}
	return Layout{Run: run, Data: own(filepath.Join(base, "data")), Logs: own(filepath.Join(base, "logs"))}, nil
}

// own steps aside from a folder that another user's coordinator made.
func own(dir string) string {
	if info, err := os.Stat(dir); err == nil && !ownedByUs(info) {
		return dir + "-" + string(holder.Self())
	}
	return dir
}

// Journal is the folder of the box's journal.
func (l Layout) Journal() string { return l.Run.Path("journal") }

// KeptJournal is the folder of those entries that must outlast a reboot.
func (l Layout) KeptJournal() string { return filepath.Join(l.Data, "journal") }

// Store is etcd's folder on a box that is in no lab.
func (l Layout) Store() string { return filepath.Join(l.Data, "etcd") }

// Lab is the folder of all that a box keeps as a member of a lab.
func (l Layout) Lab() string { return filepath.Join(l.Data, "lab") }

// Jobs is the folder of the box's jobs and their logs.
func (l Layout) Jobs() string { return filepath.Join(l.Data, "jobs") }

// Snapshots is the folder of the scheduled backups.
func (l Layout) Snapshots() string { return filepath.Join(l.Data, "snapshots") }

// LogFile is where a detached coordinator writes its log.
func (l Layout) LogFile() string { return filepath.Join(l.Logs, "coordinator.log") }

// MakeRun makes the run folder. Unless it is the service's, any user may start the next coordinator in it.
func (l Layout) MakeRun() error {
	run := string(l.Run)
	if err := os.MkdirAll(filepath.Dir(run), 0o755); err != nil {
		return fmt.Errorf("cannot make the run folder: %w", err)
	}
	mode, err := makeShared(run, 0o777)
	if err == nil {
		_, err = makeShared(l.Journal(), mode)
	}
	if err == nil {
		_, err = makeShared(l.Run.Lifelines(), 0o777|fs.ModeSticky)
	}
	if err != nil {
		return fmt.Errorf("cannot make the run folder: %w", err)
	}
	return nil
}

// makeShared returns the permissions that the folder has. It never changes
// them by path, because another user could swap a link in.
func makeShared(dir string, mode fs.FileMode) (fs.FileMode, error) {
	if err := mkdirShared(dir, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return 0, err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return 0, err
	}
	if !info.IsDir() {
		return 0, fmt.Errorf("%s is a file or a link, not a folder: move it away", dir)
	}
	return info.Mode().Perm(), nil
}

const largestLog = 16 << 20

// OpenLog opens the log for appending. A large one is first moved aside, over the one before it.
func (l Layout) OpenLog() (*os.File, error) {
	if err := mkdirPrivate(l.Logs); err != nil {
		return nil, fmt.Errorf("cannot open the log: %w", err)
	}
	if info, err := os.Stat(l.LogFile()); err == nil && info.Size() > largestLog {
		_ = os.Rename(l.LogFile(), l.LogFile()+".1")
	}
	file, err := os.OpenFile(l.LogFile(), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the log: %w", err)
	}
	return file, nil
}
