package coordinator

import (
	"cmp"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/gpu"
	"github.com/dibs-gpu/dibs/coordinator/internal/models"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// inventory is the box's cards as the last probe saw them.
type inventory struct {
	slots   []lease.Slot
	partial bool
	notice  string
	// probed is false while slots only repeats the store. A declared inventory has nothing to probe or ask.
	probed, declared bool
	taken            time.Time
	answer           models.Answer
	// slowest is the longest that a sound probe has taken, and call how long the last one's quickest call took.
	slowest, call time.Duration

	// asked is the last ask from another box that a probe began after, and answered the last that one has landed for.
	asked, answered int64
	// news says that the other boxes may have to be told of a change.
	news bool

	// wanted rings for a probe that somebody waits for, and due for a routine one.
	wanted, due chan struct{}
	// current is closed when the probe in flight has landed, and next when the one after it has.
	current, next chan struct{}
}

func (d *daemon) openInventory() {
	known := d.state.Boxes[d.id].Cards
	prober := gpu.NewProber(d.id, d.name, known, d.config)
	d.cards = inventory{partial: true, declared: d.config.Cards > 0 && d.runtime == nil, wanted: make(chan struct{}, 1), due: make(chan struct{}, 1), next: make(chan struct{})}
	for _, card := range known {
		if card.Vendor != lease.Unprobed {
			d.cards.slots = append(d.cards.slots, lease.Slot{Card: card})
		}
	}
	if d.config.Cards > 0 {
		d.land(prober.Probe(d.life, 0, gpu.Demand), models.Answer{Models: lease.Models{State: lease.NoAnswer, Detail: "it has not been asked yet"}})
	}
	d.workers.Go(func() { d.probeOnDemand(prober) })
}

func (v *inventory) list() []lease.Card {
	cards := make([]lease.Card, len(v.slots))
	for i, slot := range v.slots {
		cards[i] = slot.Card
	}
	return cards
}

// request asks for a probe, unless one is in flight: its landing leads to a new decision anyway.
func (v *inventory) request() {
	if v.current == nil && !v.declared {
		ring(v.wanted)
	}
}

func (d *daemon) land(result gpu.Result, answer models.Answer) {
	v := &d.cards
	for i := range result.Slots {
		slot := &result.Slots[i]
		if j := slices.IndexFunc(v.slots, func(old lease.Slot) bool { return old.Card.Key == slot.Card.Key }); j >= 0 {
			slot.Vacated, slot.Unloading = v.slots[j].Vacated, v.slots[j].Unloading
			// The probe may have been under way at that departure.
			slot.Vacated.Emptied = slot.Vacated.Emptied && !d.strays(*slot, "")
		}
		if d.config.Runtime.Uses(slot.Card.AnswersTo) {
			slot.Models = answer.Models
		}
	}
	v.slots, v.partial, v.notice, v.answer, v.probed, v.taken = result.Slots, result.Partial, result.Notice, answer, true, time.Now().Add(-result.Age)
	if v.call = cmp.Or(result.Call, v.call); !slices.ContainsFunc(v.slots, func(s lease.Slot) bool { return s.Reading.Fault != "" }) && result.Call > slowCall/2 {
		v.slowest = max(v.slowest, result.Took)
	}
	v.news = true
	d.rebindSlots()
}

func (d *daemon) rebindSlots() {
	for i := range d.cards.slots {
		d.cards.slots[i].Card.Box, d.cards.slots[i].Card.BoxName = d.id, d.name
	}
}

// handOffLife is the age up to which a probe serves a hand-off. While anybody waits, a tool of ordinary speed keeps it younger.
const handOffLife = 3 * time.Second

// noteVacancy says whether the probe in hand will do for the next grant of the cards that a holder has left.
func (d *daemon) noteVacancy(e lease.Ending) {
	// Only a keeper has seen the whole tree. What ran beside it, or in the reservation around it, has not left with it.
	emptied := e.Judgement.Verdict == lease.Dead && e.Hold.Kind.Kept() && !e.Hold.DespiteBusy && e.Hold.Parent == ""
	for i, slot := range d.cards.slots {
		if e.Hold.Covers(slot.Card) {
			// An earlier sharer may have left work behind, which no probe has told from its hold's yet.
			unexamined := !slot.Vacated.Emptied && slot.Reading.Began.Before(slot.Vacated.At)
			recent := time.Since(slot.Reading.Taken) <= handOffLife
			d.cards.slots[i].Vacated = lease.Vacancy{At: time.Now(), Emptied: emptied && !unexamined && recent && !d.strays(slot, e.Hold.ID)}
		}
	}
}

// strays reports whether a process that the probe put down to a hold still lives, though that hold is leaving the card or never had it.
// One outside the tree can have the hold's variable, and a job can ignore the cards that it was given.
func (d *daemon) strays(slot lease.Slot, leaving lease.HoldID) bool {
	return slices.ContainsFunc(slot.Reading.Uses, func(use lease.Use) bool {
		if use.Hold == "" || use.Neighbour || use.Hold != leaving && d.state.Claims[use.Hold].Covers(slot.Card) {
			return false
		}
		_, judgement := holder.Find(use.PID)
		return judgement.Verdict != lease.Dead
	})
}

func (v *inventory) catalog() catalog {
	return catalog{owner: "this box", cards: v.list(), partial: v.partial}
}

// probeIfDue keeps a probe in hand for the next hand-off. An idle box is not probed.
func (d *daemon) probeIfDue() {
	const withWaiters, withHolders = time.Second, 5 * time.Second
	age := time.Since(d.cards.taken)
	if d.unloading() {
		d.cards.request()
	} else if d.cards.current == nil && !d.cards.declared && (len(d.state.Queue(d.id)) > 0 && age > withWaiters || len(d.occupants) > 0 && age > withHolders) {
		ring(d.cards.due)
	}
}

func (d *daemon) probeOnDemand(prober *gpu.Prober) {
	var owners map[lease.PID]lease.HoldID
	for {
		occasion := gpu.Demand
		select {
		case <-d.cards.wanted:
		case <-d.cards.due:
			occasion = gpu.Routine
		case <-d.life.Done():
			return
		}
		var suspects []lease.Hold
		landed := make(chan struct{})
		_ = d.inTurn(d.life, func() error {
			landed, d.cards.next = d.cards.next, landed
			d.cards.current, suspects = landed, d.suspects()
			d.cards.asked = d.state.Asked(d.id)
			// This probe answers every ring so far.
			if drain(d.cards.due); drain(d.cards.wanted) || d.cards.asked > d.cards.answered {
				occasion = gpu.Demand
			} else if occasion == gpu.Routine && len(d.state.Queue(d.id)) > 0 {
				occasion = gpu.RoutineWithWaiters
			}
			return nil
		})
		answer := d.runtime.Ask(d.life)
		result := prober.Probe(d.life, answer.Memory, occasion)
		answer = d.runtime.Confirm(d.life, answer)
		_ = d.inTurn(d.life, func() error {
			suspects = append(suspects, d.suspects()...)
			return nil
		})
		owners = attribute(result.Slots, suspects, owners)
		d.update(func() {
			d.land(result, answer)
			d.reviewUnload()
			d.cards.current, d.cards.answered = nil, d.cards.asked
		})
		_ = d.inTurn(d.life, func() error { d.observe(); return nil })
		close(landed)
	}
}

func drain(bell chan struct{}) (rang bool) {
	select {
	case <-bell:
		return true
	default:
		return false
	}
}

// suspects are the holds, and the adopting requests, to which a process on a card could belong.
func (d *daemon) suspects() []lease.Hold {
	holds := slices.DeleteFunc(d.ownHolds(), lease.Hold.Remote)
	for _, request := range d.state.Queue(d.id) {
		if request.Adopts() && !request.Remote() {
			holds = append(holds, lease.Hold{Request: *request})
		}
	}
	return holds
}

// attribute says whose each process on a card is. One that has just exited keeps its owner for this one probe.
func attribute(slots []lease.Slot, suspects []lease.Hold, before map[lease.PID]lease.HoldID) map[lease.PID]lease.HoldID {
	owners := map[lease.PID]lease.HoldID{}
	for _, slot := range slots {
		for i := range slot.Reading.Uses {
			use := &slot.Reading.Uses[i]
			use.Hold = before[use.PID]
			if facts, err := holder.Describe(use.PID); err == nil {
				use.User, use.Since, use.Hold = facts.User, facts.Since, ownerOf(use.PID, suspects)
				owners[use.PID] = use.Hold
			}
		}
	}
	return owners
}

func ownerOf(pid lease.PID, suspects []lease.Hold) lease.HoldID {
	if h, ok := enclosing(holder.Lineage(pid), suspects); ok {
		return h.ID
	}
	for _, h := range suspects {
		if h.Kind.Kept() && holder.Marked(pid, h.ID) {
			return h.ID
		}
	}
	// What is started by hand under a reserved share would otherwise be counted twice.
	for _, h := range suspects {
		if h.Timed() && h.Portion > 0 && holder.Marked(pid, h.ID) {
			return h.ID
		}
	}
	return ""
}

// enclosing returns the innermost hold whose tree a process with this lineage is in.
func enclosing(lineage []lease.Process, holds []lease.Hold) (lease.Hold, bool) {
	for _, p := range lineage {
		heads := func(h lease.Hold) bool { return h.Holder == p && !misnamed(h) || slices.Contains(h.Descendants, p) }
		if i := slices.IndexFunc(holds, heads); i >= 0 {
			return holds[i], true
		}
	}
	return lease.Hold{}, false
}

// misnamed is true of a run whose holder is another user's process. A coordinator that could not see that, or did not look, may have granted it.
func misnamed(h lease.Hold) bool {
	if h.Kind != lease.Run {
		return false
	}
	owner, err := holder.Owner(h.Holder.PID)
	return err == nil && owner != h.User.ID
}
