// Package spool keeps a box's jobs on its own disk: what is needed to start each one, its result, and its logs.
//
// The spool, and not the store, knows which jobs are still to run. A store that is new or
// restored is filled from it, and so cannot start a job again.
package spool

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const format = 1

// The files of an unfinished job, in the folder active.
const (
	entrySuffix       = ".json"
	environmentSuffix = ".env"
	resultSuffix      = ".result"
)

// Entry is an unfinished job.
type Entry struct {
	Format int       `json:"format"`
	Job    lease.Job `json:"job"`

	Account launch.Account  `json:"account"`
	Umask   int             `json:"umask"`
	Manner  protocol.Manner `json:"manner"`
	// Attributes are the submitter's. Verified says that this box read them from the kernel.
	Attributes *holder.Attributes `json:"attributes,omitempty"`
	Verified   bool               `json:"witnessed,omitempty"`

	// Unconfirmed says that the store has not taken the job as this box's yet. Another box may have submitted the same key.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Here says that this box runs the job, and TakenBy that it has given the job to that one. With neither, it may yet go to any.
	Here    bool        `json:"here,omitempty"`
	TakenBy lease.BoxID `json:"heir,omitempty"`

	// Script is the text that Job.Spec.StoredScript stands for.
	Script []byte `json:"script,omitempty"`
	// Follows is the attempt that this box made this one from.
	Follows lease.HoldID `json:"follows,omitempty"`
	// These are an array's. Boxes may take its tasks; with none, this box runs them. Forgiven counts the failures from before its last retry.
	Boxes []lease.BoxID `json:"boxes,omitempty"`
	// Anywhere takes the place of the spec's, once an update has chosen boxes.
	Anywhere *bool `json:"anywhere,omitempty"`
	Forgiven int   `json:"forgiven,omitempty"`
}

// Spool is a private folder. Calls for different jobs may be made at the same time.
type Spool struct{ dir string }

// Open makes the folder, if it has to.
func Open(dir string) (Spool, error) {
	s := Spool{dir}
	if err := errors.Join(os.MkdirAll(s.active("", ""), 0o700), os.MkdirAll(s.kept("", ""), 0o700)); err != nil {
		return s, fmt.Errorf("cannot open the jobs' folder: %w", err)
	}
	return s, nil
}

func (s Spool) active(id lease.HoldID, suffix string) string {
	return filepath.Join(s.dir, "active", string(id)+suffix)
}

// Add makes a new job durable, or leaves nothing of it.
func (s Spool) Add(e Entry, environment [][]byte, parts ...Content) error {
	id := e.Job.Hold.ID
	// An id is free again once the store has trimmed its job, whose logs may still be here.
	if err := s.Erase(id); err != nil {
		return fmt.Errorf("cannot remove the logs of an earlier job with that id: %w", err)
	}
	err := os.WriteFile(s.active(id, resultSuffix), holder.Result{}.Bytes(), 0o600)
	if err == nil {
		err = put(s.active(id, environmentSuffix), bytes.Join(environment, []byte{0}))
	}
	for i := 0; i < len(parts) && err == nil; i++ {
		err = put(s.kept(id, string(parts[i].Part)), parts[i].Data)
	}
	if err == nil {
		err = s.Update(e)
	}
	if err != nil {
		s.Remove(id)
		return fmt.Errorf("cannot store the job: %w", err)
	}
	return nil
}

