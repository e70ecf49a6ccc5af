// Package journal copies what a box must not forget: its requests, its holds, the holds on its cards
// and its watched locks. A coordinator whose store is new, restored or another user's finds the live work here.
//
// Entries go to the run folder, unsynced: only a reboot could lose them, and it ends most work too.
// Those that outlast a reboot are also kept, synced, in the data folder.
package journal

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/lease"
)

// A request has a file name of its own, because renaming over a file makes ext4 flush it, which would slow each grant.
const queuedSuffix = ".queued"

// Entry is a hold, or a request if Hold has no cards.
type Entry struct {
	Format int        `json:"format"`
	Hold   lease.Hold `json:"hold"`
	// Box is this box's id in the store that the hold is from. It is set only if the hold spans two boxes.
	Box lease.BoxID `json:"box,omitempty"`

	// Damage says why the file could not be read. Only Hold.ID and Written are set then.
	Damage  error     `json:"-"`
	Written time.Time `json:"-"`
	// Abandoned marks a request whose file could not be read. Its client will ask again.
	Abandoned bool `json:"-"`
}

// Journal is not safe for concurrent use.
type Journal struct {
	run, kept folder
	// unflushed are the entries that are still to be written to kept.
	unflushed map[string][]byte
	// copies are the entries that run should have. granted are the holds whose requests may still be there too.
	copies  map[string][]byte
	granted map[lease.HoldID]bool
}

// Open opens the journal in an existing run folder, and makes the folder kept.
func Open(run, kept string) (j *Journal, err error) {
	if err := os.MkdirAll(kept, 0o700); err != nil {
		return nil, fmt.Errorf("cannot open the journal: %w", err)
	}
	j = &Journal{unflushed: map[string][]byte{}, copies: map[string][]byte{}, granted: map[lease.HoldID]bool{}}
	if j.run, err = openFolder(run); err != nil {
		return nil, err
	}
	if j.kept, err = openFolder(kept); err != nil {
		return nil, errors.Join(err, j.run.root.Close())
	}
	return j, nil
}

// Close flushes the journal and closes it.
func (j *Journal) Close() error {
	return errors.Join(j.Flush(), j.run.root.Close(), j.kept.root.Close())
}

// Put writes an entry whole, or not at all. self is this box.
func (j *Journal) Put(h lease.Hold, self lease.BoxID) error {
	entry := Entry{Format: format, Hold: h}
	if h.Remote() {
		entry.Box = self
	}
	data, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	if !h.Placed() {
		delete(j.granted, h.ID)
		return j.run.write(string(h.ID)+queuedSuffix, data)
	}
	if h.Timed() || h.Box != self {
		j.unflushed[string(h.ID)] = data
	}
	if err := j.put(string(h.ID), data); err != nil {
		return err
	}
	j.granted[h.ID] = true
	return nil
}

// Flush makes the entries durable that outlast a reboot.
func (j *Journal) Flush() error {
	for name, data := range j.unflushed {
		if err := j.keep(name, data); err != nil {
			return err
		}
		delete(j.unflushed, name)
	}
	return nil
}

func (j *Journal) keep(name string, data []byte) error {
	err := folders.Replace(filepath.Join(j.kept.root.Name(), name), func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot write to the journal in %s: %w", j.kept.root.Name(), err)
	}
	return nil
}

// Remove deletes an entry, if it exists.
func (j *Journal) Remove(id lease.HoldID) error {
	delete(j.granted, id)
	return errors.Join(j.run.remove(string(id)+queuedSuffix), j.remove(string(id)))
}

func (j *Journal) remove(name string) error {
	delete(j.unflushed, name)
	delete(j.copies, name)
	return errors.Join(j.run.remove(name), j.kept.remove(name))
}

// Entries reads the whole journal.
func (j *Journal) Entries() ([]Entry, error) {
	entries := map[lease.HoldID]Entry{}
	for _, f := range []folder{j.run, j.kept} {
		files, err := f.list()
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			name, queued := strings.CutSuffix(file.Name(), queuedSuffix)
			id := lease.HoldID(name)
			// The names are sorted, so a hold comes just before the request that it was.
			known, seen := entries[id]
			if !id.Valid() || seen && (queued || known.Hold.Placed()) {
				continue
			}
			entries[id] = f.entry(file.Name(), id, queued)
			if f == j.run && entries[id].Hold.Placed() {
				j.copies[name], _ = json.Marshal(entries[id]) // it has just been read from JSON
			}
		}
	}
	return slices.SortedFunc(maps.Values(entries), func(a, b Entry) int { return cmp.Compare(a.Hold.ID, b.Hold.ID) }), nil
}

func (f folder) entry(name string, id lease.HoldID, queued bool) (entry Entry) {
	info, err := f.read(name, &entry, &entry.Format)
	if err != nil && queued {
		entry = Entry{Abandoned: true}
	} else if err != nil {
		entry = Entry{Damage: err}
	}
	if entry.Hold.ID, entry.Written = id, time.Now(); info != nil {
		entry.Written = info.ModTime()
	}
	return entry
}
