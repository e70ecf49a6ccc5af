package coordinator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// headStart is about how long a granted command takes to start.
const headStart = 3 * time.Millisecond

// handOff is an ending that made a grant.
type handOff struct {
	from lease.HoldID
	at   time.Time
}

// withdraw takes back the caller's own request or hold. It is a release that finds nothing to complain of if there is none.
func (d *daemon) withdraw(ctx context.Context, who peer.Peer, w *protocol.Withdraw) (*protocol.Envelope, error) {
	err := d.end(ctx, who, w.ID, &protocol.Release{}, &protocol.Changed{})
	// The caller exits as soon as it hears. On a box with few cores, tearing it down would hold up the start of its successor.
	if last := d.handedOff.Load(); last != nil && last.from == w.ID {
		time.Sleep(time.Until(last.at.Add(headStart)))
	}
	return &protocol.Envelope{}, err
}

func (d *daemon) release(ctx context.Context, who peer.Peer, r *protocol.Release) (*protocol.Changed, error) {
	if err := r.Validate(); err != nil {
		return nil, err
	}
	// An owner's release is right whatever has happened meanwhile. A force is decided on a verdict, which must be current.
	lost := d.catchUp(ctx)
	if lost != nil && r.Force {
		return nil, lost
	}
	var ids []lease.HoldID
	err := d.inTurn(ctx, func() (err error) {
		if ids, err = d.choose(who, r.Hold, r.Lane); lost == nil && len(ids) == 0 && d.outage != nil {
			lost = d.outage.err // since catchUp, so the state may lack the hold
		}
		return err
	})
	if lost != nil && len(ids) == 0 {
		return nil, lost
	}
	changed := &protocol.Changed{Holds: []protocol.Holder{}}
	for i := 0; i < len(ids) && err == nil; i++ {
		err = d.end(ctx, who, ids[i], r, changed)
	}
	// The connection was lost just now, and may be back at once.
	if errors.Is(err, store.ErrUnreachable) && r.Hold != "" {
		err = d.steadily(ctx, func() error { return d.end(ctx, who, ids[0], r, &protocol.Changed{}) })
	} else if changed.Deferred && lost == nil {
		changed.Deferred = d.catchUp(ctx) != nil
	}
	return changed, err
}

