package lease

import (
	"cmp"
	"slices"
	"time"
)

// Hold is a granted request.
type Hold struct {
	Request
	Cards   []Card    `json:"cards"`
	Granted time.Time `json:"granted"`
	// Deadline is the release that a timed reservation's owner scheduled.
	Deadline time.Time `json:"deadline,omitzero"`
	// Parent is the hold whose cards this one shares.
	Parent HoldID `json:"parent,omitempty"`
	// Others are more such holds, where one reservation had too few.
	Others []HoldID `json:"others,omitempty"`
	// BesideWork says that work by hand was on those cards, and that no others were free.
	BesideWork bool `json:"beside_work,omitempty"`
	// Portion is the memory that it has on each card, and Share how much of a card that is. Both are zero for whole cards.
	Portion MiB     `json:"portion_mib,omitempty"`
	Share   float64 `json:"share,omitempty"`
	// Cores are those that its command is tied to, if it has asked for some.
	Cores CoreSet `json:"cores,omitempty"`
	// Passed is the earlier waiter whose idle cards it uses meanwhile.
	Passed   HoldID   `json:"passed,omitempty"`
	Activity Activity `json:"activity,omitzero"`
	// Strangers are the first few of those that Activity counts.
	Strangers []Stranger `json:"strangers,omitempty"`
	// Descendants are the children seen under an adopted process, which has no keeper to track them.
	Descendants []Process `json:"descendants,omitempty"`
	// Conflict marks a holder that was forced out while undecidable and then proved alive,
	// and a legacy line that appeared during a hold.
	Conflict bool    `json:"conflict,omitempty"`
	Checks   []Check `json:"reported_checks,omitempty"`
	// Cancel is who has asked for a running job to be ended.
	Cancel   User     `json:"cancel,omitzero"`
	Eviction Eviction `json:"eviction,omitzero"`
	// Reminded is the deadline that its owner has been reminded of.
	Reminded time.Time `json:"reminded,omitzero"`
	// StandIn marks no hold of its own, but all that Box may hold on a box that has lost its records. It goes when Box has told the store of them.
	StandIn bool `json:"stand_in,omitempty"`
}

// Activity is what probes have seen of a hold. The times are summed over its cards.
type Activity struct {
	Watched time.Duration `json:"watched_ns,omitempty"`
	Idle    time.Duration `json:"idle_ns,omitempty"`
	// Peak is the most memory that its processes had on one card.
	Peak MiB `json:"peak_mib,omitempty"`
	// Strangers counts the processes on its cards that had no hold there.
	Strangers int `json:"strangers,omitempty"`
	// IdleSince is since when neither its cards nor its processes have worked. It is zero wherever that is in doubt.
	IdleSince time.Time `json:"idle_since,omitzero"`
}

func (h *Hold) parents() []HoldID {
	if h.Parent == "" {
		return nil
	}
	return append([]HoldID{h.Parent}, h.Others...)
}

// Placed is false of a request that only stands where a hold could.
func (h Hold) Placed() bool { return len(h.Cards) > 0 || !h.Granted.IsZero() }

// Declared is the memory that the holder is expected to stay within, or zero.
func (h Hold) Declared() MiB { return cmp.Or(h.Memory, h.Portion) }

// Timed reports whether the hold is a reservation with a deadline.
func (h Hold) Timed() bool { return !h.Deadline.IsZero() }

// Overdue reports whether the hold has outlasted its deadline.
func (h Hold) Overdue(now time.Time) bool { return h.Timed() && !now.Before(h.Deadline) }

// Covers reports whether the hold keeps others off the card.
func (h Hold) Covers(card Card) bool { return slices.ContainsFunc(h.Cards, card.Overlaps) }

// Held is a hold with the current word on its holder.
type Held struct {
	Hold
	Judgement Judgement `json:"judgement"`
	// Stale marks an old legacy line on a card where the runtime has no model loaded.
	Stale bool `json:"stale,omitempty"`
}

// How is the way that a hold ended. There are no others.
type How string

// Expired is a release too: the one that a reservation's owner scheduled.
const (
	Released   How = "released"
	Expired    How = "expired"
	ProvedDead How = "dead"
	Forced     How = "forced"
)

// Ending is a hold's entry in the history.
type Ending struct {
	Hold Hold      `json:"hold"`
	At   time.Time `json:"at"`
	How  How       `json:"how"`
	// Judgement is the word on the holder at that time.
	Judgement Judgement `json:"judgement"`
	// By and Reason say who forced the hold, and why.
	By       User   `json:"by,omitzero"`
	Reason   string `json:"reason,omitempty"`
	ExitCode *int   `json:"exit_code,omitempty"`
	// Actor is who released or forced it, unless that was its holder.
	Actor Actor `json:"actor,omitzero"`
}
