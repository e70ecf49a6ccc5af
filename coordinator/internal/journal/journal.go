// Package journal copies a box's requests, holds and watched locks into its run folder. A
// coordinator with another store, or an empty one, finds the live work there.
//
// Entries are not synced to disk: only a reboot could lose them, and it ends the work too.
package journal

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

const (
	format       = 1
	largestEntry = 4 << 20
	// A request has a file name of its own, because renaming over a file makes ext4 flush it, which would slow each grant.
	queuedSuffix = ".queued"
)

// Entry is a hold, or a request if Hold has no cards.
type Entry struct {
	Format int        `json:"format"`
	Hold   lease.Hold `json:"hold"`

	// Damage says why the file could not be read. Only Hold.ID and Written are set then.
	Damage  error     `json:"-"`
	Written time.Time `json:"-"`
	// Abandoned marks a request whose file could not be read. Its client will ask again.
	Abandoned bool `json:"-"`
}

// Journal is a folder with one file for each entry.
type Journal struct {
	// Other users may write to the folder, so names are resolved without leaving it.
	root *os.Root
}

// Open opens an existing folder.
func Open(dir string) (*Journal, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot open the journal: %w", err)
	}
	return &Journal{root: root}, nil
}

// Close closes the folder.
func (j *Journal) Close() error { return j.root.Close() }

// Put writes an entry whole, or not at all.
func (j *Journal) Put(h lease.Hold) error {
	data, err := json.Marshal(Entry{Format: format, Hold: h})
	if err != nil {
		return err
	}
	if len(h.Cards) == 0 {
		return j.write(string(h.ID)+queuedSuffix, data)
	}
	return j.write(string(h.ID), data)
}

func (j *Journal) write(name string, data []byte) error {
	draft := name + "." + rand.Text()
	file, err := j.root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err == nil {
		_, err = file.Write(data)
		err = errors.Join(err, file.Chmod(0o644), file.Close())
	}
	if err == nil {
		err = j.root.Rename(draft, name)
	}
	if err != nil {
		_ = j.root.Remove(draft)
		return fmt.Errorf("cannot write to the journal in %s: %w", j.root.Name(), err)
	}
	return nil
}

// Remove deletes an entry, if it exists.
func (j *Journal) Remove(id lease.HoldID) error {
	return errors.Join(j.remove(string(id)+queuedSuffix), j.remove(string(id)))
}

func (j *Journal) remove(name string) error {
	if err := j.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot remove from the journal in %s: %w", j.root.Name(), err)
	}
	return nil
}

// Entries reads the whole journal.
func (j *Journal) Entries() ([]Entry, error) {
	files, err := fs.ReadDir(j.root.FS(), ".")
	if err != nil {
		return nil, fmt.Errorf("cannot read the journal in %s: %w", j.root.Name(), err)
	}
	var entries []Entry
	for _, file := range files {
		name, queued := strings.CutSuffix(file.Name(), queuedSuffix)
		id := lease.HoldID(name)
		// The names are sorted, so a hold comes just before the request that it was.
		if !id.Valid() || len(entries) > 0 && entries[len(entries)-1].Hold.ID == id {
			continue
		}
		var entry Entry
		info, err := j.read(file.Name(), &entry, &entry.Format)
		if err != nil && queued {
			entry = Entry{Abandoned: true}
		} else if err != nil {
			entry = Entry{Damage: err}
		}
		if entry.Hold.ID, entry.Written = id, time.Now(); info != nil {
			entry.Written = info.ModTime()
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// read decodes a file into entry, whose format lands in version. It returns the facts of the very file that it read, if it could open one.
func (j *Journal) read(name string, entry any, version *int) (info fs.FileInfo, err error) {
	file, err := j.root.OpenFile(name, readFlags, 0)
	if err == nil {
		defer file.Close()
		info, err = file.Stat()
	}
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	}
	if err == nil {
		err = json.NewDecoder(io.LimitReader(file, largestEntry)).Decode(entry)
	}
	if err == nil && *version != format {
		err = fmt.Errorf("unknown format %d", *version)
	}
	if err != nil {
		return info, fmt.Errorf("cannot read %s: %w", filepath.Join(j.root.Name(), name), err)
	}
	return info, nil
}
