package journal

import (
	"encoding/json"
	"strings"

	"github.com/dibs-gpu/dibs/lease"
)

const releasedSuffix = ".released"

type release struct {
	Format int          `json:"format"`
	Ending lease.Ending `json:"ending"`
}

// PutRelease durably notes an ending that the store could not be told of.
func (j *Journal) PutRelease(e lease.Ending) error {
	data, err := json.Marshal(release{Format: format, Ending: e})
	if err != nil {
		return err
	}
	return j.keep(string(e.Hold.ID)+releasedSuffix, data)
}

// RemoveRelease forgets one that the store has.
func (j *Journal) RemoveRelease(id lease.HoldID) error {
	return j.kept.remove(string(id) + releasedSuffix)
}

// Releases reads them all. One that cannot be read leaves its hold in place.
func (j *Journal) Releases() (map[lease.HoldID]lease.Ending, error) {
	files, err := j.kept.list()
	releases := map[lease.HoldID]lease.Ending{}
	for _, file := range files {
		if strings.HasSuffix(file.Name(), releasedSuffix) {
			var r release
			if _, err := j.kept.read(file.Name(), &r, &r.Format); err == nil && r.Ending.Hold.ID.Valid() {
				releases[r.Ending.Hold.ID] = r.Ending
			}
		}
	}
	return releases, err
}
