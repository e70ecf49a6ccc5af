package protocol

import "github.com/dibs-gpu/dibs/lease"

// RouteHolding takes a HoldingQuery. It needs the feature Holdings.
const RouteHolding Route = "/holding"

// HoldingQuery asks whether a process, or a hold, has any of some cards of this box.
type HoldingQuery struct {
	Envelope
	// Cards are named by index, ID or UUID. None means every card.
	Cards []string `json:"cards,omitempty"`
	// Process is in the client's own pid namespace.
	Process lease.Process `json:"process,omitzero"`
	Hold    lease.HoldID  `json:"hold,omitempty"`
}

// Holding is the reply to HoldingQuery. It waits for no probe, and without a quorum it comes from the last known state.
type Holding struct {
	Envelope
	// Hold is the one by which it has some of the cards. The other fields are set only if there is none.
	Hold lease.HoldID `json:"hold,omitempty"`
	// Waiting lists the requests at the front of the queue that could use one of the cards.
	Waiting []lease.HoldID `json:"waiting,omitempty"`
	// InTheWay is a hold that it has on other cards, if one of those requests could be waiting for both.
	// To queue behind that request could deadlock.
	InTheWay lease.HoldID `json:"in_the_way,omitempty"`
}
