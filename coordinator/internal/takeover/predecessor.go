//go:build unix

package takeover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Predecessor is the data folder of a coordinator that some user's command started.
type Predecessor struct {
	User lease.UserID
	Data string
	// InLab says that its coordinator was this box in a lab.
	InLab bool

	owner uid
	mark  string
	used  time.Time
}

// Predecessors lists them by their marks: the one in a lab first, and then the one last used.
func Predecessors() (found []Predecessor) {
	marks, err := openFolder(shared.Lasting(), anyOwner)
	if err != nil {
		return nil
	}
	defer marks.Close()
	names, _ := fs.Glob(marks.FS(), folders.StorePrefix+"*")
	for _, name := range names {
		file, info, err := marks.open(name)
		if err != nil {
			continue
		}
		data, _ := io.ReadAll(io.LimitReader(file, protocol.LongestPath))
		_ = file.Close()
		p := Predecessor{User: ownerOf(info).id(), Data: string(data), owner: ownerOf(info), mark: name, used: info.ModTime()}
		if name == folders.StorePrefix+string(p.User) && filepath.IsAbs(p.Data) {
			_, err := marks.Lstat(folders.MemberPrefix + string(p.User))
			p.InLab = err == nil
			found = append(found, p)
		}
	}
	slices.SortFunc(found, func(a, b Predecessor) int {
		if a.InLab != b.InLab && a.InLab {
			return -1
		} else if a.InLab != b.InLab {
			return 1
		}
		return b.used.Compare(a.used)
	})
	return found
}

// Inherit gives the service, which must not be running, a predecessor's history, jobs and logs, and its place in a lab.
// It returns the name that the predecessor's folder has now, or "" if there was none. If it is cut short, it can be run again.
func Inherit(ctx context.Context, p Predecessor) (displaced string, err error) {
	service := folders.Service()
	if err := errors.Join(service.MakeRun(), os.MkdirAll(service.Data, 0o700)); err != nil {
		return "", err
	}
	unlock, err := folders.AwaitVacancy(ctx, service.Data)
	if err != nil {
		return "", err
	}
	defer unlock()
	// Until the original is renamed, the copy counts for nothing. From then on, only the copy does.
	copied := folders.Layout{Data: filepath.Join(filepath.Dir(service.Data), "arriving-"+string(p.User))}
	if _, err := os.Lstat(p.Data); !errors.Is(err, fs.ErrNotExist) {
		if displaced, err = p.displace(service, copied); err != nil {
			return "", errors.Join(err, os.RemoveAll(copied.Data))
		}
	}
	if _, err := os.Stat(copied.Data); err == nil {
		if err := p.settle(service, copied); err != nil {
			return "", err
		}
	}
	for _, mark := range []string{p.mark, folders.MemberPrefix + string(p.User), folders.JobsPrefix + string(p.User)} {
		_ = os.Remove(filepath.Join(shared.Lasting(), mark))
	}
	return displaced, nil
}

func (p Predecessor) displace(service, copied folders.Layout) (displaced string, err error) {
	parent, err := openFolder(filepath.Dir(p.Data), p.owner)
	if err != nil {
		return "", err
	}
	defer parent.Close()
	source, err := openFolder(p.Data, p.owner)
	if err != nil {
		return "", err
	}
	defer source.Close()
	if _, err := os.Stat(filepath.Join(service.Lab(), "membership.json")); err == nil && p.InLab {
		return "", fmt.Errorf("it is in a lab, and the service has a membership of its own in %s; move away the one that is out of date", service.Lab())
	}
	if err := errors.Join(os.RemoveAll(copied.Data), os.Mkdir(copied.Data, 0o700)); err != nil {
		return "", err
	}
	target, err := os.OpenRoot(copied.Data)
	if err != nil {
		return "", err
	}
	defer target.Close()
	parts := []string{"box.json", "etcd"}
	if p.InLab {
		parts = append(parts, "lab", "snapshots")
	}
	displaced = folders.DisplacedName(p.Data)
	for _, part := range parts {
		err = errors.Join(err, source.copyTree(part, target))
	}
	// The journal is carried even if the rest has failed: the service may start all the same, and must know of the user's reservations.
	err = errors.Join(err, source.copyJobs(target, displaced), carry(folders.Layout{Data: p.Data}.KeptJournal(), service.Journal(), p.owner))
	if err != nil {
		return "", err
	}
	syscall.Sync() //nolint:errcheck,nolintlint // it has a result on some systems, and never fails
	return displaced, parent.Rename(filepath.Base(p.Data), filepath.Base(displaced))
}

// settle moves the parts of the copy to their places. The coordinator takes in an inherited store when it next starts.
func (p Predecessor) settle(service, copied folders.Layout) error {
	move := func(from, to string) error {
		if _, err := os.Lstat(from); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.Rename(from, to))
	}
	inherit := func(store string) error {
		return move(store, folders.DisplacedName(filepath.Join(service.Inherited(), filepath.Base(filepath.Dir(store)))))
	}
	err := inherit(copied.Store())
	// A lab knows the box by its id, and a store has only one box.
	if _, absent := os.Stat(service.IdentityFile()); absent != nil || p.InLab {
		err = errors.Join(err, inherit(service.Store()), move(copied.IdentityFile(), service.IdentityFile()))
	}
	if _, absent := os.Stat(copied.Lab()); absent == nil && err == nil {
		_, err1 := folders.SetAside(service.Snapshots())
		_, err2 := folders.SetAside(service.Lab())
		err = errors.Join(err1, err2, move(copied.Snapshots(), service.Snapshots()), move(copied.Lab(), service.Lab()))
	}
	if err = errors.Join(err, moveJobs(copied, service)); err != nil {
		return err
	}
	return os.RemoveAll(copied.Data)
}
