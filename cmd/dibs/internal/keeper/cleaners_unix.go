//go:build unix

package keeper

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// journalEntry is the hold's entry in the journal as it was last seen. touched is when the lifeline was last made young.
type journalEntry struct {
	data          []byte
	seen, touched time.Time
}

// outlastCleaners keeps a long run's files from a cleaner of /tmp. A coordinator does so too, but there may be none for weeks,
// and the next one may be another user's, which knows of the hold only from its entry in the journal.
func (e *journalEntry) outlastCleaners(s *supervisor) {
	now := time.Now()
	// A cleaner goes for old files, and gives no cause for haste.
	if s.Lifelines == "" || now.Sub(e.seen) < min(now.Sub(s.began)/2, 4*time.Second) {
		return
	}
	if now.Sub(s.began) > time.Hour && now.Sub(e.touched) > time.Hour {
		e.touched = now
		_ = os.Chtimes(holder.LifelinePath(s.Lifelines, s.Lifeline), now, now) // without its lifeline, a run is judged by its keeper and its marks
	}
	if s.Hold != s.Lifeline {
		return // the outer run's keeper has the entry
	}
	run := filepath.Dir(s.Lifelines)
	path := filepath.Join(run, "journal", string(s.Hold))
	switch data, err := readEntry(path); {
	case err == nil:
		e.data, e.seen = data, now
	case !errors.Is(err, fs.ErrNotExist) || e.data == nil:
	// A coordinator that runs puts back at once what it has not removed itself, as it does after a force.
	case errors.Is(restoreEntry(run, path, e.data), errServed) && now.Sub(e.seen) > 5*time.Second:
		e.data = nil
	}
}

func readEntry(path string) ([]byte, error) {
	const largest = 1 << 20
	// Any user may have put a link or a FIFO there.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, largest))
}

var errServed = errors.New("a coordinator has the run folder")

// restoreEntry writes nothing while a coordinator has the run folder. Its own lock keeps the next one from reading the journal meanwhile.
func restoreEntry(run, path string, data []byte) error {
	folder, err := os.Open(run)
	if err != nil {
		return err
	}
	defer folder.Close()
	if served, err := holder.Locked(folder); served || err != nil {
		return cmp.Or(err, errServed)
	}
	if info, err := folder.Stat(); err == nil && os.Mkdir(filepath.Dir(path), 0o700) == nil {
		_ = os.Chmod(filepath.Dir(path), info.Mode()) // the entry is of use without that
	}
	draft, err := os.OpenFile(path+"."+strconv.Itoa(os.Getpid()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name()) //nolint:errcheck // it is gone after the rename
	_, err = draft.Write(data)
	if err := errors.Join(err, draft.Chmod(0o644), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
