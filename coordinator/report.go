package coordinator

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// reportPatience is how long a report waits for its probe. A hung tool must not hang status too.
const reportPatience = 1500 * time.Millisecond

// look runs read on a fresh probe and a settled plan.
func (d *daemon) look(ctx context.Context, read func() error) error {
	if err := d.refresh(ctx, reportPatience); err != nil {
		return err
	}
	return d.inTurn(ctx, func() error {
		d.reviewQueue()
		d.settle()
		return read()
	})
}

func (d *daemon) status(ctx context.Context, _ peer.Peer, _ *protocol.Envelope) (*protocol.Status, error) {
	status := &protocol.Status{Cards: []protocol.Card{}, Queue: []protocol.Queued{}}
	return status, d.look(ctx, func() error {
		status.Boxes = []protocol.Box{{Name: d.name, State: protocol.BoxUp, PID: lease.PID(os.Getpid()), Notice: d.notice()}}
		status.Legacy = d.describeLocks()
		for _, card := range d.plan.Cards() {
			status.Cards = append(status.Cards, cardOf(card))
		}
		for _, wait := range d.plan.Waits {
			r := wait.Request
			status.Queue = append(status.Queue, protocol.Queued{
				ID: r.ID, Kind: r.Kind, Lane: r.Lane, User: r.User.Name, Note: r.Note, GPUs: r.Needs(),
				Priority: r.Priority, Since: r.Since.UTC(), Reason: d.explain(wait).Reason,
			})
		}
		return nil
	})
}

func (d *daemon) notice() string {
	switch {
	case d.trouble != nil:
		return d.trouble.Error()
	case !d.cards.probed:
		return "the first probe of the cards has not answered yet"
	default:
		return d.cards.notice
	}
}

var bestFirst = []protocol.Answer{protocol.Yours, protocol.Free, protocol.CannotDecide, protocol.Taken}

func (d *daemon) check(ctx context.Context, who peer.Peer, c *protocol.Check) (*protocol.Checked, error) {
	checked := &protocol.Checked{Answer: protocol.CannotDecide, Cards: []protocol.Card{}}
	lineage := holder.Lineage(who.PID)
	mine := func(h lease.Held) bool {
		_, inside := enclosing(lineage, []lease.Hold{h.Hold})
		if h.Kind == lease.Legacy {
			return false // a line's lane is only its writer's word
		}
		return inside && h.Kind == lease.Run || h.User.ID == who.User.ID && h.Lane == laneOf(who, c.Lane)
	}
	return checked, d.look(ctx, func() error {
		cards := d.plan.Cards()
		if c.Card != "" {
			wanted, err := d.cards.find(c.Card)
			if err != nil {
				return err
			}
			cards = slices.DeleteFunc(cards, func(card lease.CardStatus) bool { return card.Card.Key != wanted.Key })
		}
		for _, answer := range bestFirst {
			for _, card := range cards {
				if answerFor(card, mine) == answer {
					checked.Answer, checked.Cards = answer, append(checked.Cards, cardOf(card))
				}
			}
			if len(checked.Cards) > 0 {
				break
			}
		}
		return nil
	})
}

func answerFor(card lease.CardStatus, mine func(lease.Held) bool) protocol.Answer {
	switch {
	case card.State == lease.CardUndecidable, card.State == lease.CardFault:
		return protocol.CannotDecide
	case card.State == lease.CardFree && !card.Kept:
		return protocol.Free
	case card.State == lease.CardHeld && allMine(card.Holders, mine):
		return protocol.Yours
	default:
		return protocol.Taken
	}
}

// allMine counts a hold as mine too if one of mine was granted within it.
func allMine(holders []lease.Held, mine func(lease.Held) bool) bool {
	return !slices.ContainsFunc(holders, func(h lease.Held) bool {
		return !mine(h) && !slices.ContainsFunc(holders, func(inner lease.Held) bool { return inner.Parent == h.ID && mine(inner) })
	})
}

func (d *daemon) history(ctx context.Context, _ peer.Peer, q *protocol.HistoryQuery) (*protocol.History, error) {
	if q.Limit < 0 || q.Limit > protocol.LongestHistory {
		return nil, protocol.Errorf(protocol.InvalidRequest, "the limit must be from 1 to %d", protocol.LongestHistory)
	}
	if err := d.inTurn(ctx, func() error { d.settle(); return nil }); err != nil {
		return nil, err
	}
	lane := strings.TrimSpace(q.Lane)
	endings, err := d.store.History(ctx, q.Since, cmp.Or(q.Limit, protocol.LongestHistory), func(e lease.Ending) bool { return lane == "" || e.Hold.Lane == lane })
	history := &protocol.History{Holds: make([]protocol.Ended, 0, len(endings))}
	for _, e := range slices.Backward(endings) {
		ended := protocol.Ended{
			Holder: holderOf(lease.Held{Hold: e.Hold, Judgement: e.Judgement}),
			Until:  e.At.UTC(), How: e.How, ExitCode: e.ExitCode, ForcedBy: protocol.OrNull(e.By.Name), ForceReason: protocol.OrNull(e.Reason),
		}
		ended.Overdue = e.How != lease.Expired && e.Hold.Overdue(e.At)
		history.Holds = append(history.Holds, ended)
	}
	return history, err
}

func cardOf(c lease.CardStatus) protocol.Card {
	card := protocol.Card{
		ID: c.Card.ID(), Box: c.Card.BoxName, UUID: protocol.OrNull(c.Card.UUID), Name: protocol.OrNull(c.Card.Name), Probed: c.Card.Vendor != lease.Unprobed,
		MemoryTotalMiB: c.Reading.Total, MemoryUsedMiB: c.Reading.Used, State: c.State, Reason: c.Reason,
		Holders: []protocol.Holder{}, Idle: c.Idle, Warnings: c.Warnings, Remedies: c.Remedies,
	}
	for _, h := range c.Holders {
		card.Holders = append(card.Holders, holderOf(h))
	}
	return card
}

func holderOf(h lease.Held) protocol.Holder {
	report := protocol.Holder{
		Hold: h.ID, Kind: h.Kind, Lane: h.Lane, User: h.User.Name, Note: h.Note, Program: h.Program, Cards: lease.IDs(h.Cards),
		Since: h.Granted.UTC(), PID: protocol.OrNull(h.Holder.PID), Verdict: h.Judgement.Verdict, Reason: h.Judgement.Reason,
		Deadline: protocol.OrNull(h.Deadline.UTC()), Overdue: h.Overdue(time.Now()), Conflict: h.Conflict, DespiteBusy: h.DespiteBusy, Stale: h.Stale,
	}
	if h.Kind == lease.Legacy {
		report.Lock, report.Program = h.Program, ""
	}
	return report
}
