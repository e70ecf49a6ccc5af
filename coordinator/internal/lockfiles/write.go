package lockfiles

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// lineFor returns the line that a lock should have once ending has ended and grant is made, either of which may be nil.
// It is empty unless dibs owns the lock and holds one of its cards. The oldest hold speaks for all.
func lineFor(v *state.View, l *watchedLock, ending *lease.Ending, grant *lease.Hold) string {
	if l.Mode != lease.Own {
		return ""
	}
	var holds []lease.Hold
	for id, h := range v.Claims {
		if l.covers(h) && (ending == nil || ending.Hold.ID != id) {
			holds = append(holds, h)
		}
	}
	if grant != nil && l.covers(*grant) {
		holds = append(holds, *grant)
	}
	if len(holds) == 0 {
		return ""
	}
	h := slices.MinFunc(holds, func(a, b lease.Hold) int { return cmp.Or(a.Granted.Compare(b.Granted), cmp.Compare(a.ID, b.ID)) })
	facts := compat.Facts{Lane: h.Lane, Note: h.Note, User: h.User.Name, Host: state.HostName(), Hold: h.ID, Since: h.Granted}
	// A hold that has outlived its keeper names no process: the old readers would take a dead pid for a free card.
	if !h.Remote() && v.Host.Judge(h.Holder).Verdict == lease.Alive {
		if started, ok := holder.Started(h.Holder); ok {
			// Each reading of the clock differs a little. Rounded, it gives the same line each time.
			facts.PID, facts.Born = h.Holder.PID, started.Latest.Round(10*time.Millisecond)
		}
	}
	line, _ := compat.Format(l.Dialect.Template, facts) // the template was checked before it was stored
	return line
}

// withLine returns a lock's record with a line added to those that dibs may have written, and whether that changes it.
func (l *watchedLock) withLine(line string) (lease.Lock, bool) {
	lock, digest := l.Lock, compat.Digest(line)
	if line == "" || slices.Contains(lock.Written, digest) {
		return lock, false
	}
	// The file has the line that was last seen there, or one that was written since.
	const recent = 2
	lock.Written = append([]string{digest}, l.Written[:min(len(l.Written), recent)]...)
	if l.ours() && !slices.Contains(lock.Written, l.sighting.Digest) {
		lock.Written = append(lock.Written, l.sighting.Digest)
	}
	return lock, true
}

// Foreshadow puts the lines that a grant will lead to into the grant's own transaction, which saves a write.
func (m *Manager) Foreshadow(tx *state.Tx, c *store.Change, ending *lease.Ending, grant *lease.Hold) {
	for _, l := range m.locks {
		if lock, changed := l.withLine(lineFor(tx.View, l, ending, grant)); changed {
			putLock(c, lock)
		}
	}
}

// Secure is the last step before a grant is told. It reads each lock on the cards once more, and writes those that dibs owns.
// It returns state.ErrOutdated if a legacy lane got there first.
func (m *Manager) Secure(tx *state.Tx, h lease.Hold, ending *lease.Ending) error {
	m.follow(tx)
	for _, l := range m.locks {
		if !l.covers(h) {
			continue
		}
		blocks := func() bool {
			m.read(tx, l)
			// A hold within another follows that one, even through a conflict.
			return l.held != nil && !tx.Claims[h.Parent].Kind.Kept()
		}
		if blocks() {
			return state.ErrOutdated
		}
		err := m.write(tx, l, ending, &h)
		// A lock whose mount has just hung is undecidable, and is waited for as any other holder.
		if err != nil && blocks() {
			return state.ErrOutdated
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Publish brings the files and the journal up to date after a pass, and tells of new conflicts.
func (m *Manager) Publish(tx *state.Tx) {
	// A grant may have committed unseen, so a line is never taken away on the word of an old state.
	if tx.Current() {
		m.track(tx)
		m.writeAll(tx)
		_ = m.record() // the next pass tries again
	}
	m.announceConflicts(tx)
}

// write makes the file say what dibs holds. It leaves alone a foreign line that may be live, also one that was dismissed.
func (m *Manager) write(tx *state.Tx, l *watchedLock, ending *lease.Ending, grant *lease.Hold) error {
	line, s := lineFor(tx.View, l, ending, grant), l.sighting
	foreign := s.Present && !l.ours()
	switch {
	case l.Mode != lease.Own, foreign && (line == "" || s.Blocks()), !s.Present && line == "":
		return nil
	case s.Present && s.Digest == compat.Digest(line), s.Rule == compat.OSLock:
		return nil
	}
	// Whatever happens next, a later coordinator must know the line for ours.
	if lock, changed := l.withLine(line); changed {
		if err := m.put(tx, lock); err != nil {
			return err
		}
	}
	err := l.file.Write(compat.Change{From: s, To: line, Keep: foreign, File: l.Dialect.File})
	if foreign && err == nil {
		m.box.Log.Info("moved a dead line aside", "path", l.Path+".displaced", "lane", s.Line.Lane)
	}
	l.touched = true
	return err
}

func (m *Manager) writeAll(tx *state.Tx) {
	for _, l := range m.locks {
		err := m.write(tx, l, nil, nil)
		if l.touched {
			m.read(tx, l)
		}
		if errors.Is(err, compat.ErrChanged) {
			err = nil
		}
		if err != nil && l.problem == nil && m.box.Life.Err() == nil {
			m.box.Log.Error("cannot keep a legacy lock up to date", "error", err)
		}
		l.problem = err
	}
}
