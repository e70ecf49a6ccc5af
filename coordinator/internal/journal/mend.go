package journal

import (
	"errors"
	"io/fs"
)

// The run folder is often in /tmp, where cleaners delete old files. The journal remembers what it should have, apart from requests, which hold nothing.

// put writes an entry to the run folder, and remembers it.
func (j *Journal) put(name string, data []byte) error {
	err := j.run.write(name, data)
	if err == nil {
		j.copies[name] = data
	}
	return err
}

// Mend writes again the entries that have gone from the run folder, and counts them.
// It also removes the requests that have become holds: one that was left alone would say that its client never heard of the grant.
func (j *Journal) Mend() (lost int, err error) {
	for id := range j.granted {
		if j.run.remove(string(id)+queuedSuffix) == nil {
			delete(j.granted, id)
		}
	}
	for name, data := range j.copies {
		if _, absent := j.run.root.Lstat(name); errors.Is(absent, fs.ErrNotExist) {
			lost++
			err = errors.Join(err, j.run.write(name, data))
		}
	}
	return lost, err
}

// Renew writes every entry again, so that none is old enough to be cleaned.
func (j *Journal) Renew() (err error) {
	for name, data := range j.copies {
		err = errors.Join(err, j.run.write(name, data))
	}
	return err
}

// Empty reports whether there is nothing for a later coordinator to find.
func (j *Journal) Empty() bool { return len(j.copies) == 0 }

// Reopen goes on in a run folder that has been made anew.
func (j *Journal) Reopen(run string) error {
	reopened, err := openFolder(run)
	if err != nil {
		return err
	}
	removed := j.run
	j.run = reopened
	return removed.root.Close()
}
