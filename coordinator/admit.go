package coordinator

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func laneOf(who peer.Peer, lane string) string { return cmp.Or(strings.TrimSpace(lane), who.User.Name) }

// draft turns what a client says into a request, as far as that needs no state.
func draft(who peer.Peer, a *protocol.Acquire) (lease.Request, error) {
	if err := cmp.Or(a.Validate(), checkPriority(who, a.Want)); err != nil {
		return lease.Request{}, err
	}
	r := lease.Request{
		ID: a.ID, Kind: a.Kind, User: who.User, Lane: laneOf(who, a.Lane), Note: a.Note, Program: a.Program,
		Count: a.Count, DespiteBusy: a.DespiteBusy, Within: a.Within, For: a.For, Priority: a.Priority,
		Memory: a.Memory, Timeout: a.Timeout, Grace: a.Grace,
	}
	r.Waiter, _ = holder.Identify(who.PID)
	switch {
	case a.Tethered:
		r.Tether = r.Waiter
	case a.Self:
		r.Holder = r.Waiter
	case a.Holder.PID > 0:
		r.Holder = holder.Localize(a.Holder, who.PID)
	}
	if r.Kind == lease.Run {
		return r, checkKeeper(who, r.Holder)
	}
	if r.For == 0 {
		if err := checkAdoption(who, r.Holder); err != nil {
			return r, err
		}
		holder.MarkAdopted(r.Holder)
	}
	return r, nil
}

func checkPriority(who peer.Peer, want protocol.Want) error {
	if want.Priority > 0 && !who.Admin {
		return protocol.Errorf(protocol.NotAllowed, "only root and the coordinator's user may raise a priority above 0").With("leave out --priority, or give a negative one")
	}
	return nil
}

// checkKeeper refuses a run that names another user's process, whoever asks. That user's own runs would be nested in it, and all share its cards.
func checkKeeper(who peer.Peer, keeper lease.Process) error {
	// The pid of one in another namespace is some other process's here.
	if local, _ := holder.Find(keeper.PID); local.Namespace != keeper.Namespace {
		return nil
	}
	// The socket gives the caller's effective user, and a process is listed under its real one.
	caller, _ := holder.Owner(who.PID)
	if owner, err := holder.Owner(keeper.PID); err == nil && owner != who.User.ID && owner != caller {
		return protocol.Errorf(protocol.NotAllowed, "pid %d belongs to %s, and a run's holder must be a process of your own", keeper.PID, peer.Named(owner).Name).
			With("to run a command:  dibs run -- ...")
	}
	return nil
}

// checkAdoption refuses a process whose end could never be proved: it has no lifeline.
func checkAdoption(who peer.Peer, p lease.Process) error {
	switch judgement := holder.Judge(p); judgement.Verdict {
	case lease.Dead:
		return protocol.Errorf(protocol.InvalidRequest, "cannot reserve for that process: %s", judgement.Reason)
	case lease.Undecidable:
		return protocol.Errorf(protocol.Impossible, "cannot reserve for a process that the coordinator cannot watch: %s", judgement.Reason).
			With("reserve for a time instead:  dibs reserve --for 2h")
	case lease.Alive:
	}
	if owner, err := holder.Owner(p.PID); err == nil && owner != who.User.ID && !who.Admin {
		return protocol.Errorf(protocol.NotAllowed, "pid %d belongs to %s, and only they or root may reserve for it", p.PID, peer.Named(owner).Name)
	}
	return nil
}

// place stamps a new request's arrival and resolves its cards. It looks at the box and the lab again before it calls a card unknown.
func (d *daemon) place(ctx context.Context, r *lease.Request, want protocol.Want) error {
	var settled, renumberable bool
	err := d.inTurn(ctx, func() error {
		// Boxes' clocks differ, so no request goes before one that this box has already seen.
		d.lastOrder = max(d.lastOrder+1, d.state.LastOrder+1, time.Now().UnixNano())
		r.Box, r.Since, r.Order = d.id, time.Now().UTC(), d.lastOrder
		// A grant writes a key for each card, and etcd's default is 128 to a transaction.
		const mostInExternalStore = 100
		if max(r.Count, len(want.Cards)) > mostInExternalStore && d.link.Kind() == protocol.ExternalStore {
			return protocol.Errorf(protocol.InvalidRequest, "on an external etcd a request can have at most %d cards", mostInExternalStore).With("ask for fewer at a time")
		}
		settled = d.live(r.ID) || d.resolve(r, want) == nil && (d.cards.probed || r.Remote())
		// An idle box is not probed, and an index may have become another card's meanwhile.
		renumberable = len(want.Cards) > 0 && !d.live(r.ID) && (r.Remote() || !d.cards.declared && time.Since(d.cards.taken) > lease.ProbeLife)
		return nil
	})
	again := func() error { return d.inTurn(ctx, func() error { return d.resolve(r, want) }) }
	if err == nil && !settled {
		// What is known without a quorum is enough to wait on.
		_ = d.catchUp(ctx)
	}
	if err == nil && (!settled || renumberable && !r.Remote()) {
		limit := 4 * d.config.ProbeTimeout
		if r.Kind == lease.JobKind {
			limit = min(limit, longestSurvey)
		}
		err = cmp.Or(d.refresh(ctx, patience{usual: limit, first: limit, home: limit}), again())
	}
	// One who will not wait long must not be refused on old news of the other box's cards.
	if err == nil && r.Remote() && (want.Wait != nil || renumberable) {
		if _, err = d.askAbroad(ctx, forVerdict, func(box lease.BoxID) bool { return box == r.Target }); err == nil && renumberable {
			err = again()
		}
	}
	return err
}

func (d *daemon) resolve(r *lease.Request, want protocol.Want) error {
	box, err := d.findBox(want.Box, want.Cards)
	if err != nil {
		return err
	}
	if d.incompatible(box.ID) {
		return protocol.Errorf(protocol.ProtocolMismatch, "%s", d.silence(box.ID, box.Name)).With("install the same version of dibs on both boxes, then:  dibs stop")
	}
	if r.Target, r.From = "", ""; box.ID != d.id {
		r.Target, r.From = box.ID, d.name
	}
	catalog := d.catalogOf(box)
	cards, err := catalog.findAll(want.Cards)
	if err != nil {
		return err
	}
	r.Named = nil
	for _, card := range cards {
		r.Named = append(r.Named, card.Key)
	}
	slots := d.cards.slots
	if r.Remote() {
		slots = d.slotsOf(box, false, time.Time{})
	}
	if reason := lease.CannotMeet(*r, slots, d.policyAt(box.ID)); reason != "" && !catalog.partial {
		return impossible(reason)
	}
	return nil
}

func impossible(reason string) error {
	return protocol.Errorf(protocol.Impossible, "%s", reason).With("ask for less; to see the cards:  dibs status", "if you have changed DIBS_CARDS or the config, restart the coordinator:  dibs stop")
}
