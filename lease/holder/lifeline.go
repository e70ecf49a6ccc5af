package holder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// A lifeline is a file named after a run's hold. The keeper and the command
// inherit a lock on it, so the lock outlasts any one of them and shows life
// across users and pid namespaces. The file holds the keeper's Record.
// On Windows a Job Object of the same name takes the place of the lock.

const (
	lifelineFormat = 1
	// mostRecorded keeps a record well under largestLifeline.
	mostRecorded    = 4096
	largestLifeline = 1 << 20
)

// Record is what a keeper knows about its tree.
type Record struct {
	Format int `json:"format"`
	// Ended is when the keeper saw the last process that counts exit.
	Ended    time.Time `json:"ended,omitzero"`
	ExitCode *int      `json:"exit_code,omitempty"`

	Descendants []lease.Process `json:"descendants,omitempty"`
	// Loose says that some descendant does not hold the lock, so a free lock would not prove the tree dead.
	Loose bool `json:"loose,omitempty"`
	// Doubted are the orphans that show no mark, and may be descendants too.
	Doubted []lease.Process `json:"doubted,omitempty"`
}

// LifelinePath is where the lifeline of a hold lies in dir.
func LifelinePath(dir string, id lease.HoldID) string { return filepath.Join(dir, string(id)) }

// Write replaces the record in an open lifeline. It overwrites in place and
// pads, so the final record needs no new disk space.
func (r Record) Write(lifeline *os.File) error {
	r.Format = lifelineFormat
	r.Descendants, r.Doubted = r.Descendants[:min(len(r.Descendants), mostRecorded)], r.Doubted[:min(len(r.Doubted), mostRecorded/4)]
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	info, err := lifeline.Stat()
	if err != nil {
		return err
	}
	data = append(data, bytes.Repeat([]byte{' '}, max(0, int(info.Size())-len(data)))...)
	if _, err := lifeline.WriteAt(data, 0); err != nil {
		return fmt.Errorf("cannot write the lifeline: %w", err)
	}
	return nil
}

// Spent reports whether a lifeline that belongs to no known hold can be removed.
// A new one is unlocked for a moment, so age has to stand in where there is no record of an end.
func Spent(dir string, id lease.HoldID) bool {
	line, _ := readLifeline(dir, lease.Hold{Request: lease.Request{ID: id}})
	info, err := os.Lstat(LifelinePath(dir, id))
	return !line.Ended.IsZero() || err == nil && !line.locked && time.Since(info.ModTime()) > time.Minute
}

type lifeline struct {
	Record
	locked bool
}

func readRecord(file *os.File) (record Record, err error) {
	data, err := io.ReadAll(io.LimitReader(file, largestLifeline))
	if err == nil {
		err = json.Unmarshal(data, &record)
	}
	if err == nil && record.Format != lifelineFormat {
		err = fmt.Errorf("unknown format %d", record.Format)
	}
	if err != nil {
		return Record{}, fmt.Errorf("cannot read %s: %w", file.Name(), err)
	}
	return record, nil
}
