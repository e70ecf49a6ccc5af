package lockfiles

import (
	"context"
	"fmt"
	"slices"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// look runs act at the end of a pass that follows a new probe.
func (m *Manager) look(ctx context.Context, act func(*state.Tx) error) error {
	if err := m.Cards.Look(ctx); err != nil {
		return err
	}
	return m.box.Apply(ctx, func(*state.Tx) error { return nil }, act)
}

// List describes every watched lock.
func (m *Manager) List(ctx context.Context, _ peer.Peer, _ *protocol.Envelope) (*protocol.Locks, error) {
	reply := &protocol.Locks{}
	return reply, m.look(ctx, func(tx *state.Tx) error {
		reply.Locks = m.Describe(tx.View)
		return nil
	})
}

// change stores the record that revise returns, if it differs, and replies with the lock as it then is.
func (m *Manager) change(ctx context.Context, c *protocol.LockChange, revise func(*state.View) (lease.Lock, error)) (*protocol.Locks, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	if err := checkTemplate(c.Dialect); err != nil {
		return nil, err
	}
	reply := &protocol.Locks{}
	err := m.look(ctx, func(tx *state.Tx) error {
		lock, err := revise(tx.View)
		reply.Changed = fmt.Sprint(lock) != fmt.Sprint(tx.Locks[tx.Self][c.Path])
		if err != nil || !reply.Changed {
			return err
		}
		if err := m.put(tx, lock); err != nil {
			return err
		}
		m.box.Log.Info("watching a legacy lock", "path", lock.Path, "mode", lock.Mode, "user", lock.Owner.Name)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return reply, m.box.Apply(ctx, func(*state.Tx) error { return nil }, func(tx *state.Tx) error {
		if m.locks[c.Path] == nil {
			return state.ErrDisconnected
		}
		reply.Locks = []protocol.Lock{m.describe(tx.View, m.locks[c.Path])}
		if err := m.record(); err != nil {
			return err
		}
		return m.journal.Flush()
	})
}

// Import begins to watch a lock.
func (m *Manager) Import(ctx context.Context, who peer.Peer, c *protocol.LockChange) (*protocol.Locks, error) {
	return m.change(ctx, c, func(v *state.View) (lease.Lock, error) {
		cards, err := m.Cards.FindAll(v, c.Cards)
		lock, watched := v.Locks[v.Self][c.Path]
		switch tied := (lease.Hold{Cards: lock.Tied()}); {
		case err != nil:
			return lock, err
		case !watched && len(v.Locks[v.Self]) >= protocol.MostLocks:
			return lock, protocol.Errorf(protocol.InvalidRequest, "this box watches %d locks, which is the limit", protocol.MostLocks).With("to see them:  dibs legacy list")
		case !watched:
			return withDialect(lease.Lock{Box: v.Self, Path: c.Path, Owner: who.User, Group: who.Group, Names: c.Cards, Cards: cards, Mode: lease.Observe}, c.Dialect), nil
		case len(cards) > 0 && (len(cards) != len(m.tiedCards(v, lock)) || slices.ContainsFunc(cards, func(card lease.Card) bool { return !tied.Covers(card) })):
			return lock, protocol.Errorf(protocol.InvalidRequest, "%s is already tied to %s", c.Path, lease.CardIDs(m.tiedCards(v, lock))).
				With("to tie it to other cards, first:  dibs legacy forget " + advice.Quote(c.Path))
		case withDialect(lock, c.Dialect).Dialect != lock.Dialect:
			return withDialect(lock, c.Dialect), mayChange(who, lock)
		default:
			return lock, nil
		}
	})
}

func mayChange(who peer.Peer, lock lease.Lock) error {
	if who.Admin || who.User.ID == lock.Owner.ID {
		return nil
	}
	return protocol.Errorf(protocol.NotAllowed, "%s imported %s, and only they or root may change how it is watched", lock.Owner.Name, lock.Path)
}

// ownLock returns a watched lock that the caller may change, and whose line holds nothing.
func (m *Manager) ownLock(who peer.Peer, path, verb string) (*watchedLock, error) {
	l := m.locks[path]
	if l == nil {
		return nil, protocol.Errorf(protocol.NotFound, "%s is not watched", path).With("to watch it:  dibs legacy import "+advice.Quote(path), "to see those that are:  dibs legacy list")
	}
	if err := mayChange(who, l.Lock); err != nil || l.held == nil {
		return l, err
	}
	return nil, protocol.Errorf(protocol.Busy, "cannot %s %s while lane %s holds it: its line is %s (%s)", verb, path, l.held.Lane, l.sighting.Verdict, l.sighting.Reason).
		With("wait until that lane removes its line", "only if its owner confirms that it is finished:  "+lease.ForceCommand(l.held.ID))
}

// CutOver has dibs write a lock's line from now on.
func (m *Manager) CutOver(ctx context.Context, who peer.Peer, c *protocol.LockChange) (*protocol.Locks, error) {
	return m.change(ctx, c, func(*state.View) (lease.Lock, error) {
		l, err := m.ownLock(who, c.Path, "cut over")
		if l := m.locks[c.Path]; l != nil && l.Mode == lease.Own && withDialect(l.Lock, c.Dialect).Dialect == l.Dialect {
			return l.Lock, nil
		} else if err != nil {
			return lease.Lock{}, err
		}
		lock := withDialect(l.Lock, c.Dialect)
		lock.Mode = lease.Own
		switch {
		case lock.Dialect.Flock:
			return lock, protocol.Errorf(protocol.InvalidRequest, "dibs cannot own %s: it is held by flock, which would end with the coordinator", c.Path).
				With("leave it observed, and change each lane's flock into:  dibs run -- ...")
		case l.sighting.Folder && lock.Dialect.File == "":
			return lock, protocol.Errorf(protocol.InvalidRequest, "%s is a folder, and dibs does not know what to call the line's file in it", c.Path).With("set legacy.file in the config")
		}
		if err := l.file.CheckWritable(); err != nil {
			return lock, protocol.Errorf(protocol.Failed, "%w", err).With(fmt.Sprintf("%s, who imported it, must be able to create and remove that file", lock.Owner.Name))
		}
		return lock, nil
	})
}

// Forget stops watching a lock.
func (m *Manager) Forget(ctx context.Context, who peer.Peer, c *protocol.LockChange) (*protocol.Locks, error) {
	if slices.ContainsFunc(m.box.Config.Legacy.Locks, func(entry config.Lock) bool { return entry.Path == c.Path }) {
		return nil, protocol.Errorf(protocol.InvalidRequest, "%s is in the config", c.Path).With("first take it out of legacy.locks, then:  dibs stop")
	}
	reply := &protocol.Locks{Changed: true}
	return reply, m.look(ctx, func(tx *state.Tx) error {
		// To forget a line that may be live would be a fourth way to free a card.
		l, err := m.ownLock(who, c.Path, "forget")
		if err != nil {
			return err
		}
		reply.Locks = []protocol.Lock{m.describe(tx.View, l)}
		if l.ours() {
			if err := l.file.Write(compat.Change{From: l.sighting, File: l.Dialect.File}); err != nil {
				return err
			}
		}
		if err := m.journal.RemoveLock(c.Path); err != nil {
			return err
		}
		l.journaled = 0
		m.box.Log.Warn("forgot a legacy lock", "path", c.Path, "by", who.User.Name)
		defer m.follow(tx)
		return tx.Write(func(change *store.Change) { change.DropLock(l.Lock) })
	})
}

// Release forces the legacy holder with this id, if there is one.
// Its file's owner and the lock's importer may, as well as an administrator.
func (m *Manager) Release(tx *state.Tx, who peer.Peer, id lease.HoldID, r *protocol.Release) (*lease.Held, error) {
	m.follow(tx)
	for _, l := range m.locks {
		if l.held != nil && l.held.ID == id {
			h := *l.held
			h.Conflict = len(m.clashes(tx.View, l)) > 0
			return &h, m.force(tx, who, l, r)
		}
	}
	return nil, nil
}

func (m *Manager) force(tx *state.Tx, who peer.Peer, l *watchedLock, r *protocol.Release) error {
	h := *l.held
	if !r.Force {
		return protocol.Errorf(protocol.StillRunning, "%s is lane %s's line in %s, which is %s (%s)", h.ID, h.Lane, l.Path, h.Judgement.Verdict, h.Judgement.Reason).
			With("it ends when that lane removes the line", "only if its owner confirms that it is finished:  "+lease.ForceCommand(h.ID))
	}
	if err := who.CheckRelease(h.Request, tx.Self, true); err != nil && who.User.ID != l.Owner.ID {
		return err
	}
	// The next process to lock the file is another holder, so note who has it now.
	m.lookAt(tx, l, true)
	if l.held == nil || l.held.ID != h.ID {
		return protocol.Errorf(protocol.NotFound, "the line in %s has just changed", l.Path).With("to see it:  dibs status")
	}
	if tx.Outage != nil {
		return tx.Outage.Err
	}
	change := tx.Begin()
	m.dismiss(change, l, who.User, r.Reason)
	return tx.Commit(change)
}

// Describe lists the locks for a report.
func (m *Manager) Describe(v *state.View) []protocol.Lock {
	locks := []protocol.Lock{}
	for _, l := range state.InOrder(m.locks) {
		locks = append(locks, m.describe(v, l))
	}
	return locks
}

func (m *Manager) describe(v *state.View, l *watchedLock) protocol.Lock {
	s := l.sighting
	lock := protocol.Lock{Path: l.Path, Cards: lease.IDs(m.tiedCards(v, l.Lock)), Mode: l.Mode, User: l.Owner.Name, Reason: s.Reason}
	switch {
	case s.Rule == compat.OwnLine:
	case l.dismissed():
		lock.Verdict, lock.Reason = &s.Verdict, "its line was dismissed, and stays until somebody removes it: "+s.Reason
	case s.Present:
		lock.Verdict = &s.Verdict
	}
	if l.held != nil {
		lock.Hold = &l.held.ID
	}
	if l.Mode == lease.Observe {
		lock.Notice = "legacy lanes cannot see dibs's holds, because this lock is only observed"
	} else if l.dismissed() {
		lock.Notice = "legacy lanes cannot see dibs's holds until somebody deletes the dismissed line"
	}
	if _, err := m.Cards.FindAll(v, l.Names); err != nil && len(l.Cards) == 0 {
		lock.Problem = "it blocks every card, because " + err.Error()
	} else if l.problem != nil {
		lock.Problem = l.problem.Error()
	}
	return lock
}