// choose finds the hold or request whose id begins with prefix or, with no prefix, the caller's reservations in a lane.
// Those are the ones made from this box or on its cards: the same lane may be at work elsewhere.
func (d *daemon) choose(who peer.Peer, prefix, lane string) ([]lease.HoldID, error) {
	const shortestPrefix = 4
	var ids []lease.HoldID
	if prefix == "" {
		for id, h := range d.state.Claims {
			if h.Kind == lease.Reservation && h.BelongsTo(who.User, d.id) && h.Lane == laneOf(who, lane) && (h.Box == d.id || h.Granter() == d.id) {
				ids = append(ids, id)
			}
		}
		slices.Sort(ids)
		return ids, nil
	}
	const remedy = "to see the holds:  dibs status"
	if prefix = strings.ToLower(strings.TrimSpace(prefix)); len(prefix) < shortestPrefix {
		return nil, protocol.Errorf(protocol.InvalidRequest, "%q names no hold: give at least the first %d digits of its id", prefix, shortestPrefix).With(remedy)
	}
	d.readLocks()
	for box, sight := range d.state.Sights {
		if i := slices.IndexFunc(sight.Legacy, func(h lease.Held) bool { return strings.HasPrefix(string(h.ID), prefix) }); i >= 0 && box != d.id {
			return nil, protocol.Errorf(protocol.InvalidRequest, "%s is a line in a lock file of %s, which only that box can read", sight.Legacy[i].ID, d.state.Boxes[box].Name).
				With("run the same command there")
		}
	}
	ids = slices.AppendSeq(slices.Collect(maps.Keys(d.state.Requests)), maps.Keys(d.state.Claims))
	for _, h := range d.lines() {
		ids = append(ids, h.ID)
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	switch ids = slices.DeleteFunc(ids, func(id lease.HoldID) bool { return !strings.HasPrefix(string(id), prefix) }); len(ids) {
	case 0:
		return nil, protocol.Errorf(protocol.NotFound, "there is no hold %q; it may have ended or, if it was a legacy line, been rewritten", prefix).With(remedy)
	case 1:
		return ids, nil
	default:
		return nil, protocol.Errorf(protocol.InvalidRequest, "%q could be any of %s: give more digits", prefix, ids)
	}
}

// end judges a holder afresh, and ends its hold if the caller may. It adds what it ended to changed.
func (d *daemon) end(ctx context.Context, who peer.Peer, id lease.HoldID, r *protocol.Release, changed *protocol.Changed) error {
	var w *watch
	var held bool
	err := d.inTurn(ctx, func() (err error) {
		for _, l := range d.locks {
			if l.held != nil && l.held.ID == id {
				changed.Holds, err = d.releaseLine(who, l, r)
				return err
			}
		}
		var h lease.Hold
		if h, held = d.state.Claims[id]; held {
			d.track()
			w = d.watches[id]
			return d.authorize(who, h.Request, r.Force)
		}
		if request, queued := d.state.Requests[id]; queued {
			changed.Holds = append(changed.Holds, holderOf(lease.Held{Hold: lease.Hold{Request: request, Granted: request.Since}}))
			return d.dequeue(who, request, r.Force)
		}
		d.leaveOuter(id)
		// The last known state may lack it.
		if d.outage != nil {
			return d.outage.err
		}
		return nil
	})
	if err != nil || !held {
		return err
	}

	var finding holder.Finding
	if w != nil {
		finding = w.examine()
	}
	return d.inTurn(ctx, func() error {
		h, held := d.state.Claims[id]
		if !held {
			return nil
		}
		if w == nil {
			finding.Judgement = d.held(h).Judgement
		}
		ending, err := endingOf(who, h, finding, r)
		if err != nil {
			return err
		}
		defer d.settle()
		changed.Holds = append(changed.Holds, holderOf(lease.Held{Hold: h, Judgement: finding.Judgement}))
		if err = d.conclude(ending); err != nil && d.outage != nil && !r.Force {
			changed.Deferred = true
			return d.postpone(ending)
		}
		return err
	})
}

func (d *daemon) conclude(ending lease.Ending) error {
	if _, err := d.advance(&ending); err == nil {
		return nil
	}
	// The grant that rode along may be what failed.
	return d.write(func(c *store.Change) {
		if _, held := d.state.Claims[ending.Hold.ID]; held {
			c.End(ending)
		}
	})
}

// postpone keeps an ending on disk until the store can be told.
func (d *daemon) postpone(e lease.Ending) error {
	if _, again := d.released[e.Hold.ID]; again {
		return nil
	}
	if err := d.journal.PutRelease(e); err != nil {
		return explainDisk(err)
	}
	d.released[e.Hold.ID] = e
	d.log.Info("released, until the store can be told", "hold", e.Hold.ID, "lane", e.Hold.Lane)
	return nil
}

func (d *daemon) dequeue(who peer.Peer, request lease.Request, force bool) error {
	if err := d.authorize(who, request, force); err != nil {
		return err
	}
	if request.Kind == lease.JobKind {
		return protocol.Errorf(protocol.InvalidRequest, "%s is a queued job", request.ID).With("to take it out of the queue:  dibs cancel " + string(request.ID))
	}
	defer d.settle()
	// Without its waiter, an old state cannot show that the request was never granted.
	if request.Box == d.id && (d.outage == nil || d.waiters[request.ID] != nil) {
		d.refuse(request.ID, protocol.Errorf(protocol.Failed, "%s took this request out of the queue", who.User.Name))
		return nil
	}
	err := d.write(func(c *store.Change) {
		if _, queued := d.state.Requests[request.ID]; queued {
			c.Drop(request.ID)
		}
	})
	if _, held := d.state.Claims[request.ID]; held && err == nil {
		return protocol.Errorf(protocol.Busy, "%s has just been granted", request.ID).With("to see it:  dibs status")
	}
	return err
}

func (d *daemon) authorize(who peer.Peer, r lease.Request, force bool) error {
	if r.BelongsTo(who.User, d.id) || who.Admin && force {
		return nil
	}
	refusal := protocol.Errorf(protocol.NotAllowed, "%s belongs to lane %s (%s), not to you", r.ID, r.Lane, r.User.Name)
	if who.Admin {
		return refusal.With("only if its owner confirms that it is finished:  " + lease.ForceCommand(r.ID))
	}
	return refusal.With(fmt.Sprintf("ask %s to release it; if they confirm that it is finished, an administrator can force it:  %s", r.User.Name, lease.ForceCommand(r.ID)))
}

func endingOf(who peer.Peer, h lease.Hold, finding holder.Finding, r *protocol.Release) (lease.Ending, error) {
	e := lease.Ending{Hold: h, At: time.Now().UTC(), How: lease.Released, Judgement: finding.Judgement}
	switch {
	case r.Force:
		e.How, e.By, e.Reason = lease.Forced, who.User, r.Reason
	case finding.Verdict == lease.Dead:
		e = deathOf(h, finding)
	case h.Kind == lease.Reservation:
	case finding.Verdict == lease.Alive && h.Kind == lease.JobKind:
		return e, protocol.Errorf(protocol.StillRunning, "hold %s is a job that is running", h.ID).With("wait: the card is given back when it ends", "only if you submitted it, and its work may be lost:  dibs cancel "+string(h.ID))
	case finding.Verdict == lease.Alive:
		refusal := protocol.Errorf(protocol.StillRunning, "hold %s is a run whose processes live: %s", h.ID, finding.Reason).With("wait: the card is given back when they end")
		if len(finding.Living) > 0 {
			refusal = refusal.With(fmt.Sprintf("only if you started it, and its work may be lost:  %s", lease.KillCommand(finding.Living[0].PID)))
		}
		return e, refusal.With("only if you have seen that none of them uses the card:  " + lease.ForceCommand(h.ID))
	default:
		return e, protocol.Errorf(protocol.StillRunning, "hold %s is a %s that may still live: %s", h.ID, h.Kind, finding.Reason).
			With("only if its owner confirms that it is finished:  " + lease.ForceCommand(h.ID))
	}
	return e, nil
}
