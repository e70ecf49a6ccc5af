package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// look runs read on a fresh probe of this box and a settled plan.
func (d *daemon) look(ctx context.Context, read func() error) error {
	return d.survey(ctx, forReport, func(lease.BoxID) bool { return false }, func(map[lease.BoxID]int64) error { return read() })
}

// survey is look for the whole lab: it has the other boxes in among probe their cards too, at the same time.
func (d *daemon) survey(ctx context.Context, p patience, among func(lease.BoxID) bool, read func(asked map[lease.BoxID]int64) error) error {
	var asked map[lease.BoxID]int64
	var asking sync.WaitGroup
	asking.Go(func() { asked, _ = d.askAbroad(ctx, p, among) })
	err := d.refresh(ctx, p)
	refreshed := time.Now()
	asking.Wait()
	// The wait for a slow box has outdated this one's probe.
	if err == nil && time.Since(refreshed) > lease.ProbeLife/2 {
		err = d.refresh(ctx, forReport)
	}
	if err != nil {
		return err
	}
	return d.inTurn(ctx, func() error {
		d.reviewQueue()
		d.settle()
		return read(asked)
	})
}

func (d *daemon) status(ctx context.Context, _ peer.Peer, _ *protocol.Envelope) (status *protocol.Status, err error) {
	// Without a quorum the report says so. One that was lost only during the survey may be back at once.
	for range 2 {
		lost := d.catchUp(ctx)
		if status, err = d.gather(ctx); err != nil || status.Stale == nil || lost != nil {
			break
		}
	}
	return status, err
}

func (d *daemon) gather(ctx context.Context) (status *protocol.Status, err error) {
	err = d.survey(ctx, forReport, func(lease.BoxID) bool { return true }, func(asked map[lease.BoxID]int64) error {
		status = d.describeLab(d.plan, asked, 0)
		return nil
	})
	return status, err
}

// describeLab takes this box's plan, and the asks that the others' sights must answer. It lists so many requests under each box, or all.
func (d *daemon) describeLab(plan lease.Plan, asked map[lease.BoxID]int64, listed int) *protocol.Status {
	status := &protocol.Status{Cards: []protocol.Card{}, Queue: []protocol.Queued{}, Legacy: d.describeLocks(), Stale: d.staleness()}
	add := func(id lease.BoxID, about protocol.Box, plan lease.Plan) {
		about.State, about.Draining = d.stateOf(id), becauseOf(d.draining(id))
		for _, card := range plan.Cards() {
			status.Cards = append(status.Cards, cardOf(card))
		}
		for i := range plan.Waits {
			if r := &plan.Waits[i].Request; len(r.Among) > 1 && d.shownUnder(r) != id {
				continue
			}
			if about.Queued++; listed == 0 || about.Queued <= listed {
				status.Queue = append(status.Queue, d.describeWait(&plan, &plan.Waits[i], about.Name))
			}
		}
		status.Boxes = append(status.Boxes, about)
	}
	add(d.id, protocol.Box{Name: d.name, PID: new(lease.PID(os.Getpid())), Notice: d.notice(), Release: d.options.Release, Protocol: protocol.Version}, plan)
	for _, box := range d.others() {
		about := protocol.Box{Name: box.Name}
		if up := d.state.Up[box.ID]; d.stateOf(box.ID) != protocol.BoxSilent {
			about.PID, about.Release, about.Protocol, about.Notice = &up.PID, up.Release, up.Protocol, cmp.Or(d.silence(box.ID, box.Name), d.state.Sights[box.ID].Notice)
		}
		add(box.ID, about, d.planOf(box, asked[box.ID]))
	}
	return status
}

func (d *daemon) stateOf(box lease.BoxID) protocol.BoxState {
	switch {
	case d.outage == nil && d.incompatible(box):
		return protocol.BoxIncompatible
	case box != d.id && d.silence(box, "") != "":
		return protocol.BoxSilent
	case d.drainOf(box).Stopped():
		return protocol.BoxDraining
	default:
		return protocol.BoxUp
	}
}

// shownUnder picks one of the boxes whose queues a request is in: the first that could grant it.
func (d *daemon) shownUnder(r *lease.Request) lease.BoxID {
	if len(r.Among) < 2 {
		return r.Queues()[0]
	}
	return r.Among[max(0, slices.IndexFunc(r.Among, func(box lease.BoxID) bool { return d.stateOf(box) == protocol.BoxUp }))]
}

func (d *daemon) describeWait(plan *lease.Plan, wait *lease.Wait, box string) protocol.Queued {
	r := &wait.Request
	q := protocol.Queued{
		ID: r.ID, Kind: r.Kind, Lane: r.Lane, User: r.User.Name, Note: r.Note, Box: box, From: r.From, Anywhere: len(r.Among) > 1, GPUs: r.Needs(),
		Priority: r.Priority, Since: r.Since.UTC(), MemoryMiB: protocol.OrNull(r.Memory), Reason: "nothing is granted while the store cannot be reached",
	}
	if d.outage == nil {
		q.Reason, q.EstimatedStart = d.explain(plan, wait).Reason, protocol.OrNull(plan.Start(*wait))
	}
	return q
}

