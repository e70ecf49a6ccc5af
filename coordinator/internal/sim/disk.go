package sim

import (
	"context"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs"
	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/coordinator/internal/lockfiles"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// disk is a box's files. Each write is whole, as the real ones are.
type disk struct {
	// holds and queued are the run folder's journal, which a reboot empties. kept is the data folder's.
	holds, queued, kept map[lease.HoldID]journal.Entry
	releases            map[lease.HoldID]lease.Ending
	drain               store.Drain

	active   map[lease.HoldID]spooled
	archived map[lease.HoldID]lease.Job
	replayed string
	// retriable are the entries of jobs that did not succeed, and parts the files of arrays.
	retriable map[lease.HoldID]spool.Entry
	parts     map[string][]byte

	lastKnown store.Records
}

type spooled struct {
	entry  spool.Entry
	result *holder.Result
	stderr string
}

// logTo replaces an unfinished job's stderr.
func (d disk) logTo(id lease.HoldID, stderr string) {
	if job, ok := d.active[id]; ok {
		job.stderr = stderr
		d.active[id] = job
	}
}

func newDisk() disk {
	return disk{
		holds: map[lease.HoldID]journal.Entry{}, queued: map[lease.HoldID]journal.Entry{}, kept: map[lease.HoldID]journal.Entry{},
		releases: map[lease.HoldID]lease.Ending{}, active: map[lease.HoldID]spooled{}, archived: map[lease.HoldID]lease.Job{},
		retriable: map[lease.HoldID]spool.Entry{}, parts: map[string][]byte{},
		lastKnown: func(func(store.Record, error) bool) {},
	}
}

// write is a change that may fail, as on a full disk.
func (c *coordinator) write(what string, change func()) error {
	if !c.crashed() && c.flaky() {
		c.note(DiskError, c.name+", "+what)
		return &fs.PathError{Op: what, Err: syscall.ENOSPC}
	}
	return c.remove(what, change)
}

// remove is one that fails only for a crash.
func (c *coordinator) remove(what string, change func()) error {
	if c.crashed() {
		return errCrashed
	}
	c.mu.Lock()
	change()
	c.mu.Unlock()
	c.effect(what)
	return nil
}

// journalFiles is a coordinator's journal. No schedule has a lock file.
type journalFiles struct {
	lockfiles.Journal
	c *coordinator
}

func (journalFiles) Locks([]string) ([]journal.LockEntry, error) { return nil, nil }
func (journalFiles) Renew() error                                { return nil }

func (j journalFiles) Put(h lease.Hold, self lease.BoxID) error {
	c, entry := j.c, journal.Entry{Hold: h}
	entry.Hold.Cards = slices.Clone(h.Cards)
	if h.Remote() {
		entry.Box = self
	}
	return c.write("journal", func() {
		c.granted[h.ID] = h.Placed()
		if !h.Placed() {
			c.queued[h.ID] = entry
			return
		}
		c.holds[h.ID] = entry
		if h.Timed() || h.Box != self {
			c.unflushed[h.ID] = entry
		}
	})
}

func (j journalFiles) Flush() error {
	c := j.c
	if len(c.unflushed) == 0 {
		return nil
	}
	return c.write("flush the journal", func() {
		maps.Copy(c.kept, c.unflushed)
		clear(c.unflushed)
	})
}

func (j journalFiles) Mend() (lost int, err error) {
	c := j.c
	if len(c.granted) == 0 {
		return 0, nil
	}
	return 0, c.remove("mend the journal", func() {
		maps.DeleteFunc(c.queued, func(id lease.HoldID, _ journal.Entry) bool { return c.granted[id] })
		clear(c.granted)
	})
}

func (j journalFiles) Remove(id lease.HoldID) error {
	c := j.c
	return c.remove("unjournal", func() {
		for _, entries := range []map[lease.HoldID]journal.Entry{c.queued, c.holds, c.kept, c.unflushed} {
			delete(entries, id)
		}
		delete(c.granted, id)
	})
}

func (j journalFiles) Entries() (entries []journal.Entry, err error) {
	c := j.c
	c.mu.Lock()
	defer c.mu.Unlock()
	all := maps.Clone(c.queued)
	maps.Copy(all, c.kept)
	maps.Copy(all, c.holds)
	for _, entry := range state.InOrder(all) {
		entry.Hold.Cards = slices.Clone(entry.Hold.Cards)
		entries = append(entries, entry)
	}
	return entries, nil
}

func (j journalFiles) PutRelease(e lease.Ending) error {
	return j.c.write("journal a release", func() { j.c.releases[e.Hold.ID] = e })
}

func (j journalFiles) RemoveRelease(id lease.HoldID) error {
	return j.c.remove("unjournal a release", func() { delete(j.c.releases, id) })
}

func (j journalFiles) Releases() (map[lease.HoldID]lease.Ending, error) {
	j.c.mu.Lock()
	defer j.c.mu.Unlock()
	return maps.Clone(j.c.releases), nil
}

func (j journalFiles) Drain() store.Drain {
	j.c.mu.Lock()
	defer j.c.mu.Unlock()
	return j.c.drain
}

func (j journalFiles) PutDrain(drain store.Drain) error {
	return j.c.write("journal the drain", func() { j.c.drain = drain })
}

// spoolFiles is a coordinator's spool.
type spoolFiles struct {
	jobs.Spool
	c *coordinator
}

func (s spoolFiles) read(id lease.HoldID) (spooled, holder.Result, error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	job, ok := s.c.active[id]
	if !ok {
		return job, holder.Result{Started: true}, &fs.PathError{Op: "open", Path: string(id), Err: fs.ErrNotExist}
	}
	job.entry = copyOf(job.entry)
	return job, *job.result, nil
}

// copyOf shares nothing that a coordinator changes in place.
func copyOf(e spool.Entry) spool.Entry {
	h := &e.Job.Hold
	h.Cards = slices.Clone(h.Cards)
	if h.Array != nil {
		h.Array = new(*h.Array)
	}
	return e
}

func (s spoolFiles) unread() error {
	if !s.c.crashed() && s.c.meets(&s.c.unreadUntil, UnreadFile) {
		return &fs.PathError{Op: "read", Err: syscall.EIO}
	}
	return nil
}

func (s spoolFiles) Entry(id lease.HoldID) (spool.Entry, error) {
	if err := s.unread(); err != nil {
		return spool.Entry{}, err
	}
	job, _, err := s.read(id)
	return job.entry, err
}

func (s spoolFiles) Result(id lease.HoldID) (holder.Result, error) {
	if err := s.unread(); err != nil {
		return holder.Result{}, err
	}
	_, result, _ := s.read(id) // a job whose file is missing may have started
	return result, nil
}

func (s spoolFiles) Started(id lease.HoldID) (bool, error) {
	result, err := s.Result(id)
	return result.Started, err
}

func (s spoolFiles) Unfinished() ([]lease.HoldID, error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return slices.Sorted(maps.Keys(s.c.active)), nil
}

func (s spoolFiles) Finished(id lease.HoldID) *lease.Job {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if job, ok := s.c.archived[id]; ok {
		return &job
	}
	return nil
}

func (s spoolFiles) Add(e spool.Entry, _ [][]byte, parts ...spool.Content) error {
	return s.c.write("spool", func() {
		for _, content := range parts {
			s.c.parts[string(e.Job.Hold.ID)+string(content.Part)] = slices.Clone(content.Data)
		}
		delete(s.c.archived, e.Job.Hold.ID)
		s.c.active[e.Job.Hold.ID] = spooled{entry: e, result: &holder.Result{}}
	})
}

func (s spoolFiles) Update(e spool.Entry) error {
	return s.c.write("update the spool", func() {
		job := s.c.active[e.Job.Hold.ID]
		job.entry = e
		s.c.active[e.Job.Hold.ID] = job
	})
}

func (s spoolFiles) Remove(id lease.HoldID) {
	_ = s.c.remove("unspool", func() { delete(s.c.active, id) }) // the real one reports nothing either
}

func (s spoolFiles) Finish(j lease.Job, _ int64) {
	_ = s.c.remove("archive", func() { s.c.archived[j.Hold.ID] = j }) // the same
	_ = s.c.remove("unspool", func() {                                // the same
		if job, active := s.c.active[j.Hold.ID]; active && j.State != lease.Succeeded && j.Spec.Task == nil && !j.Again {
			s.c.retriable[j.Hold.ID] = job.entry
		}
		delete(s.c.active, j.Hold.ID)
	})
}

func (s spoolFiles) ForRetry(id lease.HoldID) (spool.Entry, [][]byte, error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	entry, kept := s.c.retriable[id]
	if !kept {
		return entry, nil, &fs.PathError{Op: "open", Path: string(id), Err: fs.ErrNotExist}
	}
	return copyOf(entry), nil, nil
}

func (s spoolFiles) Retried(id lease.HoldID) {
	_ = s.c.remove("retried", func() { delete(s.c.retriable, id) }) // the real one reports nothing either
}

func (s spoolFiles) ReadPart(id lease.HoldID, part spool.Part, at, size int64) ([]byte, error) {
	if err := s.unread(); err != nil {
		return nil, err
	}
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	data := s.c.parts[string(id)+string(part)][at:]
	return slices.Clone(data[:min(size, int64(len(data)))]), nil
}

// PatchLedger can be cut off between two patches.
func (s spoolFiles) PatchLedger(id lease.HoldID, patches []spool.Patch) (err error) {
	for i := 0; i < len(patches) && err == nil; i++ {
		err = s.c.write("patch the ledger", func() { copy(s.c.parts[string(id)+string(spool.Ledger)][patches[i].At:], patches[i].Data) })
	}
	return err
}

func (s spoolFiles) Erase(id lease.HoldID) error {
	return s.c.remove("erase", func() {
		delete(s.c.archived, id)
		s.c.logTo(id, "")
	})
}

func (s spoolFiles) Replay(epoch string, put func(iter.Seq[lease.Job]) error) error {
	c := s.c
	var finished []lease.Job
	c.mu.Lock()
	for _, job := range state.InOrder(c.archived) {
		finished = append(finished, job)
	}
	replayed := c.replayed == epoch
	c.mu.Unlock()
	if replayed {
		return nil
	}
	if len(finished) > 0 {
		if err := put(slices.Values(finished)); err != nil {
			return err
		}
	}
	return c.remove("note the replay", func() { c.replayed = epoch })
}

func (s spoolFiles) ReadLog(id lease.HoldID, _ protocol.Stream, _, _ int64) (*protocol.LogChunk, error) {
	job, _, err := s.read(id)
	return &protocol.LogChunk{Data: []byte(job.stderr)}, err
}

func (spoolFiles) Environment(lease.HoldID) ([][]byte, error) { return nil, nil }
func (spoolFiles) CheckRoom() error                           { return nil }
func (spoolFiles) Sweep(context.Context, time.Time)           {}
