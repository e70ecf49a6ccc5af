package lease

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A ledger's window moves in so many steps.
const steps = 24

// Ledger has each account's recent GPU time.
type Ledger struct {
	step     time.Duration
	accounts map[Account]*history
}

type history struct {
	entries [steps + 1]entry
	// served is the time of its last grant.
	served time.Time
}

// entry is the time used in one step, which is counted from 1970.
type entry struct {
	step int64
	used time.Duration
}

// NewLedger returns an empty one.
func NewLedger(window time.Duration) *Ledger {
	return &Ledger{step: max(window/steps, 1), accounts: map[Account]*history{}}
}

func (l *Ledger) stepOf(t time.Time) int64 { return t.UnixNano() / int64(l.step) }

// Charge adds a stint to its lane's and its user's accounts.
func (l *Ledger) Charge(s Stint) {
	last := l.stepOf(s.Until)
	for _, a := range []Account{s.Account, {User: s.User}} {
		if l.accounts[a] == nil {
			l.accounts[a] = new(history)
		}
		l.accounts[a].served = later(l.accounts[a].served, s.Granted)
		for step := max(l.stepOf(s.From), last-steps, 0); step <= last; step++ {
			from, until := max(s.From.UnixNano(), step*int64(l.step)), min(s.Until.UnixNano(), (step+1)*int64(l.step))
			e := &l.accounts[a].entries[step%(steps+1)]
			if e.step < step {
				*e = entry{step: step}
			}
			if e.step == step {
				e.used += time.Duration(float64(until-from) * s.Share)
			}
		}
	}
}

// Used is an account's GPU time within the window. A nil ledger has none.
func (l *Ledger) Used(a Account, now time.Time) (used time.Duration) {
	if l == nil || l.accounts[a] == nil {
		return 0
	}
	current := l.stepOf(now)
	for _, e := range l.accounts[a].entries {
		if e.step >= current-steps && e.step <= current {
			used += e.used
		}
	}
	return used
}

func (l *Ledger) servedSince(a Account, t time.Time) bool {
	return l != nil && l.accounts[a] != nil && l.accounts[a].served.After(t)
}

// Prune forgets the accounts that have used nothing within the window.
func (l *Ledger) Prune(now time.Time) {
	maps.DeleteFunc(l.accounts, func(a Account, _ *history) bool { return l.Used(a, now) == 0 })
}

// order lists the queue as it is served.
func order(s Snapshot, now time.Time) []*Waiter {
	queue := make([]*Waiter, len(s.Queue))
	for i := range s.Queue {
		queue[i] = &s.Queue[i]
	}
	slices.SortFunc(queue, func(a, b *Waiter) int { return a.Compare(&b.Request) })
	if s.Policy.Fair() && len(queue) > 1 {
		takeTurns(queue, s, now)
	}
	return queue
}

// takeTurns puts first the user who has had the least and, of that user's requests, those of the lane that has had the least.
//
// Each card that is granted is expected to be held for a while. Without that stake, the
// user who is a second behind would get every card that comes free at one moment.
func takeTurns(queue []*Waiter, s Snapshot, now time.Time) {
	stake := s.Policy.Window / (4 * steps)
	owed, served, windowBegan := map[Account]time.Duration{}, map[Account]bool{}, now.Add(-s.Policy.Window)
	for h, cards := range s.footprints {
		for _, a := range h.accounts() {
			served[a] = served[a] || h.Granted.After(windowBegan)
			owed[a] += time.Duration(cards) * min(stake, max(0, stake-now.Sub(h.Granted)))
		}
	}
	type turn struct {
		*Waiter
		had time.Duration
	}
	turns := make([]turn, len(queue))
	// Lanes are put in order first, which settles the order in which each user's requests add up.
	for _, level := range []int{1, 0} {
		had := map[Account]time.Duration{}
		for i, w := range queue {
			a := w.accounts()[level]
			sum, seen := had[a]
			if !seen {
				sum = s.Ledger.Used(a, now) + owed[a]
			}
			if turns[i], had[a] = (turn{w, sum}), sum; !w.away() {
				had[a] = min(sum+time.Duration(w.Needs())*stake, never/2)
			}
			// A server that never ends would otherwise keep its owner last for ever.
			if w.Since.Before(windowBegan) && !w.away() && !served[a] {
				if served[a] = true; !s.Ledger.servedSince(a, windowBegan) {
					turns[i].had = -1
				}
			}
			if w.ID == s.Head {
				turns[i].had = -2
			}
		}
		slices.SortFunc(turns, func(a, b turn) int {
			if c := cmp.Or(a.rank(&b.Request), cmp.Compare(a.had, b.had)); c != 0 {
				return c
			}
			return a.Compare(&b.Request)
		})
		for i := range turns {
			queue[i] = turns[i].Waiter
		}
	}
}
