package lease

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// CardState is the one-word answer to "can I have this card?".
type CardState string

// The states of a card. Only a free one is granted.
const (
	CardFree        CardState = "free"
	CardHeld        CardState = "held"
	CardUndecidable CardState = "undecidable"
	CardBusy        CardState = "busy"
	CardFault       CardState = "fault"
	CardDraining    CardState = "draining"
)

// CardStatus describes a card to a person.
type CardStatus struct {
	Slot
	State CardState
	// Reason completes the sentence "atlas/0 is ...".
	Reason  string
	Holders []Occupant
	// Room is the memory that a sharer could have now. It is nil if the card cannot be shared as it is.
	Room *MiB
	// Kept marks a free card that an earlier waiter will get.
	Kept bool
	// Drain is set if the card itself is taken out, whatever its state.
	Drain Explanation
	// Idle marks a held card on which the probe saw no work.
	Idle bool
	// Overfull says that its sharers together use more memory than they declared, and the probe cannot tell whose it is.
	Overfull bool
	// Remedies are the ways to clear what blocks the card, each with its command.
	Remedies []string
	// Warnings name processes that compute on a card they were not granted.
	Warnings []string
}

// Occupant is a holder as it is seen on one of its cards.
type Occupant struct {
	Held
	// Using is the memory of its processes there, if the probe can tell. Idle says that the probe saw nothing that could be its work.
	Using *MiB
	Idle  bool
}

// Excessive reports whether it uses more memory than it declared.
func (o Occupant) Excessive() bool { return o.Declared() > 0 && orZero(o.Using) > o.Declared() }

// Cards describes every card once the plan is carried out, and also held cards that the box no longer lists.
func (p Plan) Cards() []CardStatus {
	b := p.board
	var cards []CardStatus
	for _, s := range b.spots {
		cards = append(cards, b.describe(s))
	}
	for _, h := range b.holds {
		for _, card := range h.Cards {
			if slices.ContainsFunc(cards, func(c CardStatus) bool { return c.Card.Overlaps(card) }) {
				continue
			}
			holders := slices.DeleteFunc(slices.Clone(b.holds), func(other *Held) bool { return !other.Covers(card) })
			cards = append(cards, b.describe(&spot{Slot: Slot{Card: card}, holders: holders, usage: usage{fault: "the box no longer lists this card"}}))
		}
	}
	return cards
}

func (b *board) describe(s *spot) CardStatus {
	if s.described != nil {
		return *s.described
	}
	c := CardStatus{Slot: s.Slot, Drain: s.drain}
	switch {
	case len(s.holders) > 0:
		b.describeHeld(s, &c)
	case b.silence != "":
		c.State, c.Reason = CardUndecidable, "not known to be free: "+b.silence
		c.Remedies = []string{"to see which boxes answer:  dibs lab members"}
	case s.drain.Reason != "":
		c.State, c.Reason, c.Remedies = CardDraining, "draining: "+s.drain.Reason, s.drain.Remedies
	case b.drain.Reason != "":
		c.State, c.Reason = CardDraining, "draining: "+b.drain.Reason
		c.Remedies = b.drain.Remedies
	case s.usage.fault != "":
		c.State, c.Reason = CardFault, "faulty: "+s.usage.fault
		c.Remedies = b.there(s, "to see what is wrong:  dibs doctor")
	case s.usage.busy():
		c.State, c.Reason = CardBusy, "busy: "+b.describeUsage(s.usage)
		c.Remedies = append(b.there(s, busyRemedies(s, b.now)...), besideRemedy)
	case s.Unloading:
		c.State, c.Reason = CardBusy, "busy until the last holder's models have left its memory: "+s.Models.String()
		c.Remedies = []string{"to run beside them anyway:  dibs run --despite-busy -- ..."}
	case s.usage.stale:
		c.State, c.Reason = CardUndecidable, "not known to be idle: its probe has not answered yet"
	case s.promised != nil:
		c.State, c.Kept = CardFree, true
		c.Reason, c.Remedies = s.describePromise()
	case s.Card.Vendor == Unprobed:
		c.State, c.Reason = CardFree, "free of holds; it is unprobed, so use outside dibs is not seen"
	default:
		c.State, c.Reason = CardFree, "free"
	}
	if len(s.bookings) > 0 && c.State == CardFree {
		c.Reason += ", and " + s.bookings[0].String()
	}
	if s.division().divisible && s.usage.fault == "" && !s.closed && !s.Unloading && !s.Reading.stale(b.now) {
		if c.Room = new(s.room(&Request{})); s.barred {
			*c.Room = 0
		}
	}
	c.Warnings, c.Overfull = append(b.warnings(s), s.excesses(c.Holders)...), s.overfull()
	s.described = &c
	return c
}

