package journal

import (
	"encoding/json"
	"errors"

	"github.com/dibs-gpu/dibs/lease/store"
)

const drainName = "drain"

type drainEntry struct {
	Format int         `json:"format"`
	Drain  store.Drain `json:"drain"`
}

// PutDrain durably notes that the box is draining, or is no longer.
func (j *Journal) PutDrain(d store.Drain) error {
	data, err := json.Marshal(drainEntry{Format: format, Drain: d})
	if err != nil {
		return err
	}
	return errors.Join(j.keep(drainName, data), j.put(drainName, data))
}

// Drain returns the latest note, or the zero Drain.
func (j *Journal) Drain() (latest store.Drain) {
	for _, f := range []folder{j.run, j.kept} {
		var entry drainEntry
		if _, err := f.read(drainName, &entry, &entry.Format); err == nil && entry.Drain.Serial > latest.Serial {
			latest = entry.Drain
			if f == j.run {
				j.copies[drainName], _ = json.Marshal(entry) // it has just been read from JSON
			}
		}
	}
	return latest
}
