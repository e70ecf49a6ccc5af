// Package folders finds, makes and locks the places where a coordinator keeps things.
package folders

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Layout names a coordinator's folders.
type Layout struct {
	// Run is shared by every user of the box. Data and Logs are this user's own.
	Run        protocol.Endpoint
	Data, Logs string
}

// FormerLifelines has those of the runs that began under a service which has been uninstalled.
const FormerLifelines = string(protocol.ServiceEndpoint) + "-lifelines"

// Service returns the layout of the system service.
func Service() Layout { return under(protocol.ServiceEndpoint, "/var/lib/dibs") }

// Locate returns the layout of a DIBS_HOME, or the box-wide one if home is empty.
func Locate(home string) (Layout, error) {
	switch run := protocol.Locate(home); {
	case home != "":
		return under(run, home), nil
	case run == protocol.ServiceEndpoint:
		return Service(), nil
	default:
		state, err := stateFolder()
		if err != nil {
			return Layout{}, protocol.Errorf(protocol.Failed, "cannot find a folder for the store: %w", err).With(ElsewhereRemedy)
		}
		return under(run, state), nil
	}
}

func under(run protocol.Endpoint, base string) Layout {
	return Layout{Run: run, Data: own(filepath.Join(base, "data")), Logs: own(filepath.Join(base, "logs"))}
}

// LifelinesOf returns the folder that has a hold's lifeline. A run keeps its own when a service comes or goes.
func (l Layout) LifelinesOf(id lease.HoldID) string {
	if l.Run == protocol.ServiceEndpoint || l.Run == protocol.SharedEndpoint {
		for _, dir := range []string{l.Run.Lifelines(), FormerLifelines, protocol.SharedEndpoint.Lifelines()} {
			if _, err := os.Lstat(holder.LifelinePath(dir, id)); err == nil {
				return dir
			}
		}
	}
	return l.Run.Lifelines()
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

// Inherited has the stores of earlier coordinators, until their history has been copied.
func (l Layout) Inherited() string { return filepath.Join(l.Data, "inherited") }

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
	mode := fs.FileMode(0o777)
	if l.Run == protocol.ServiceEndpoint {
		mode = 0o755
	}
	mode, err := makeShared(run, mode)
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
