package holds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// release is an ending that a client waits for.
type release struct {
	ending lease.Ending
	done   bool
}

// headStart is about how long a granted command takes to start.
const headStart = 3 * time.Millisecond

// handOff is an ending that made a grant.
type handOff struct {
	from lease.HoldID
	at   time.Time
}

// Withdraw takes back the caller's own request or hold. It is a release that finds nothing to complain of if there is none.
func (m *Manager) Withdraw(ctx context.Context, who peer.Peer, w *protocol.Withdraw) (*protocol.Envelope, error) {
	// It comes from the holder, whatever lane that is in.
	who.Caller = protocol.Caller{}
	err := m.end(ctx, who, w.ID, &protocol.Release{}, &protocol.Changed{})
	// The caller exits as soon as it hears. On a box with few cores, tearing it down would hold up the start of its successor.
	if last := m.handedOff.Load(); last != nil && last.from == w.ID {
		time.Sleep(time.Until(last.at.Add(headStart)))
	}
	return &protocol.Envelope{}, err
}

// Release ends a hold, or a lane's reservations, or takes a request out of the queue.
func (m *Manager) Release(ctx context.Context, who peer.Peer, r *protocol.Release) (*protocol.Changed, error) {
	if err := r.Validate(); err != nil {
		return nil, err
	}
	who.Caller.Lane, who.Caller.Reason = cmp.Or(who.Caller.Lane, strings.TrimSpace(r.Lane)), r.Reason
	// An owner's release is right whatever has happened meanwhile. A force is decided on a verdict, which must be current.
	lost := m.box.CatchUp(ctx)
	if lost != nil && r.Force {
		return nil, lost
	}
	var ids []lease.HoldID
	err := m.box.Do(ctx, func(tx *state.Tx) (err error) {
		ids, err = m.choose(tx, who, r.Hold, r.Lane)
		// The store may have been lost since, and then the state may lack the hold.
		if lost == nil && len(ids) == 0 {
			lost = tx.Lost()
		}
		return err
	})
	if lost != nil && len(ids) == 0 {
		return nil, lost
	}
	changed := &protocol.Changed{Holds: []protocol.Holder{}}
	for i := 0; i < len(ids) && err == nil; i++ {
		err = m.end(ctx, who, ids[i], r, changed)
	}
	// The connection was lost just now, and may be back at once.
	if errors.Is(err, store.ErrUnreachable) && r.Hold != "" {
		err = m.box.Steadily(ctx, func() error { return m.end(ctx, who, ids[0], r, &protocol.Changed{}) })
	} else if changed.Deferred && lost == nil {
		changed.Deferred = m.box.CatchUp(ctx) != nil
	}
	return changed, err
}

// choose finds the hold or request whose id begins with prefix or, with no prefix, the caller's reservations in a lane.
// Those are the ones made from this box or on its cards: the same lane may be at work elsewhere.
func (m *Manager) choose(tx *state.Tx, who peer.Peer, prefix, lane string) (ids []lease.HoldID, err error) {
	if prefix != "" {
		return m.find(tx, strings.ToLower(strings.TrimSpace(prefix)))
	}
	for id, h := range state.InOrder(tx.Claims) {
		here := h.Box == tx.Self || h.Granter() == tx.Self
		if h.Kind == lease.Reservation && h.BelongsTo(who.User, tx.Self) && h.OfLane(who.Lane(lane)) && here {
			ids = append(ids, id)
		}
	}
	// Two agents may have named the same lane. The guard refuses only one that has none of these.
	others := func(id lease.HoldID) bool { return who.CheckLane(tx.Claims[id].Request, tx.Self, "") != nil }
	if own := slices.DeleteFunc(slices.Clone(ids), others); len(own) > 0 {
		return own, nil
	}
	return ids, nil
}

func (m *Manager) find(tx *state.Tx, prefix string) ([]lease.HoldID, error) {
	const shortestPrefix = 4
	const remedy = "to see the holds:  dibs status"
	if len(prefix) < shortestPrefix {
		return nil, protocol.Errorf(protocol.InvalidRequest, "%q names no hold: give at least the first %d digits of its id", prefix, shortestPrefix).With(remedy)
	}
	other := func(id lease.HoldID) bool { return !strings.HasPrefix(string(id), prefix) }
	for box, sight := range tx.Sights {
		if i := slices.IndexFunc(sight.Legacy, func(h lease.Held) bool { return !other(h.ID) }); i >= 0 && box != tx.Self {
			return nil, protocol.Errorf(protocol.InvalidRequest, "%s is a line in a lock file of %s, which only that box can read", sight.Legacy[i].ID, tx.Boxes[box].Name).
				With("run the same command there")
		}
	}
	m.Locks.Read(tx)
	ids := slices.AppendSeq(slices.Collect(maps.Keys(tx.Requests)), maps.Keys(tx.Claims))
	for _, h := range m.Locks.Lines(tx.View) {
		ids = append(ids, h.ID)
	}
	ids = slices.DeleteFunc(ids, other)
	slices.Sort(ids)
	ids = slices.Compact(ids)
	switch len(ids) {
	case 0:
		if err := tx.NotBegun(prefix, protocol.NotFound); err != nil {
			return nil, err
		}
		return nil, protocol.Errorf(protocol.NotFound, "there is no hold %q; it may have ended or, if it was a legacy line, been rewritten", prefix).With(remedy)
	case 1:
		return ids, nil
	default:
		return nil, protocol.Errorf(protocol.InvalidRequest, "%q could be any of %s: give more digits", prefix, ids)
	}
}