func (d *daemon) staleness() *protocol.Stale {
	if d.outage == nil {
		return nil
	}
	cause := protocol.AsError(d.outage.err, protocol.Unavailable)
	stale := &protocol.Stale{Reason: cause.Message, Remedies: cause.Remedies}
	if heard := *d.heard.Load(); !heard.IsZero() {
		stale.Since, stale.AgeSeconds = new(heard.UTC()), new(int64(max(0, time.Since(heard)).Round(time.Second)/time.Second))
	}
	return stale
}

func (d *daemon) notice() string {
	switch {
	case d.trouble != nil:
		return d.trouble.Error()
	case !d.cards.probed:
		return "the first probe of the cards has not answered yet"
	case d.link.Problem() != nil:
		return d.link.Problem().Error()
	case d.stall.lasts():
		return d.stall.reason
	default:
		return cmp.Or(d.strayNotice(), d.strandedNotice(), d.cards.notice)
	}
}

// strayNotice is for a coordinator that another user started while the lab's one was not running.
func (d *daemon) strayNotice() string {
	if d.member.User == "" || d.link.Shared() {
		return ""
	}
	name := peer.Known(d.member.User).Name
	mend := fmt.Sprintf("to mend that, run dibs stop, and then as %s: dibs serve --detach", name)
	if d.member.Awaited {
		return fmt.Sprintf("only the coordinator of %s knows what other boxes of the lab hold here, and it has not run since the box booted; %s (or, if the box is in no lab any more, remove %s)", name, mend, d.member.Mark)
	}
	return "this coordinator serves the box alone, and its lab sees it as silent; " + mend
}

func (d *daemon) history(ctx context.Context, _ peer.Peer, q *protocol.HistoryQuery) (*protocol.History, error) {
	if q.Limit < 0 || q.Limit > protocol.LongestHistory {
		return nil, protocol.Errorf(protocol.InvalidRequest, "the limit must be from 1 to %d", protocol.LongestHistory)
	}
	var s *store.Store
	if err := d.inTurn(ctx, func() error { d.settle(); s = d.store; return nil }); err != nil {
		return nil, err
	}
	lane := strings.TrimSpace(q.Lane)
	endings, err := s.History(ctx, q.Since, cmp.Or(q.Limit, protocol.LongestHistory), func(e lease.Ending) bool { return lane == "" || e.Hold.Lane == lane })
	if err != nil {
		return nil, err
	}
	history := &protocol.History{Holds: make([]protocol.Ended, 0, len(endings))}
	for _, e := range slices.Backward(endings) {
		ended := protocol.Ended{
			Holder: holderOf(lease.Held{Hold: e.Hold, Judgement: e.Judgement}),
			Until:  e.At.UTC(), How: e.How, ExitCode: e.ExitCode, ForcedBy: protocol.OrNull(e.By.Name), ForceReason: protocol.OrNull(e.Reason),
		}
		ended.Overdue = e.How != lease.Expired && e.Hold.Overdue(e.At)
		ended.MemoryUsedMiB = protocol.OrNull(e.Hold.Activity.Peak)
		ended.OverMemory = lease.Occupant{Held: lease.Held{Hold: e.Hold}, Using: ended.MemoryUsedMiB}.Excessive()
		history.Holds = append(history.Holds, ended)
	}
	return history, nil
}

func cardOf(c lease.CardStatus) protocol.Card {
	card := protocol.Card{
		ID: c.Card.ID(), Box: c.Card.BoxName, UUID: protocol.OrNull(c.Card.UUID), Name: protocol.OrNull(c.Card.Name), Probed: c.Card.Vendor != lease.Unprobed,
		MemoryTotalMiB: c.Reading.Total, MemoryUsedMiB: c.Reading.Used, MemoryRoomMiB: c.Room, State: c.State, Reason: c.Reason,
		Holders: []protocol.Holder{}, Kept: c.Kept, Idle: c.Idle, Warnings: c.Warnings, Remedies: c.Remedies,
	}
	for _, o := range c.Holders {
		h := holderOf(o.Held)
		h.MemoryUsedMiB, h.OverMemory = o.Using, o.Excessive()
		card.Holders = append(card.Holders, h)
	}
	return card
}

func holderOf(h lease.Held) protocol.Holder {
	report := protocol.Holder{
		Hold: h.ID, Kind: h.Kind, Lane: h.Lane, User: h.User.Name, Note: h.Note, Program: h.Program, From: h.From, Cards: lease.IDs(h.Cards), Inside: h.Parent,
		Since: h.Granted.UTC(), PID: protocol.OrNull(h.Holder.PID), Verdict: h.Judgement.Verdict, Reason: h.Judgement.Reason,
		Deadline: protocol.OrNull(h.Deadline.UTC()), Overdue: h.Overdue(time.Now()), Conflict: h.Conflict, DespiteBusy: h.DespiteBusy, Stale: h.Stale, Checks: h.Checks,
	}
	if report.MemoryMiB = protocol.OrNull(h.Portion); h.Timeout > 0 {
		report.TimeLimit = new(h.Granted.Add(h.Timeout).UTC())
	}
	if h.Kind == lease.Legacy {
		report.Lock, report.Program = h.Program, ""
	}
	return report
}
