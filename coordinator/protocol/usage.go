package protocol

import (
	"time"
)

// UsageQuery asks for the Usage of a period. Holds are cut at both of its ends.
type UsageQuery struct {
	Envelope
	Since time.Time `json:"since"`
	// Until needs the feature Periods. Zero, or a time to come, means now.
	Until time.Time `json:"until,omitzero"`
}

// Usage sums up the lab's holds, also those that have not ended. Each list has its heaviest row first, except that of the cards.
type Usage struct {
	Envelope
	Since time.Time  `json:"since"`
	Until time.Time  `json:"until"`
	Total UsageRow   `json:"total"`
	Users []UsageRow `json:"users"`
	Lanes []UsageRow `json:"lanes"`
	Cards []UsageRow `json:"cards"`
	// Notice says why the figures may be too low.
	Notice string `json:"notice,omitempty"`
}

// UsageRow is about a user, a user's lane, a card, or all of them.
type UsageRow struct {
	User  string `json:"user,omitempty"`
	Lane  string `json:"lane,omitempty"`
	Card  string `json:"card,omitempty"`
	Holds int    `json:"holds"`
	// WithStrangers counts the holds that did not have their cards to themselves.
	WithStrangers int `json:"holds_with_strangers,omitempty"`
	// GPUHours counts a share as its part of the card, and a run inside a reservation not at all.
	GPUHours float64 `json:"gpu_hours"`
	// WatchedHours is how much of that a probe has seen, and IdleHours how much of that had no work on the card. Both are nil if none was seen.
	WatchedHours *float64 `json:"watched_hours"`
	IdleHours    *float64 `json:"idle_hours"`
	// Waits counts the grants. The times in the queue are nil if there was none.
	Waits             int      `json:"waits"`
	WaitMedianSeconds *float64 `json:"wait_median_seconds"`
	WaitP95Seconds    *float64 `json:"wait_p95_seconds"`
	WaitMaxSeconds    *float64 `json:"wait_max_seconds"`
}

// MostSteps is the finest that a Timeline can be.
const MostSteps = 2000

// TimelineQuery asks who had which card in a period. Holds that are shorter than one of Steps equal parts are merged.
type TimelineQuery struct {
	UsageQuery
	Steps int `json:"steps"`
}

// Timeline lists the cards that were held.
type Timeline struct {
	Envelope
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	Cards []Track   `json:"cards"`
	// Bookings are those whose windows have not closed.
	Bookings []Booking `json:"bookings,omitempty"`
}

// Track is one card's spans, in the order of their starts. Those of sharers overlap.
type Track struct {
	Card  string `json:"card"`
	Spans []Span `json:"spans"`
}

// Span is one hold, or several that were close together. User and Lane are empty if they differed.
type Span struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	User  string    `json:"user"`
	Lane  string    `json:"lane"`
	Holds int       `json:"holds"`
	// Shared says that it had only part of the card.
	Shared bool `json:"shared,omitempty"`
	// HeldSeconds leaves out the gaps between merged holds.
	HeldSeconds float64 `json:"held_seconds"`
}

// EventKind says what an Event is about.
type EventKind string

// The kinds of event.
const (
	JobFinished     EventKind = "job_finished"
	Conflict        EventKind = "conflict"
	CardUndecidable EventKind = "card_undecidable"
	// Reminder says that a reservation's deadline is near, or that a hold is idle or being ended.
	Reminder     EventKind = "reminder"
	StrangerSeen EventKind = "stranger"
)

// Event is what a coordinator posts to a webhook. One that is sent again has the same ID.
type Event struct {
	Envelope
	ID   string    `json:"id"`
	Kind EventKind `json:"event"`
	At   time.Time `json:"at"`
	// From is the box that sends it.
	From string `json:"from"`
	// Text is a sentence for a chat, with &, < and > written as entities.
	Text string `json:"text"`
	Job  *Job   `json:"job,omitempty"`
	Card *Card  `json:"card,omitempty"`
	// Holder is the one that a stranger or a reminder concerns.
	Holder *Holder `json:"holder,omitempty"`
}
