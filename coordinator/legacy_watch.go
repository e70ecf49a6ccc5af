package coordinator

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// watchedLock is a legacy lock file as it was last read. Its holder is never stored: the file is the record.
type watchedLock struct {
	lease.Lock
	file     *compat.Lock
	sighting compat.Sighting
	// touched says that dibs has written the file since.
	touched bool
	// held is the line as a holder, or nil if it blocks nothing.
	held *lease.Held
	// conflicts are the holds that the line has been reported to be in conflict with.
	conflicts []lease.HoldID
	// problem is why dibs's own line could not be written.
	problem error
	// journaled is the revision that the journal has.
	journaled int64
}

func (l *watchedLock) ours() bool {
	return l.sighting.Present && slices.Contains(l.Written, l.sighting.Digest)
}

func (l *watchedLock) dismissed() bool {
	provedAlive := l.Dismissed.Verdict == lease.Undecidable && l.sighting.Verdict == lease.Alive
	return l.sighting.Present && l.Dismissed.Stamp == l.sighting.Stamp && !provedAlive
}

func (l *watchedLock) covers(h lease.Hold) bool { return slices.ContainsFunc(l.Tied(), h.Covers) }

// trackLocks keeps one watchedLock for each lock in the store.
func (d *daemon) trackLocks() {
	for path, l := range d.locks {
		if lock, ok := d.state.Locks[d.id][path]; !ok || lock.Owner != l.Owner {
			l.file.Close()
			delete(d.locks, path)
		}
	}
	for path, lock := range d.state.Locks[d.id] {
		if d.locks[path] == nil {
			d.locks[path] = &watchedLock{file: compat.Open(path, lock.Owner.ID, lock.Group)}
		}
		d.locks[path].Lock = lock
	}
}

func (d *daemon) sortedLocks() []*watchedLock {
	return slices.SortedFunc(maps.Values(d.locks), func(a, b *watchedLock) int { return cmp.Compare(a.Path, b.Path) })
}

func (d *daemon) readLocks() {
	for _, l := range d.locks {
		d.readLock(l)
	}
}

func (d *daemon) readLock(l *watchedLock) { d.lookAt(l, l.Dismissed.Stamp != "") }

// ownLines takes in every lock's, because one file may be watched under two paths.
func (d *daemon) ownLines() (digests []string) {
	for _, l := range d.locks {
		digests = append(digests, l.Written...)
	}
	return digests
}

func (d *daemon) lookAt(l *watchedLock, nameLockers bool) {
	d.clockStepped = d.clockStepped || holder.Booted().Sub(d.booted).Abs() > time.Second
	before := l.held
	l.touched = false
	l.sighting = l.file.Look(compat.Setting{Dialect: l.Dialect, Box: d.name, Own: d.ownLines(), Pin: l.Pin, ClockStepped: d.clockStepped, NameLockers: nameLockers})
	if l.held = nil; l.sighting.Blocks() && l.sighting.Rule != compat.OwnLine && !l.dismissed() {
		l.held = d.legacyHolder(l, before)
	}
	switch {
	case before == nil && l.held != nil:
		d.log.Info("a legacy lock is held", "path", l.Path, "lane", l.held.Lane, "verdict", l.sighting.Verdict, "reason", l.sighting.Reason)
	case before != nil && l.held == nil:
		d.log.Info("a legacy lock is no longer held", "path", l.Path, "lane", before.Lane, "reason", l.sighting.Reason)
		d.vacate(lease.Ending{Hold: before.Hold})
	}
}

func (d *daemon) legacyHolder(l *watchedLock, before *lease.Held) *lease.Held {
	const longestNote = protocol.LongestNote / 4 // in characters
	s, now := l.sighting, time.Now()
	h := &lease.Held{Judgement: s.Judgement, Hold: lease.Hold{Cards: d.tiedCards(l.Lock), Request: lease.Request{
		ID: lease.HoldID(compat.Digest(l.Path + s.Digest)[:12]), Kind: lease.Legacy, Box: d.id, Program: l.Path, User: lease.User{Name: "unknown"},
		Lane: fmt.Sprintf("%.*s", protocol.LongestLane, cmp.Or(s.Line.Lane, "unknown")), Note: fmt.Sprintf("%.*s", longestNote, s.Line.Note),
		Holder: cmp.Or(s.Process, lease.Process{PID: s.Line.PID}),
	}}}
	if before != nil && before.User.ID == s.Owner {
		h.User, now = before.User, before.Granted
	} else if s.Owner != "" {
		h.User = peer.Known(s.Owner)
	}
	if h.Granted = cmp.Or(s.Modified, now); s.Line.Since.Known() && s.Line.Since.Time.Before(time.Now()) {
		h.Granted = s.Line.Since.Time
	}
	h.Stale = s.Verdict != lease.Alive && !s.PIDExists && l.Stale(s.Modified, d.modelsOn(h.Cards), time.Now())
	return h
}

