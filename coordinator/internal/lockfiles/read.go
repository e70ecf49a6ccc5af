package lockfiles

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/coordinator/internal/host"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Read reads every file again.
func (m *Manager) Read(tx *state.Tx) {
	m.follow(tx)
	for _, l := range m.locks {
		m.read(tx, l)
	}
}

func (m *Manager) read(tx *state.Tx, l *watchedLock) { m.lookAt(tx, l, l.Dismissed.Stamp != "") }

func (m *Manager) lookAt(tx *state.Tx, l *watchedLock, nameLockers bool) {
	m.clockStepped = m.clockStepped || m.box.Host.Booted().Sub(m.booted).Abs() > time.Second
	before := l.held
	l.touched, l.held = false, nil
	l.sighting = l.file.Look(compat.Setting{
		Dialect: l.Dialect, Box: tx.Name, Own: m.ownLines(), Pin: l.Pin, ClockStepped: m.clockStepped, NameLockers: nameLockers,
	})
	s := l.sighting
	if s.Blocks() && s.Rule != compat.OwnLine && !l.dismissed() {
		l.held = m.holderOf(tx.View, l, before)
	}
	switch {
	case before == nil && l.held != nil:
		m.box.Log.Info("a legacy lock is held", "path", l.Path, "lane", l.held.Lane, "verdict", s.Verdict, "reason", s.Reason)
	case before != nil && l.held == nil:
		m.box.Log.Info("a legacy lock is no longer held", "path", l.Path, "lane", before.Lane, "reason", s.Reason)
		m.Cards.Vacate(tx, lease.Ending{Hold: before.Hold})
	}
}

// ownLines takes in every lock's, because one file may be watched under two paths.
func (m *Manager) ownLines() (digests []string) {
	for _, l := range m.locks {
		digests = append(digests, l.Written...)
	}
	return digests
}

func (m *Manager) holderOf(v *state.View, l *watchedLock, before *lease.Held) *lease.Held {
	const longestNote = protocol.LongestNote / 4 // in characters
	s, now := l.sighting, time.Now()
	h := &lease.Held{Judgement: s.Judgement, Hold: lease.Hold{Cards: m.tiedCards(v, l.Lock), Request: lease.Request{
		ID: lease.HoldID(compat.Digest(l.Path + s.Digest)[:12]), Kind: lease.Legacy, Box: v.Self, Program: l.Path, User: lease.User{Name: "unknown"},
		Lane: fmt.Sprintf("%.*s", protocol.LongestLane, cmp.Or(s.Line.Lane, "unknown")), Note: fmt.Sprintf("%.*s", longestNote, s.Line.Note),
		Holder: cmp.Or(s.Process, lease.Process{PID: s.Line.PID}),
	}}}
	if before != nil && before.User.ID == s.Owner {
		h.User, now = before.User, before.Granted
	} else if s.Owner != "" {
		h.User = peer.Known(s.Owner)
	}
	h.Granted = cmp.Or(s.Modified, now)
	if s.Line.Since.Known() && s.Line.Since.Time.Before(time.Now()) {
		h.Granted = s.Line.Since.Time
	}
	h.Stale = s.Verdict != lease.Alive && !s.PIDExists && l.Stale(s.Modified, m.Cards.ModelsOn(v, h.Cards), time.Now())
	return h
}

// tiedCards names a lock's cards as the box lists them now.
func (m *Manager) tiedCards(v *state.View, lock lease.Lock) []lease.Card {
	tied := lease.Hold{Cards: lock.Tied()}
	if listed := slices.DeleteFunc(m.Cards.List(v), func(c lease.Card) bool { return !tied.Covers(c) }); len(listed) >= len(tied.Cards) {
		return listed
	}
	if len(lock.Cards) == 0 {
		return v.EveryCard()
	}
	return lock.Cards
}

// Lines lists the holders that the files name.
func (m *Manager) Lines(v *state.View) (holders []lease.Held) {
	for _, l := range state.InOrder(m.locks) {
		if l.held != nil {
			h := *l.held
			h.Conflict = len(m.clashes(v, l)) > 0
			holders = append(holders, h)
		}
	}
	return holders
}