func put(path string, data []byte) error {
	return folders.Replace(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Update replaces an entry.
func (s Spool) Update(e Entry) error {
	e.Format = format
	return folders.WriteJSON(s.active(e.Job.Hold.ID, entrySuffix), e)
}

// ErrFormat is an entry that a newer release wrote.
var ErrFormat = errors.New("unknown format: use the newer dibs that wrote it")

// Damaged reports whether an error means that a job's file is gone or garbled for good. After any other, such as a lack of descriptors, the job is as it was.
func Damaged(err error) bool {
	_, unread := errors.AsType[*fs.PathError](err)
	return err != nil && !errors.Is(err, ErrFormat) && (!unread || errors.Is(err, fs.ErrNotExist))
}

// Entry reads one.
func (s Spool) Entry(id lease.HoldID) (Entry, error) { return read(s.active(id, entrySuffix)) }

func read(path string) (e Entry, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return e, err
	}
	if err = json.Unmarshal(data, &e); e.Format > format {
		err = ErrFormat
	} else if err == nil && !strings.HasPrefix(filepath.Base(path), string(e.Job.Hold.ID)+".") {
		err = errors.New("it is not that job's")
	}
	if err != nil {
		return e, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return e, nil
}

// Unfinished lists the jobs that have entries. It removes what a crash left of others, which may be secrets.
func (s Spool) Unfinished() (ids []lease.HoldID, err error) {
	files, err := os.ReadDir(s.active("", ""))
	for _, file := range files {
		name, _, _ := strings.Cut(file.Name(), ".")
		if id := lease.HoldID(name); !id.Valid() || !s.Active(id) {
			_ = os.Remove(s.active("", file.Name()))
		} else if file.Name() == name+entrySuffix {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Active reports whether a job has an entry, or may have.
func (s Spool) Active(id lease.HoldID) bool {
	_, err := os.Lstat(s.active(id, entrySuffix))
	return !errors.Is(err, fs.ErrNotExist)
}

// Environment reads that of an unfinished job.
func (s Spool) Environment(id lease.HoldID) ([][]byte, error) {
	return readEnvironment(s.active(id, environmentSuffix))
}

func readEnvironment(path string) ([][]byte, error) {
	data, err := os.ReadFile(path)
	return bytes.Split(data, []byte{0}), err
}

// Result is what the job's keeper has recorded so far. A job whose file is missing may have started. An error says nothing either way.
func (s Spool) Result(id lease.HoldID) (holder.Result, error) {
	file, err := folders.OpenOwn(s.active(id, resultSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return holder.Result{Started: true}, nil
	} else if err != nil {
		return holder.Result{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 1<<20))
	return holder.ParseResult(data), err
}

// Started reports whether the job may have started.
func (s Spool) Started(id lease.HoldID) (bool, error) {
	result, err := s.Result(id)
	return result.Started, err
}

// ErrFixedLimit is a running job whose time limit cannot be moved.
var ErrFixedLimit = errors.New("its keeper was started by an older dibs, or by another coordinator, and keeps the time limit that it has")

// MoveLimit gives a job's keeper, now or later, another time limit than its order has.
func (s Spool) MoveLimit(id lease.HoldID, limit time.Duration) error {
	result, err := s.Result(id)
	if err != nil {
		return err
	}
	// A link leads to a user's own file, which root must not write to.
	if info, err := os.Lstat(s.active(id, resultSuffix)); err != nil || !info.Mode().IsRegular() || result.Started && !result.Movable {
		return cmp.Or(err, ErrFixedLimit)
	}
	file, err := os.OpenFile(s.active(id, resultSuffix), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(holder.MoveLimit(file, limit), file.Close())
}

// Remove forgets an unfinished job. The entry goes first: the rest means nothing without it.
func (s Spool) Remove(id lease.HoldID) {
	for _, suffix := range []string{entrySuffix, environmentSuffix, resultSuffix} {
		_ = os.Remove(s.active(id, suffix))
	}
}

// Files opens what a job's keeper writes to.
func (s Spool) Files(id lease.HoldID) (files launch.Files, err error) {
	if err := s.claim(id, math.MaxInt64); err != nil {
		return files, err
	}
	appending := os.O_RDWR | os.O_CREATE | os.O_APPEND
	// There a handle that appends can do nothing else: it cannot be capped, and Git Bash cannot write to it.
	if runtime.GOOS == "windows" {
		appending &^= os.O_APPEND
	}
	var errs [3]error
	files.Stdout, errs[0] = os.OpenFile(s.log(id, protocol.Stdout), appending, 0o600)
	files.Stderr, errs[1] = os.OpenFile(s.log(id, protocol.Stderr), appending, 0o600)
	files.Result, errs[2] = os.OpenFile(s.active(id, resultSuffix), os.O_RDWR, 0)
	if err = cmp.Or(errs[:]...); err != nil {
		files.Close()
	}
	return files, err
}

// CheckRoom fails if the disk of the logs is all but full.
func (s Spool) CheckRoom() error {
	const leastFree = 32 << 20
	if usage, err := disk.Usage(s.kept("", "")); err == nil && usage.Total > 0 && usage.Free < leastFree {
		return fmt.Errorf("the disk of the jobs' logs, %s, has under %d MiB free: %w", s.dir, leastFree>>20, syscall.ENOSPC)
	}
	return nil
}