// end judges a holder afresh, and has its hold ended if the caller may. It adds what it ended to changed.
func (m *Manager) end(ctx context.Context, who peer.Peer, id lease.HoldID, r *protocol.Release, changed *protocol.Changed) error {
	var w *watch
	var held bool
	err := m.box.Do(ctx, func(tx *state.Tx) error {
		var h lease.Hold
		h, held = tx.Claims[id]
		if !held {
			return m.endUnclaimed(tx, who, id, r, changed)
		}
		m.Track(tx)
		w = m.watches[id]
		return who.CheckRelease(h.Request, tx.Self, r.Force)
	})
	if err != nil || !held {
		return err
	}

	var finding holder.Finding
	if w != nil {
		finding = w.examine()
	}
	pending := &release{done: true}
	ask := func(tx *state.Tx) error {
		h, held := tx.Claims[id]
		// The finding is of no later grant.
		if !held || w != nil && m.watches[id] != w {
			return nil
		}
		if w == nil {
			finding.Judgement = m.Held(tx.View, h).Judgement
		}
		ending, err := endingOf(who, who.Owns(h.Request, tx.Self), h, finding, r)
		if err != nil {
			return err
		}
		changed.Holds = append(changed.Holds, describe.Holder(lease.Held{Hold: h, Judgement: finding.Judgement}))
		tx.Retry(id)
		pending = &release{ending: ending}
		m.releases = append(m.releases, pending)
		return nil
	}
	forget := func(*state.Tx) {
		m.releases = slices.DeleteFunc(m.releases, func(other *release) bool { return other == pending })
	}
	err = m.box.Apply(ctx, ask, func(tx *state.Tx) error {
		forget(tx)
		switch {
		case pending.done:
			return nil
		case tx.Outage != nil && !r.Force:
			changed.Deferred = true
			return m.postpone(pending.ending)
		case tx.Outage != nil || renewed(tx.View, pending.ending) != nil:
			return cmp.Or(tx.Lost(), tx.Aside(id), tx.Trouble, state.ErrDisconnected)
		default:
			return nil // another box was quicker
		}
	})
	// A pass that could not read the store has not got that far.
	if err != nil {
		m.box.Update(ctx, forget)
	}
	return err
}

// endUnclaimed is end for a legacy line, a request, or a run inside another's hold.
func (m *Manager) endUnclaimed(tx *state.Tx, who peer.Peer, id lease.HoldID, r *protocol.Release, changed *protocol.Changed) error {
	line, err := m.Locks.Release(tx, who, id, r)
	if line != nil {
		changed.Holds = []protocol.Holder{describe.Holder(*line)}
		return err
	}
	request, queued := tx.Requests[id]
	if !queued && m.isNewcomer(id) {
		request, queued = *m.newcomer, true
	}
	if queued {
		changed.Holds = append(changed.Holds, describe.Holder(lease.Held{Hold: lease.Hold{Request: request, Granted: request.Since}}))
		return m.dequeue(tx, who, request, r.Force)
	}
	// The end of an inner run's keeper may not be visible from here.
	for _, w := range m.watches {
		delete(w.inner, id)
	}
	// The last known state may lack the hold.
	return tx.Lost()
}

// postpone keeps an ending on disk until the store can be told.
func (m *Manager) postpone(e lease.Ending) error {
	if _, again := m.postponed[e.Hold.ID]; again {
		return nil
	}
	if err := m.journal.PutRelease(e); err != nil {
		return advice.OnDisk(err)
	}
	m.postponed[e.Hold.ID] = e
	m.box.Log.Info("released, until the store can be told", "hold", e.Hold.ID, "lane", e.Hold.Lane)
	m.box.Wake()
	return nil
}

func (m *Manager) dequeue(tx *state.Tx, who peer.Peer, request lease.Request, force bool) error {
	if err := who.CheckRelease(request, tx.Self, force); err != nil {
		return err
	}
	switch {
	case request.Kind != lease.JobKind:
	case who.Owns(request, tx.Self):
		return protocol.Errorf(protocol.InvalidRequest, "%s is a queued job", request.ID).With("to take it out of the queue:  dibs cancel " + string(request.ID))
	default:
		return protocol.Errorf(protocol.InvalidRequest, "%s is a queued job of lane %s (%s)", request.ID, request.Lane, request.User.Name).With("leave it to that lane")
	}
	m.box.Wake()
	// Without its waiter, an old state cannot show that the request was never granted.
	if request.Box == tx.Self && (tx.Outage == nil || m.waiters[request.ID] != nil) {
		m.refuse(request.ID, protocol.Errorf(protocol.Failed, "%s", who.Actor().Did("took this request out of the queue")))
		return nil
	}
	err := tx.Write(func(c *store.Change) {
		if _, queued := tx.Requests[request.ID]; queued {
			c.Drop(request.ID)
		}
	})
	if _, held := tx.Claims[request.ID]; held && err == nil {
		return protocol.Errorf(protocol.Busy, "%s has just been granted", request.ID).With("to see it:  dibs status")
	}
	if err == nil && !who.Owns(request, tx.Self) {
		tx.Notify(request, who.Actor().Did(fmt.Sprintf("took your request %s out of the queue", request.ID)))
	}
	return err
}
