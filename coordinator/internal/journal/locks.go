package journal

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/dibs-gpu/dibs/lease"
)

const lockSuffix = ".lock"

// LockEntry is a watched lock.
type LockEntry struct {
	Format int        `json:"format"`
	Lock   lease.Lock `json:"lock"`
	// Writer owns the entry's file. Any user may have made it, so what it says of its Owner is only a claim.
	Writer lease.UserID `json:"-"`
}

func lockName(path string) string {
	sum := sha256.Sum256([]byte(path))
	return hex.EncodeToString(sum[:12]) + lockSuffix
}

// PutLock writes a lock's entry whole, or not at all.
func (j *Journal) PutLock(l lease.Lock) error {
	data, err := json.Marshal(LockEntry{Format: format, Lock: l})
	if err != nil {
		return err
	}
	j.unflushed[lockName(l.Path)] = data
	return j.put(lockName(l.Path), data)
}

// RemoveLock deletes a lock's entry, if it exists.
func (j *Journal) RemoveLock(path string) error { return j.remove(lockName(path)) }

// Locks reads the locks' entries. One that cannot be read is an error, unless its lock is among known.
// An empty file is what a power cut leaves, and is passed over.
func (j *Journal) Locks(known []string) ([]LockEntry, error) {
	inRun, err1 := j.run.locks(known)
	kept, err2 := j.kept.locks(known)
	return append(inRun, kept...), cmp.Or(err1, err2)
}

func (f folder) locks(known []string) ([]LockEntry, error) {
	files, err := f.list()
	if err != nil {
		return nil, err
	}
	replaceable := map[string]bool{}
	for _, path := range known {
		replaceable[lockName(path)] = true
	}
	var entries []LockEntry
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), lockSuffix) {
			continue
		}
		var entry LockEntry
		info, err := f.read(file.Name(), &entry, &entry.Format)
		switch {
		case err == nil:
			entry.Writer = info.owner
			entries = append(entries, entry)
		case !replaceable[file.Name()] && (info == nil || info.Size() > 0):
			return nil, fmt.Errorf("%w; it names a legacy lock to watch, so remove it and run dibs legacy import again", err)
		}
	}
	return entries, nil
}