// clashes lists the holds that a line's holder is on a card with. A script that takes the old lock inside its own dibs run is no stranger.
func (m *Manager) clashes(v *state.View, l *watchedLock) (holds []lease.Hold) {
	if l.held == nil {
		return nil
	}
	for _, h := range v.Claims {
		if l.covers(h) {
			holds = append(holds, h)
		}
	}
	if len(holds) > 0 && l.sighting.Verdict == lease.Alive {
		if _, inside := host.Enclosing(v.Host, v.Host.Lineage(l.sighting.Process.PID), slices.DeleteFunc(slices.Clone(holds), lease.Hold.Remote)); inside {
			return nil
		}
	}
	return holds
}

// announceConflicts logs each conflict once, and tells its holder. Nothing is killed.
func (m *Manager) announceConflicts(tx *state.Tx) {
	for _, l := range m.locks {
		var current []lease.HoldID
		for _, h := range m.clashes(tx.View, l) {
			current = append(current, h.ID)
			if !slices.Contains(l.conflicts, h.ID) {
				m.box.Log.Warn("conflict: a legacy lock was taken during a hold", "path", l.Path, "legacy_lane", l.held.Lane, "hold", h.ID, "lane", h.Lane)
				m.Holds.Tell(tx, h.ID, conflictNews(l))
			}
		}
		l.conflicts = current
	}
}

// Conflicts is what a hold's client has missed of those.
func (m *Manager) Conflicts(_ *state.View, id lease.HoldID) (news []protocol.News) {
	for _, l := range m.locks {
		if l.held != nil && slices.Contains(l.conflicts, id) {
			news = append(news, conflictNews(l))
		}
	}
	return news
}

func conflictNews(l *watchedLock) protocol.News {
	return protocol.News{Message: fmt.Sprintf("conflict: lane %s has taken %s (%s), and may be using %s beside you; nothing was killed",
		l.held.Lane, l.Path, l.held.Judgement.Verdict, lease.CardIDs(l.held.Cards))}
}

// Reconcile adds the writes that the last readings call for.
func (m *Manager) Reconcile(tx *state.Tx, c *store.Change) {
	for _, l := range m.locks {
		if c.Roomy() {
			m.revise(tx, c, l)
		}
	}
}

// revise adds the write that a lock's last reading calls for, if there is one.
func (m *Manager) revise(tx *state.Tx, c *store.Change, l *watchedLock) {
	lock, s := l.Lock, l.sighting
	pin, matched := s.Pin()
	answered := s.Rule != compat.Unreadable
	var found []lease.Card
	if len(lock.Cards) == 0 && m.Cards.Probed(tx.View) {
		found, _ = m.Cards.FindAll(tx.View, lock.Names) // describe reports a name that is unknown
	}
	switch {
	case len(found) > 0:
		lock.Cards = found
	case matched && pin != lock.Pin:
		lock.Pin = pin
	case l.held != nil && l.held.Stale && lock.Dialect.FreeStale:
		reason := fmt.Sprintf("stale: its line is %s old and the runtime has no model loaded, and legacy.free_stale is set", lease.Span(time.Since(s.Modified)))
		m.dismiss(c, l, lease.User{Name: "the config"}, reason)
		return
	case lock.Dismissed.Stamp != "" && lock.Dismissed.Stamp != s.Stamp:
		lock.Dismissed = lease.Dismissal{}
	// Once our line is gone, somebody else's line with the same text is theirs.
	case len(lock.Written) > 0 && answered && !l.ours() && lineFor(tx.View, l, nil, nil) == "":
		lock.Written = nil
	default:
		return
	}
	putLock(c, lock)
}

// dismiss frees the cards of exactly the line that was last read. The file is left alone.
func (m *Manager) dismiss(c *store.Change, l *watchedLock, by lease.User, reason string) {
	m.box.Log.Warn("forced", "hold", l.held.ID, "path", l.Path, "lane", l.held.Lane, "by", by.Name, "reason", reason, "verdict", l.sighting.Verdict)
	lock := l.Lock
	lock.Dismissed = lease.Dismissal{Stamp: l.sighting.Stamp, Verdict: l.sighting.Verdict}
	putLock(c, lock)
	c.Note(lease.Ending{Hold: l.held.Hold, At: time.Now().UTC(), How: lease.Forced, Judgement: l.held.Judgement, By: by, Reason: reason})
}
