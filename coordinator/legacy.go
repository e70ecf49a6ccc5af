package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func (d *daemon) listLocks(ctx context.Context, _ peer.Peer, _ *protocol.Envelope) (*protocol.Locks, error) {
	reply := &protocol.Locks{}
	return reply, d.look(ctx, func() error {
		reply.Locks = d.describeLocks()
		return nil
	})
}

// changeLock stores the record that revise returns, if it differs, and replies with the lock as it then is.
func (d *daemon) changeLock(ctx context.Context, c *protocol.LockChange, revise func() (lease.Lock, error)) (*protocol.Locks, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	if err := checkTemplate(c.Dialect); err != nil {
		return nil, err
	}
	reply := &protocol.Locks{}
	return reply, d.look(ctx, func() error {
		lock, err := revise()
		if err != nil {
			return err
		}
		if reply.Changed = fmt.Sprint(lock) != fmt.Sprint(d.state.Locks[d.id][c.Path]); reply.Changed {
			if err := d.write(func(change *store.Change) { putLock(change, lock) }); err != nil {
				return err
			}
			d.log.Info("watching a legacy lock", "path", lock.Path, "mode", lock.Mode, "user", lock.Owner.Name)
		}
		if d.settle(); d.locks[c.Path] == nil {
			return errDisconnected
		}
		reply.Locks = []protocol.Lock{d.describeLock(d.locks[c.Path])}
		return cmp.Or(d.recordLocks(), d.journal.Flush())
	})
}

func (d *daemon) importLock(ctx context.Context, who peer.Peer, c *protocol.LockChange) (*protocol.Locks, error) {
	return d.changeLock(ctx, c, func() (lease.Lock, error) {
		cards, err := d.cards.catalog().findAll(c.Cards)
		lock, watched := d.state.Locks[d.id][c.Path]
		switch tied := (lease.Hold{Cards: lock.Tied()}); {
		case err != nil:
			return lock, err
		case !watched && len(d.state.Locks[d.id]) >= protocol.MostLocks:
			return lock, protocol.Errorf(protocol.InvalidRequest, "this box watches %d locks, which is the limit", protocol.MostLocks).With("to see them:  dibs legacy list")
		case !watched:
			return withDialect(lease.Lock{Box: d.id, Path: c.Path, Owner: who.User, Group: who.Group, Names: c.Cards, Cards: cards, Mode: lease.Observe}, c.Dialect), nil
		case len(cards) > 0 && (len(cards) != len(d.tiedCards(lock)) || slices.ContainsFunc(cards, func(card lease.Card) bool { return !tied.Covers(card) })):
			return lock, protocol.Errorf(protocol.InvalidRequest, "%s is already tied to %s", c.Path, lease.CardIDs(d.tiedCards(lock))).
				With("to tie it to other cards, first:  dibs legacy forget " + shellQuote(c.Path))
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
func (d *daemon) ownLock(who peer.Peer, path, verb string) (*watchedLock, error) {
	l := d.locks[path]
	if l == nil {
		return nil, protocol.Errorf(protocol.NotFound, "%s is not watched", path).With("to watch it:  dibs legacy import "+shellQuote(path), "to see those that are:  dibs legacy list")
	}
	if err := mayChange(who, l.Lock); err != nil || l.held == nil {
		return l, err
	}
	return nil, protocol.Errorf(protocol.Busy, "cannot %s %s while lane %s holds it: its line is %s (%s)", verb, path, l.held.Lane, l.sighting.Verdict, l.sighting.Reason).
		With("wait until that lane removes its line", "only if its owner confirms that it is finished:  "+lease.ForceCommand(l.held.ID))
}

func (d *daemon) cutOver(ctx context.Context, who peer.Peer, c *protocol.LockChange) (*protocol.Locks, error) {
	return d.changeLock(ctx, c, func() (lease.Lock, error) {
		l, err := d.ownLock(who, c.Path, "cut over")
		if l := d.locks[c.Path]; l != nil && l.Mode == lease.Own && withDialect(l.Lock, c.Dialect).Dialect == l.Dialect {
			return l.Lock, nil
		} else if err != nil {
			return lease.Lock{}, err
		}
		lock := withDialect(l.Lock, c.Dialect)
		switch lock.Mode = lease.Own; {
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

func (d *daemon) forgetLock(ctx context.Context, who peer.Peer, c *protocol.LockChange) (*protocol.Locks, error) {
	if slices.ContainsFunc(d.config.Legacy.Locks, func(entry config.Lock) bool { return entry.Path == c.Path }) {
		return nil, protocol.Errorf(protocol.InvalidRequest, "%s is in the config", c.Path).With("first take it out of legacy.locks, then:  dibs stop")
	}
	reply := &protocol.Locks{Changed: true}
	return reply, d.look(ctx, func() error {
		// To forget a line that may be live would be a fourth way to free a card.
		l, err := d.ownLock(who, c.Path, "forget")
		if err != nil {
			return err
		}
		reply.Locks = []protocol.Lock{d.describeLock(l)}
		if l.ours() {
			if err := l.file.Write(compat.Change{From: l.sighting, File: l.Dialect.File}); err != nil {
				return err
			}
		}
		if err := d.journal.RemoveLock(c.Path); err != nil {
			return err
		}
		l.journaled = 0
		d.log.Warn("forgot a legacy lock", "path", c.Path, "by", who.User.Name)
		return d.write(func(change *store.Change) { change.DropLock(l.Lock) })
	})
}

// releaseLine forces a legacy holder. Its file's owner and the lock's importer may, as well as an administrator.
func (d *daemon) releaseLine(who peer.Peer, l *watchedLock, r *protocol.Release) ([]protocol.Holder, error) {
	h := *l.held
	if !r.Force {
		return nil, protocol.Errorf(protocol.StillRunning, "%s is lane %s's line in %s, which is %s (%s)", h.ID, h.Lane, l.Path, h.Judgement.Verdict, h.Judgement.Reason).
			With("it ends when that lane removes the line", "only if its owner confirms that it is finished:  "+lease.ForceCommand(h.ID))
	}
	if who.User.ID != l.Owner.ID {
		if err := d.authorize(who, h.Request, true); err != nil {
			return nil, err
		}
	}
	defer d.settle()
	// The next process to lock the file is another holder, so note who has it now.
	if d.lookAt(l, true); l.held == nil || l.held.ID != h.ID {
		return nil, protocol.Errorf(protocol.NotFound, "the line in %s has just changed", l.Path).With("to see it:  dibs status")
	}
	if d.outage != nil {
		return nil, d.outage.err
	}
	change := d.store.Begin()
	d.dismiss(change, l, who.User, r.Reason)
	return []protocol.Holder{holderOf(h)}, d.commit(change)
}

func (d *daemon) describeLocks() []protocol.Lock {
	locks := []protocol.Lock{}
	for _, l := range d.sortedLocks() {
		locks = append(locks, d.describeLock(l))
	}
	return locks
}

func (d *daemon) describeLock(l *watchedLock) protocol.Lock {
	s := l.sighting
	lock := protocol.Lock{Path: l.Path, Cards: lease.IDs(d.tiedCards(l.Lock)), Mode: l.Mode, User: l.Owner.Name, Reason: s.Reason}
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
	if _, err := d.cards.catalog().findAll(l.Names); err != nil && len(l.Cards) == 0 {
		lock.Problem = "it blocks every card, because " + err.Error()
	} else if l.problem != nil {
		lock.Problem = l.problem.Error()
	}
	return lock
}
