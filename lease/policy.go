package lease

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// Policy is how a box shares its cards out. The zero value is order of arrival, with no limits.
type Policy struct {
	// Window turns fair turns on, and is how far back they count GPU time.
	Window time.Duration `json:"window_ns,omitempty"`
	Users  []Limit       `json:"users,omitempty"`
	Lanes  []Limit       `json:"lanes,omitempty"`
	Times  Times         `json:"times,omitzero"`
}

// Limit is the most cards that a user or a lane may hold at once, in the whole lab. With no Name it is for all those that have none of their own.
type Limit struct {
	Name  string `json:"name,omitempty"`
	Cards int    `json:"cards"`
}

// Fair reports whether those who have had less go first.
func (p Policy) Fair() bool { return p.Window > 0 }

// Limited reports whether anybody has a limit.
func (p Policy) Limited() bool { return len(p.Users)+len(p.Lanes) > 0 }

// Equal reports whether two policies are the same.
func (p Policy) Equal(other Policy) bool {
	return p.Window == other.Window && slices.Equal(p.Users, other.Users) && slices.Equal(p.Lanes, other.Lanes) && p.Times.Equal(other.Times)
}

// Account is a user's lane or, with no Lane, all of their lanes. Users go by name, because boxes number them differently.
type Account struct{ User, Lane string }

func (a Account) String() string {
	if a.Lane == "" {
		return "user " + a.User
	}
	return fmt.Sprintf("lane %s (%s)", a.Lane, a.User)
}

func (r *Request) accounts() [2]Account {
	return [2]Account{{User: r.User.Name}, {User: r.User.Name, Lane: r.Lane}}
}

func (p Policy) limit(a Account) (cards int, key string) {
	limits, name, key := p.Lanes, a.Lane, "limits.lane"
	if a.Lane == "" {
		limits, name, key = p.Users, a.User, "limits.user"
	}
	cards = math.MaxInt
	for _, l := range limits {
		switch l.Name {
		case name:
			return l.Cards, key
		case "":
			cards = l.Cards
		}
	}
	return cards, key
}

func (p Policy) forbids(r *Request, cards int) string {
	for _, a := range r.accounts() {
		if limit, key := p.limit(a); cards > limit && !r.Preemptible {
			return fmt.Sprintf("it needs %s, and %s allows %s only %d", countCards(cards), key, a, limit)
		}
	}
	return ""
}

// quota keeps the limits during one pass. A nil one has none.
type quota struct {
	Policy
	foreign bool
	held    map[Account]int
	// pledged is what an account's first waiter needs. Its later requests may not use that up, or the first would starve.
	pledged map[Account]int
	// first is that waiter.
	first map[Account]HoldID
	// stopped has the excuse of each account whose first waiter is at the limit.
	stopped map[Account]string
}

func newQuota(s Snapshot) *quota {
	if !s.Policy.Limited() {
		return nil
	}
	q := &quota{Policy: s.Policy, foreign: s.Foreign, held: map[Account]int{}, pledged: map[Account]int{}, first: map[Account]HoldID{}, stopped: map[Account]string{}}
	for r, cards := range s.footprints {
		q.count(&r.Request, cards)
	}
	return q
}

// footprints yields each hold in the lab with the number of its cards, less those that it has from the hold around it.
func (s Snapshot) footprints(yield func(*Hold, int) bool) {
	holds := make(map[HoldID]*Hold, len(s.Holds)+len(s.Elsewhere))
	for i := range s.Holds {
		holds[s.Holds[i].ID] = &s.Holds[i].Hold
	}
	for i := range s.Elsewhere {
		holds[s.Elsewhere[i].ID] = &s.Elsewhere[i]
	}
	for _, h := range holds {
		cards := 0
		for _, card := range h.Cards {
			if !slices.ContainsFunc(h.parents(), func(id HoldID) bool { return holds[id] != nil && holds[id].Covers(card) }) {
				cards++
			}
		}
		if h.Kind != Legacy && !h.StandIn && !yield(h, cards) {
			return
		}
	}
}

func (q *quota) count(r *Request, cards int) {
	if q != nil && !r.Preemptible {
		for _, a := range r.accounts() {
			q.held[a] += cards
		}
	}
}

// allows reports whether the waiter could have so many more cards now. Unlike apply, it changes nothing.
func (q *quota) allows(w *Waiter, cards int) bool {
	if q == nil || cards <= 0 || w.Preemptible {
		return true
	}
	for _, a := range w.accounts() {
		if limit, _ := q.limit(a); q.stopped[a] != "" || q.held[a]+q.pledged[a]+cards > limit {
			return false
		}
	}
	return true
}

func (q *quota) summarize(a Account) string {
	limit, _ := q.limit(a)
	if a.Lane == "" {
		return fmt.Sprintf("over %s's limit of %d", a.User, limit)
	}
	return fmt.Sprintf("over its lane's limit of %d", limit)
}

// apply takes an offer back if it would put the waiter over a limit.
func (q *quota) apply(w *Waiter, o offer) offer {
	cards := w.Needs() - o.own
	if q == nil || cards <= 0 || w.Preemptible {
		return o
	}
	if reason := q.forbids(&w.Request, cards); reason != "" {
		return offer{cause: Impossible, excuse: reason}
	}
	for _, a := range w.accounts() {
		// Earlier requests may be waiting for the hold that this one is inside, and that hold for this one.
		if limit, _ := q.limit(a); o.parent != nil && q.held[a]+cards <= limit {
			continue
		}
		if limit, key := q.limit(a); q.stopped[a] == "" && q.held[a]+q.pledged[a]+cards > limit {
			if q.stopped[a] = fmt.Sprintf("%s has %d of the %s that %s allows", a, q.held[a], countCards(limit), key); q.pledged[a] > 0 {
				q.stopped[a] += fmt.Sprintf(", and an earlier request of theirs waits for %d", q.pledged[a])
			} else if q.held[a] < limit {
				q.stopped[a] += fmt.Sprintf(", and their next request needs %d", cards)
			}
		}
		if q.stopped[a] != "" {
			return offer{cause: Limited, excuse: q.stopped[a], summary: q.summarize(a), hopes: o.hopes, own: o.own}
		}
	}
	for _, a := range w.accounts() {
		switch granted := o.granted != nil && w.Presence == Present && !q.foreign; {
		case o.hopes == nil, granted:
		case o.cause != Taken || o.granted != nil:
			q.pledged[a] += cards
		case q.pledged[a] == 0:
			q.pledged[a], q.first[a] = cards, w.ID
		}
	}
	return o
}

// pledge is for a waiter that apply took to be kept waiting, and whose cards are on their way after all.
func (q *quota) pledge(w *Waiter, cards int) {
	if q == nil {
		return
	}
	for _, a := range w.accounts() {
		if q.first[a] != w.ID {
			q.pledged[a] += cards
		}
	}
}
