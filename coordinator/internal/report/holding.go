package report

import (
	"context"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/internal/host"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// standing is who has some cards of this box, and who wants them.
type standing struct {
	// on are the holds on any of the cards, and beside those on the box's other cards only.
	on, beside []lease.Hold
	waiting    []lease.Request
}

// Holding says whether a process or a hold has any of some cards.
// Only this box grants them, so its last known state will do in an outage.
func (r *Reporter) Holding(ctx context.Context, who peer.Peer, q *protocol.HoldingQuery) (*protocol.Holding, error) {
	if err := (protocol.Want{Cards: q.Cards}).Validate(); err != nil {
		return nil, err
	}
	var s standing
	err := r.box.Read(ctx, func(v *state.View) (err error) {
		s, err = r.standingOf(v, q.Cards)
		return err
	})
	if err != nil {
		return nil, err
	}

	// A read of /proc can hang, so it is made without the lock.
	lineage := r.lineageOf(q.Process, who)
	if h, found := r.holdAmong(s.on, q.Hold, lineage); found {
		return &protocol.Holding{Hold: h.ID}, nil
	}
	holding := &protocol.Holding{}
	for _, request := range s.waiting {
		holding.Waiting = append(holding.Waiting, request.ID)
	}
	other, found := r.holdAmong(s.beside, q.Hold, lineage)
	needsBoth := func(w lease.Request) bool { return (w.All || w.Needs() > 1) && couldUse(w, other.Cards) }
	if found && slices.ContainsFunc(s.waiting, needsBoth) {
		holding.InTheWay = other.ID
	}
	return holding, nil
}

func (r *Reporter) standingOf(v *state.View, names []string) (s standing, err error) {
	if v.Outage == nil && !v.Current() {
		return s, protocol.Errorf(protocol.Unavailable, "the coordinator has not recovered its holds yet").
			With("if that lasts, to see what is wrong:  dibs doctor")
	}
	box, err := v.FindBox("", names)
	if err != nil {
		return s, err
	}
	if box.ID != v.Self {
		return s, protocol.Errorf(protocol.Impossible, "%s is a card of %s, and only that box can tell who has it now", names[0], box.Name).
			With("run the same command there")
	}

	// A hold's own cards are matched, because just after a start no probe has listed the box's.
	asked := func(card lease.Card) bool {
		return len(names) == 0 || card.Key == lease.EveryCard || slices.ContainsFunc(names, card.AnswersTo)
	}
	for _, h := range r.engine.Holders(v) {
		if slices.ContainsFunc(h.Cards, asked) {
			s.on = append(s.on, h.Hold)
		} else if len(h.Cards) > 0 {
			s.beside = append(s.beside, h.Hold)
		}
	}
	if v.Plan == nil {
		return s, nil
	}
	cards := slices.DeleteFunc(r.engine.Cards.List(v), func(card lease.Card) bool { return !asked(card) })
	for _, wait := range v.Plan.Waits {
		ready := wait.Cause == lease.Taken || wait.Cause == lease.Probing || wait.Cause == lease.Preempting
		if ready && couldUse(wait.Request, cards) {
			s.waiting = append(s.waiting, wait.Request)
		}
	}
	return s, nil
}

func couldUse(r lease.Request, cards []lease.Card) bool {
	named := func(card lease.Card) bool { return slices.Contains(r.Named, card.Key) }
	return !r.Cardless && (len(r.Named) == 0 || slices.ContainsFunc(cards, named))
}

// lineageOf is empty for a process that has ended, whose pid may be another's by now.
func (r *Reporter) lineageOf(p lease.Process, who peer.Peer) []lease.Process {
	if p.IsZero() {
		return nil
	}
	p = r.box.Host.Localize(p, who.PID)
	lineage := r.box.Host.Lineage(p.PID)
	if len(lineage) == 0 || lineage[0] != p {
		return nil
	}
	return lineage
}

// holdAmong finds the hold that has an id, or else the one that the process with this lineage works for.
func (r *Reporter) holdAmong(holds []lease.Hold, id lease.HoldID, lineage []lease.Process) (lease.Hold, bool) {
	if i := slices.IndexFunc(holds, func(h lease.Hold) bool { return h.ID == id }); i >= 0 {
		return holds[i], true
	}
	if len(lineage) == 0 {
		return lease.Hold{}, false
	}
	if h, inside := host.Enclosing(r.box.Host, lineage, holds); inside {
		return h, true
	}
	// The mark finds work by hand under a reservation, and what is left of a run whose keeper was killed.
	pid := lineage[0].PID
	owner, _ := r.box.Host.Owner(pid) // one that cannot be read is nobody's
	for _, h := range holds {
		if !h.Remote() && h.User.ID == owner && r.box.Host.Marked(pid, h.ID) {
			return h, true
		}
	}
	return lease.Hold{}, false
}
