package lease

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Explanation says why a request waits, and what would end the wait.
type Explanation struct {
	Reason   string
	Remedies []string
	// Gist changes when the blockers do, but not as they merely get older.
	Gist string
}

// likeness is all of a request that its explanation depends on, when every card is in its way.
type likeness struct {
	memory MiB
	kind   Kind
}

const mostBlockersNamed = 4

// Explain puts one of the plan's waits into words.
func (p Plan) Explain(w Wait) Explanation {
	switch {
	case w.Cause == Impossible:
		return plainly(cmp.Or(w.excuse, CannotMeet(w.Request, p.board.slots(), Policy{})))
	case w.Cause == Limited, (w.Cause == Taken || w.Cause == Preempting) && len(w.spots) == 0 && w.excuse != "":
		return plainly(w.excuse)
	case w.Cause == PassedOver && w.Request.After != "" && w.excuse == "":
		return plainly(fmt.Sprintf("it waits for job %s to succeed", w.Request.After))
	case w.Cause == PassedOver:
		return plainly(cmp.Or(w.excuse, "its process is stopped or not connected; it keeps its place"))
	case w.Cause == Probing:
		return plainly("waiting for a probe of " + CardIDs(cardsOf(w.spots)))
	case w.Cause == Due && w.Request.Kind == JobKind:
		return plainly("its turn has come, and the box that has the cards is starting it")
	case w.Cause == Due:
		return plainly("its turn has come, and the box that has the cards has not answered yet")
	case len(w.spots) == 0 && p.board.silence != "":
		return plainly(p.board.silence)
	case len(w.spots) == 0:
		return plainly("no probe has listed the cards that it asks for")
	}
	b := p.board
	if w.excuse != "" {
		e := b.explain(w.spots, &w.Request)
		e.Reason = w.excuse + ": " + e.Reason
		return e
	}
	if !slices.Equal(w.spots, b.spots) || slices.ContainsFunc(w.spots, func(s *spot) bool { return s.keptFor(&w.Request) }) {
		return b.explain(w.spots, &w.Request)
	}
	kind := likeness{w.Request.Memory, w.Request.Kind}
	e, known := b.allTaken[kind]
	if !known {
		e = b.explain(b.spots, &w.Request)
		b.allTaken[kind] = e
	}
	return e
}

func (b *board) explain(blockers []*spot, r *Request) Explanation {
	var e Explanation
	var sentences []string
	for _, s := range blockers[:min(len(blockers), mostBlockersNamed)] {
		if s.keptFor(r) {
			s = &spot{Slot: s.Slot, usage: s.usage, holders: s.holders, pledged: s.pledged, drain: s.drain}
		}
		c := b.describe(s)
		sentence := c.Card.ID() + " is " + c.Reason
		if r.Memory > 0 && s.division().divisible && s.usage.fault == "" && !s.closed {
			sentence += s.describeRoom(r.Memory)
		}
		sentences = append(sentences, sentence)
		e.Gist += fmt.Sprint(c.Card.Key, c.State)
		for _, h := range c.Holders {
			e.Gist += string(h.ID)
		}
		for _, remedy := range c.Remedies {
			if !slices.Contains(e.Remedies, remedy) && (remedy != loanRemedy || r.Kind.Kept()) {
				e.Remedies = append(e.Remedies, remedy)
			}
		}
	}
	if more := len(blockers) - mostBlockersNamed; more > 0 {
		sentences = append(sentences, fmt.Sprintf("and %d more", more))
	}
	e.Reason = strings.Join(sentences, "; ")
	return e
}

func plainly(reason string) Explanation { return Explanation{Reason: reason, Gist: reason} }
