package report

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/internal/cards"
	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Status describes the whole lab.
func (r *Reporter) Status(ctx context.Context, _ peer.Peer, _ *protocol.Envelope) (status *protocol.Status, err error) {
	// Without a quorum the report says so. One that was lost only during the survey may be back at once.
	for range 2 {
		lost := r.box.CatchUp(ctx)
		err = r.Survey(ctx, cards.ForReport, everyBox, func(v *state.View, asks cards.Asks) error {
			status = r.describeLab(v, v.Plan, asks, 0)
			return nil
		})
		if err != nil || status.Stale == nil || lost != nil {
			break
		}
	}
	return status, err
}

// describeLab takes this box's plan. It lists so many requests under each box, or all.
func (r *Reporter) describeLab(v *state.View, plan lease.Plan, asks cards.Asks, listed int) *protocol.Status {
	status := &protocol.Status{Cards: []protocol.Card{}, Queue: []protocol.Queued{}, Legacy: r.engine.Locks.Describe(v), Stale: v.Staleness()}
	add := func(id lease.BoxID, about protocol.Box, plan lease.Plan) {
		about.State, about.Draining = v.StateOf(id), becauseOf(v.Draining(id))
		for _, card := range plan.Cards() {
			status.Cards = append(status.Cards, describe.Card(card))
		}
		for i := range plan.Waits {
			if request := &plan.Waits[i].Request; len(request.Among) > 1 && v.ShownUnder(request) != id {
				continue
			}
			about.Queued++
			if listed == 0 || about.Queued <= listed {
				status.Queue = append(status.Queue, describeWait(v, &plan, &plan.Waits[i], about.Name))
			}
		}
		status.Boxes = append(status.Boxes, about)
	}
	add(v.Self, protocol.Box{Name: v.Name, PID: new(lease.PID(os.Getpid())), Notice: r.engine.Notice(v), Release: r.box.Release, Protocol: protocol.Version}, plan)
	for _, box := range v.Others() {
		about := protocol.Box{Name: box.Name}
		if up := v.Up[box.ID]; v.StateOf(box.ID) != protocol.BoxSilent {
			about.PID, about.Release, about.Protocol = &up.PID, up.Release, up.Protocol
			about.Notice = cmp.Or(v.Silence(box.ID, box.Name), v.Sights[box.ID].Notice)
		}
		add(box.ID, about, r.engine.PlanOf(v, box.ID, asks[box.ID]))
	}
	return status
}

func describeWait(v *state.View, plan *lease.Plan, wait *lease.Wait, box string) protocol.Queued {
	r := &wait.Request
	q := protocol.Queued{
		ID: r.ID, Kind: r.Kind, Lane: r.Lane, User: r.User.Name, Note: r.Note, Box: box, From: r.From, Anywhere: len(r.Among) > 1, GPUs: r.Needs(),
		Priority: r.Priority, Since: r.Since.UTC(), MemoryMiB: protocol.OrNull(r.Memory), Reason: "nothing is granted while the store cannot be reached",
	}
	if v.Outage == nil {
		q.Reason, q.EstimatedStart = v.Explain(plan, wait).Reason, protocol.OrNull(plan.Start(*wait))
	}
	return q
}

func becauseOf(e lease.Explanation) *protocol.Because {
	if e.Reason == "" {
		return nil
	}
	return &protocol.Because{Reason: e.Reason, Remedies: e.Remedies}
}

// Drain says whether a box is draining, and what it still waits for.
func (r *Reporter) Drain(ctx context.Context, _ peer.Peer, q *protocol.BoxQuery) (*protocol.Drain, error) {
	reply := &protocol.Drain{Holds: []protocol.Holder{}}
	return reply, r.box.Observe(ctx, func(v *state.View) error {
		box, err := v.FindBox(q.Box, nil)
		if v.Outage != nil || err != nil {
			return cmp.Or(err, state.ErrDisconnected)
		}
		reply.Box, reply.Draining, reply.Because = box.Name, v.DrainOf(box.ID).Draining, becauseOf(v.Draining(box.ID))
		holds := slices.Clone(v.Sights[box.ID].Legacy)
		if box.ID == v.Self {
			holds = r.engine.Locks.Lines(v)
		}
		for _, h := range v.Claims {
			if h.Granter() == box.ID || h.Box == box.ID {
				holds = append(holds, r.engine.Holds.Held(v, h))
			}
		}
		for _, force := range v.Forced {
			if force.Hold.Kind == lease.JobKind && force.Hold.Box == box.ID {
				holds = append(holds, lease.Held{Hold: force.Hold, Judgement: lease.Alive.Because("it was forced off its cards, and has not finished")})
			}
		}
		slices.SortFunc(holds, func(a, b lease.Held) int { return byGrant(a.Hold, b.Hold) })
		for _, h := range holds {
			reply.Holds = append(reply.Holds, describe.Holder(h))
		}
		return nil
	})
}

func byGrant(a, b lease.Hold) int {
	return cmp.Or(a.Granted.Compare(b.Granted), cmp.Compare(a.ID, b.ID))
}