func (b *board) describeHeld(s *spot, c *CardStatus) {
	c.State = CardUndecidable
	seen := s.Card.Vendor != Unprobed && !s.Reading.Taken.IsZero() && s.usage.fault == "" && !s.usage.stale && !s.Models.mayBeLoaded()
	c.Idle = seen
	var reasons []string
	for _, h := range s.holders {
		o := Occupant{Held: *h, Using: s.usedBy(s.family(h)...), Idle: seen && !s.mayWork(h)}
		c.Holders, c.Idle = append(c.Holders, o), c.Idle && o.Idle
		reason := b.describeHold(h)
		switch {
		case h.Kind == Legacy && h.Judgement.Verdict == Undecidable:
			c.Remedies = append(c.Remedies, b.there(s, "only if its owner confirms that it is finished:  "+ForceCommand(h.ID))...)
		case h.Judgement.Verdict == Undecidable:
			c.Remedies = append(c.Remedies, "only if its owner confirms that it is finished:  "+ForceCommand(h.ID))
		case h.Kind == Reservation:
			c.Remedies = append(c.Remedies, fmt.Sprintf("wait, or ask %s when lane %s will have finished with it", h.User.Name, h.Lane))
		}
		if h.Judgement.Verdict != Undecidable {
			c.State = CardHeld
		}
		if h.Overdue(b.now) && s.usage.busy() {
			reason += ": " + b.describeUsage(s.usage)
		} else if h.Overdue(b.now) && s.Models.mayBeLoaded() {
			reason += ": " + s.Models.String()
		}
		reasons = append(reasons, reason)
	}
	if more := len(reasons) - mostBlockersNamed; more > 0 {
		reasons = append(reasons[:mostBlockersNamed], fmt.Sprintf("by %d more", more))
	}
	if s.barred && s.division().divisible {
		reason, remedies := s.describePromise()
		reasons, c.Remedies = append(reasons, reason), append(c.Remedies, remedies...)
	}
	if drain := cmp.Or(s.drain.Reason, b.drain.Reason); drain != "" {
		reasons = append(reasons, "draining: "+drain)
	}
	c.Reason = strings.Join(reasons, ", and ")
}

func (b *board) warnings(s *spot) []string {
	var warnings []string
	if len(s.holders) > 0 && s.usage.fault != "" {
		warnings = append(warnings, "faulty: "+s.usage.fault)
	}
	for _, h := range s.holders {
		if h.BesideWork && slices.ContainsFunc(s.holders, func(outer *Held) bool { return outer.Timed() && s.workedByHand(outer) }) {
			warnings = append(warnings, fmt.Sprintf("%s %s runs beside work by hand, because no other card that it may use was free", h.Kind, h.ID))
		}
	}
	for _, use := range s.usage.uses {
		// What a legacy lane or a timed reservation's owner starts by hand is in no tree, and neither is a server that another box calls.
		byHand := len(s.holders) == 0 || slices.ContainsFunc(s.holders, func(h *Held) bool {
			return h.Kind == Legacy || h.Remote() || h.Timed() && h.User.Name == use.User
		})
		h := b.hold(use.Hold)
		// Sharers are granted beside what is there already.
		if h != nil && !h.Covers(s.Card) || use.Hold == "" && use.User != "" && !byHand && !s.division().divisible {
			warnings = append(warnings, b.describeUse(use))
		}
	}
	return warnings
}

// excesses flags the holders that use more than they declared or, where memory cannot be put down to each, all of them together.
func (s *spot) excesses(holders []Occupant) (warnings []string) {
	for _, o := range holders {
		if o.Excessive() {
			warnings = append(warnings, fmt.Sprintf("%s uses %s, and declared %s", owner(o.Request), *o.Using, o.Declared()))
		}
	}
	if s.overfull() {
		warnings = append(warnings, fmt.Sprintf("%s is in use, and its sharers declared %s; the probe cannot tell whose it is", *s.Reading.Used, s.division().declared))
	}
	return warnings
}

func (s *spot) overfull() bool {
	d := s.division()
	return d.divisible && d.mixed && orZero(s.Reading.Used) > d.claimed+idleAllowance
}

// there says on which box to act, if that is another. The same pid here is somebody else's process.
func (b *board) there(s *spot, remedies ...string) []string {
	for i := range remedies {
		if b.foreign {
			remedies[i] = "on " + s.Card.BoxName + ", " + remedies[i]
		}
	}
	return remedies
}

func orZero(m *MiB) MiB {
	if m == nil {
		return 0
	}
	return *m
}