// tiedCards names a lock's cards as the box lists them now.
func (d *daemon) tiedCards(lock lease.Lock) []lease.Card {
	tied := lease.Hold{Cards: lock.Tied()}
	if listed := slices.DeleteFunc(d.cards.list(), func(c lease.Card) bool { return !tied.Covers(c) }); len(listed) >= len(tied.Cards) {
		return listed
	}
	if len(lock.Cards) == 0 {
		return []lease.Card{{Key: lease.EveryCard, Box: d.id, BoxName: d.name, Index: string(lease.EveryCard)}}
	}
	return lock.Cards
}

// clashes lists the holds that a line's holder is on a card with. A script that takes the old lock inside its own dibs run is no stranger.
func (d *daemon) clashes(l *watchedLock) (holds []lease.Hold) {
	if l.held == nil {
		return nil
	}
	for _, h := range d.state.Claims {
		if l.covers(h) {
			holds = append(holds, h)
		}
	}
	if len(holds) > 0 && l.sighting.Verdict == lease.Alive {
		if _, inside := enclosing(holder.Lineage(l.sighting.Process.PID), slices.DeleteFunc(slices.Clone(holds), lease.Hold.Remote)); inside {
			return nil
		}
	}
	return holds
}

// announceConflicts logs each conflict once, and tells its holder. Nothing is killed.
func (d *daemon) announceConflicts() {
	for _, l := range d.locks {
		var current []lease.HoldID
		for _, h := range d.clashes(l) {
			if current = append(current, h.ID); !slices.Contains(l.conflicts, h.ID) {
				d.log.Warn("conflict: a legacy lock was taken during a hold", "path", l.Path, "legacy_lane", l.held.Lane, "hold", h.ID, "lane", h.Lane)
				d.tell(h.ID, conflictNews(l))
			}
		}
		l.conflicts = current
	}
}

func conflictNews(l *watchedLock) protocol.News {
	return protocol.News{Message: fmt.Sprintf("conflict: lane %s has taken %s (%s), and may be using %s beside you; nothing was killed",
		l.held.Lane, l.Path, l.held.Judgement.Verdict, lease.CardIDs(l.held.Cards))}
}

func putLock(c *store.Change, lock lease.Lock) {
	lock.Revision++
	c.PutLock(lock)
}

// reviseLock adds the write that a lock's last reading calls for, if there is one.
func (d *daemon) reviseLock(c *store.Change, l *watchedLock) {
	lock, s := l.Lock, l.sighting
	pin, matched := s.Pin()
	answered := s.Rule != compat.Unreadable
	var found []lease.Card
	if len(lock.Cards) == 0 && d.cards.probed {
		found, _ = d.cards.catalog().findAll(lock.Names) // describeLock reports a name that is unknown
	}
	switch {
	case len(found) > 0:
		lock.Cards = found
	case matched && pin != lock.Pin:
		lock.Pin = pin
	case l.held != nil && l.held.Stale && lock.Dialect.FreeStale:
		reason := fmt.Sprintf("stale: its line is %s old and the runtime has no model loaded, and legacy.free_stale is set", lease.Span(time.Since(s.Modified)))
		d.dismiss(c, l, lease.User{Name: "the config"}, reason)
		return
	case lock.Dismissed.Stamp != "" && lock.Dismissed.Stamp != s.Stamp:
		lock.Dismissed = lease.Dismissal{}
	// Once our line is gone, somebody else's line with the same text is theirs.
	case len(lock.Written) > 0 && answered && !l.ours() && d.lineFor(l, nil, nil) == "":
		lock.Written = nil
	default:
		return
	}
	putLock(c, lock)
}

// dismiss frees the cards of exactly the line that was last read. The file is left alone.
func (d *daemon) dismiss(c *store.Change, l *watchedLock, by lease.User, reason string) {
	d.log.Warn("forced", "hold", l.held.ID, "path", l.Path, "lane", l.held.Lane, "by", by.Name, "reason", reason, "verdict", l.sighting.Verdict)
	lock := l.Lock
	lock.Dismissed = lease.Dismissal{Stamp: l.sighting.Stamp, Verdict: l.sighting.Verdict}
	putLock(c, lock)
	c.Note(lease.Ending{Hold: l.held.Hold, At: time.Now().UTC(), How: lease.Forced, Judgement: l.held.Judgement, By: by, Reason: reason})
}
