//go:build unix

package takeover

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// copyJobs copies the spool. A job that may be running goes on writing to its old files, so for those it makes links into displaced.
func (f folder) copyJobs(to *os.Root, displaced string) error {
	if err := f.copyTree("jobs", to); err != nil {
		return err
	}
	copied, err := spool.Open(folders.Layout{Data: to.Name()}.Jobs())
	if err != nil {
		return err
	}
	if f.owner != anyOwner {
		if err := copied.AmendForRetry(f.own); err != nil {
			return err
		}
	}
	ids, err := copied.Unfinished()
	for _, id := range ids {
		err = errors.Join(err, f.confine(copied, id))
		for _, path := range copied.Written(id) {
			name := strings.TrimPrefix(path, to.Name()+"/")
			if info, absent := f.Lstat(name); absent == nil {
				err = errors.Join(err, os.Remove(path), os.Symlink(filepath.Join(displaced, name), path), os.Lchown(path, int(cmp.Or(f.owner, ownerOf(info))), -1))
			}
		}
	}
	return err
}

// confine makes a job run as the folder's owner, whatever its entry says. Only root's coordinator had other users' jobs.
func (f folder) confine(jobs spool.Spool, id lease.HoldID) error {
	entry, err := jobs.Entry(id)
	if f.owner == anyOwner || spool.Damaged(err) {
		return nil
	} else if err != nil {
		return err
	}
	f.own(&entry)
	return jobs.Update(entry)
}

func (f folder) own(entry *spool.Entry) {
	entry.Account = launch.Account{User: f.owner.id(), Group: f.group()}.WithOwnGroups()
	entry.Job.Hold.User.ID, entry.Verified = f.owner.id(), false
}

// group is the owner's own or, for one with no account, that of their folder.
func (f folder) group() lease.GroupID {
	if account, err := holder.AccountOf(f.owner.id(), peer.Patience); err == nil {
		return account.Group
	}
	gid := uint64(math.MaxUint16 - 1) // nobody
	if info, err := f.Stat("."); err == nil {
		if sys, ok := info.Sys().(*syscall.Stat_t); ok && sys.Gid != 0 {
			gid = uint64(sys.Gid)
		}
	}
	return lease.GroupID(strconv.FormatUint(gid, 10))
}

// moveJobs adds one spool's files to another's. Where both have a job of one id, the second keeps its own.
func moveJobs(from, to folders.Layout) error {
	if _, err := spool.Open(to.Jobs()); err != nil {
		return err
	}
	names, err := fs.Glob(os.DirFS(from.Jobs()), "*/*")
	taken := map[string]bool{}
	for _, name := range names {
		// One may have it as finished, and the other as queued. The pattern is well formed if the id is valid.
		same, _ := fs.Glob(os.DirFS(to.Jobs()), "*/"+filepath.Base(name))
		taken[idOf(name)] = taken[idOf(name)] || len(same) > 0
	}
	for _, name := range names {
		if !taken[idOf(name)] && lease.HoldID(idOf(name)).Valid() {
			err = errors.Join(err, os.Rename(filepath.Join(from.Jobs(), name), filepath.Join(to.Jobs(), name)))
		}
	}
	return err
}

func idOf(name string) string {
	id, _, _ := strings.Cut(filepath.Base(name), ".")
	return id
}
