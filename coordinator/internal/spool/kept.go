package spool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// The folder kept has each job's logs and, once it has finished, a copy of its record.
func (s Spool) kept(id lease.HoldID, suffix string) string {
	return filepath.Join(s.dir, "kept", string(id)+suffix)
}

func (s Spool) log(id lease.HoldID, stream protocol.Stream) string {
	return s.kept(id, "."+string(stream))
}

// Finish is for a job whose last record the store has. The copy is for a store that is restored later.
func (s Spool) Finish(j lease.Job, logLimit int64) {
	id := j.Hold.ID
	if data, err := json.Marshal(Entry{Format: format, Job: j}); err == nil {
		_ = os.WriteFile(s.kept(id, entrySuffix), data, 0o600)
	}
	// If this fails, the links stay, and must not be written through.
	if s.claim(id, logLimit) == nil {
		for _, stream := range []protocol.Stream{protocol.Stdout, protocol.Stderr} {
			if log, err := os.OpenFile(s.log(id, stream), os.O_WRONLY, 0); err == nil {
				holder.CapLog(log, logLimit)
				_ = log.Close()
			}
		}
	}
	// A task is retried by way of its array.
	if j.State != lease.Succeeded && j.Spec.Task == nil && !j.Again {
		s.keepForRetry(id)
	}
	s.Remove(id)
}

// Erase removes all that is kept of a job.
func (s Spool) Erase(id lease.HoldID) error {
	for _, path := range s.keptFiles(id) {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// UserOf returns the name of the user whose job has the logs under an id, or "" if no record here says.
func (s Spool) UserOf(id lease.HoldID) string {
	// The entry is read first: a job that finishes meanwhile has its copy by the time that this is gone.
	if e, err := s.Entry(id); err == nil {
		return e.Job.Hold.User.Name
	}
	return cmp.Or(s.Finished(id), &lease.Job{}).Hold.User.Name
}

func (s Spool) keptFiles(id lease.HoldID) []string {
	return []string{
		s.log(id, protocol.Stdout), s.log(id, protocol.Stderr), s.kept(id, entrySuffix),
		s.kept(id, retrySuffix), s.kept(id, environmentSuffix), s.kept(id, string(Ledger)), s.kept(id, string(Entries)),
	}
}

// Finished returns the copy of a job's last record, or nil.
func (s Spool) Finished(id lease.HoldID) *lease.Job {
	if e, err := read(s.kept(id, entrySuffix)); err == nil && e.Job.State.Finished() {
		return &e.Job
	}
	return nil
}

func (s Spool) keptIDs() (ids []lease.HoldID) {
	files, _ := os.ReadDir(s.kept("", ""))
	for _, file := range files {
		if name, _, _ := strings.Cut(file.Name(), "."); lease.HoldID(name).Valid() {
			ids = append(ids, lease.HoldID(name))
		}
	}
	return slices.Compact(ids)
}

// Replay hands the finished jobs to a store that has not had them from this box before. epoch names that store.
func (s Spool) Replay(epoch string, put func(iter.Seq[lease.Job]) error) error {
	path := filepath.Join(s.dir, "epoch")
	if last, _ := os.ReadFile(path); string(last) == epoch {
		return nil
	}
	if ids := s.keptIDs(); len(ids) > 0 {
		err := put(func(yield func(lease.Job) bool) {
			for _, id := range ids {
				if j := s.Finished(id); j != nil && !yield(*j) {
					return
				}
			}
		})
		if err != nil {
			return err
		}
	}
	_ = os.WriteFile(path, []byte(epoch), 0o600) // to replay again is harmless
	return nil
}

// Sweep removes the logs and records of the jobs that finished before a time.
func (s Spool) Sweep(ctx context.Context, before time.Time) {
	recent := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.ModTime().After(before)
	}
	for _, id := range s.keptIDs() {
		if ctx.Err() == nil && !s.Active(id) && !slices.ContainsFunc(s.keptFiles(id), recent) {
			_ = s.Erase(id) // the next sweep tries again
		}
	}
}

// ReadLog returns the part of a log from offset on, out of its last limit bytes. A negative offset counts from the end.
func (s Spool) ReadLog(id lease.HoldID, stream protocol.Stream, offset, limit int64) (*protocol.LogChunk, error) {
	// Asked first: a job that had finished by then has nothing more to write.
	chunk := &protocol.LogChunk{Finished: !s.Active(id)}
	log, err := folders.OpenOwn(s.log(id, stream))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if chunk.Size, err = log.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	if offset < 0 {
		offset += chunk.Size
	} else if offset > chunk.Size {
		offset = 0 // the job has truncated it, as "> /dev/stdout" does
	}
	chunk.Offset = max(offset, chunk.Size-limit, 0)
	chunk.Data, err = io.ReadAll(io.NewSectionReader(log, chunk.Offset, min(chunk.Size-chunk.Offset, protocol.LargestLogChunk)))
	// A job that writes fast may have had those very bytes dropped meanwhile.
	if size, _ := log.Seek(0, io.SeekEnd); size-limit > chunk.Offset {
		dropped := min(size-limit-chunk.Offset, int64(len(chunk.Data)))
		chunk.Offset, chunk.Data = chunk.Offset+dropped, chunk.Data[dropped:]
	}
	return chunk, err
}
