// Package describe puts holds and cards as a client sees them. It has no state.
package describe

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Card is a card in a reply.
func Card(c lease.CardStatus) protocol.Card {
	card := protocol.Card{
		ID: c.Card.ID(), Box: c.Card.BoxName, UUID: protocol.OrNull(c.Card.UUID), Name: protocol.OrNull(c.Card.Name), Probed: c.Card.Vendor != lease.Unprobed,
		MemoryTotalMiB: c.Reading.Total, MemoryUsedMiB: c.Reading.Used, MemoryRoomMiB: c.Room, State: c.State, Reason: c.Reason,
		Holders: []protocol.Holder{}, Kept: c.Kept, Idle: c.Idle, OverMemory: c.Overfull, Warnings: c.Warnings, Remedies: c.Remedies,
		Draining: Because(c.Drain), NUMANode: c.Wiring.Node, Cores: c.Wiring.Cores, Utilization: c.Reading.Utilization,
	}
	for _, o := range c.Holders {
		h := Holder(o.Held)
		h.MemoryUsedMiB, h.OverMemory = o.Using, o.Excessive()
		card.Holders = append(card.Holders, h)
	}
	return card
}

// Holder is a hold in a reply.
func Holder(h lease.Held) protocol.Holder {
	report := protocol.Holder{
		Hold: h.ID, Kind: h.Kind, Lane: h.Lane, User: h.User.Name, Note: h.Note, Program: h.Program, From: h.From, Cards: lease.IDs(h.Cards), Inside: h.Parent,
		Since: h.Granted.UTC(), PID: protocol.OrNull(h.Holder.PID), Verdict: h.Judgement.Verdict, Reason: h.Judgement.Reason,
		Deadline: protocol.OrNull(h.Deadline.UTC()), Overdue: h.Overdue(time.Now()), Conflict: h.Conflict, DespiteBusy: h.DespiteBusy, Stale: h.Stale, Checks: h.Checks,
	}
	report.Job, report.MemoryMiB = h.Lineage.Name, protocol.OrNull(h.Portion)
	report.Resources, report.Cores, report.Disturbed = h.Resources, h.Cores, Disturbed(h.Hold)
	report.IdleSince = protocol.OrNull(h.Activity.IdleSince.UTC())
	report.Consent, report.Eviction = h.Consent, protocol.OrNull(h.Eviction)
	if h.Timeout > 0 {
		report.TimeLimit = new(h.Granted.Add(h.Timeout).UTC())
	}
	if h.Kind == lease.Legacy {
		report.Lock, report.Program = h.Program, ""
	}
	return report
}

// Disturbed is what a hold's record has of strangers.
func Disturbed(h lease.Hold) protocol.Disturbed {
	return protocol.Disturbed{Strangers: h.Strangers, StrangerCount: h.Activity.Strangers}
}

// Because is nil for the zero explanation.
func Because(e lease.Explanation) *protocol.Because {
	if e.Reason == "" {
		return nil
	}
	return &protocol.Because{Reason: e.Reason, Remedies: e.Remedies}
}

// Used is nil for a job that has not finished, or of which nothing was measured.
func Used(job lease.Job) *protocol.Used {
	used := protocol.Used{
		CPUSeconds: protocol.OrNull(job.Used.CPU.Seconds()), PeakRAMMiB: protocol.OrNull(job.Used.PeakRAM),
		PeakGPUMiB: protocol.OrNull(job.Hold.Activity.Peak), OutOfMemory: job.Used.OutOfMemory,
	}
	if !job.State.Finished() {
		return nil
	}
	return protocol.OrNull(used)
}

// Ending tells a holder that its hold is over.
func Ending(e lease.Ending) string {
	switch cards := lease.CardIDs(e.Hold.Cards); {
	case e.How == lease.Forced:
		return cmp.Or(e.Actor, lease.Actor{User: e.By.Name, Reason: e.Reason}).Did(fmt.Sprintf("forced hold %s off %s", e.Hold.ID, cards))
	case e.Actor.User != "":
		return e.Actor.Did(fmt.Sprintf("released hold %s of lane %s, so others may now get %s", e.Hold.ID, e.Hold.Lane, cards))
	default:
		return fmt.Sprintf("hold %s has ended (%s)", e.Hold.ID, e.How)
	}
}

// BesideWork tells a holder that it was put beside work by hand.
func BesideWork(h lease.Hold) string {
	return fmt.Sprintf("no other card that it may use was free, so this %s was put beside work by hand on %s, in reservation %s of lane %s; to wait for a card of its own another time, give it another --lane and any card",
		h.Kind, lease.CardIDs(h.Cards), h.Parent, h.Lane)
}

// Finding is a line of the doctor's.
func Finding(subject string, level protocol.Level, detail string, remedies ...string) protocol.Finding {
	return protocol.Finding{Subject: subject, Level: level, Detail: detail, Remedies: remedies}
}
