package lease

import (
	"cmp"
	"iter"
	"slices"
	"time"
)

// Tenure is what accounting needs of a hold, whether or not it has ended.
type Tenure struct {
	Account
	Hold HoldID
	// Parents are the holds that it has cards of.
	Parents []HoldID
	Kind    Kind
	Cards   []string
	// Asked is when it joined the queue.
	Asked, Granted, Ended time.Time
	// Share is 1 for whole cards.
	Share    float64
	Activity Activity
}

// Tenure takes the hold to end at a time.
func (h Hold) Tenure(ended time.Time) Tenure {
	return Tenure{
		Account: Account{User: h.User.Name, Lane: h.Lane}, Hold: h.ID, Parents: h.parents(), Kind: h.Kind, Cards: IDs(h.Cards),
		Asked: h.Since, Granted: h.Granted, Ended: ended, Share: cmp.Or(h.Share, 1), Activity: h.Activity,
	}
}

// Stint is a tenure's use of one card for a while.
type Stint struct {
	*Tenure
	Card        string
	From, Until time.Time
}

// Stints yields the use of each card between two times. A hold inside another has none of its own, until it outlasts that one.
func Stints(tenures []Tenure, from, until time.Time) iter.Seq[Stint] {
	return func(yield func(Stint) bool) {
		parents := map[HoldID]*Tenure{}
		for i := range tenures {
			for _, id := range tenures[i].Parents {
				parents[id] = nil
			}
		}
		for i := range tenures {
			if _, wanted := parents[tenures[i].Hold]; wanted {
				parents[tenures[i].Hold] = &tenures[i]
			}
		}
		for i := range tenures {
			t := &tenures[i]
			for _, card := range t.Cards {
				s := Stint{Tenure: t, Card: card, From: later(from, t.Granted), Until: t.Ended}
				if until.Before(s.Until) {
					s.Until = until
				}
				for _, id := range t.Parents {
					if parent := parents[id]; parent != nil && slices.Contains(parent.Cards, card) {
						s.From = later(s.From, parent.Ended)
					}
				}
				if s.From.Before(s.Until) && !yield(s) {
					return
				}
			}
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
