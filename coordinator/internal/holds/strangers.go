package holds

import (
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// mostStrangers are kept in a hold's record, and told of. The rest are only counted.
const mostStrangers = 8

// Alarms is what this package needs of the webhook.
type Alarms interface {
	StrangerSeen(*state.View, lease.Held, lease.Stranger)
	Remind(_ *state.View, _ lease.Held, text string)
}

// noteStrangers adds to each holder's activity the processes on a card that have no hold there.
func (m *Manager) noteStrangers(tx *state.Tx, card lease.CardStatus, now time.Time) {
	// The probe could not put a process down to a hold that was granted after it began.
	if slices.ContainsFunc(card.Holders, func(o lease.Occupant) bool { return card.Reading.Began.Before(o.Granted) }) {
		return
	}
	// Whether a reservation's work has its variable must be known before any of it is judged.
	uses := slices.DeleteFunc(slices.Clone(card.Reading.Uses), func(use lease.Use) bool { return m.marksReservation(tx, card, use) })
	for _, use := range uses {
		if !m.isStranger(tx, card, use) {
			continue
		}
		stranger := lease.Stranger{Card: card.Card.ID(), PID: use.PID, Program: use.Program, User: use.User, Lane: tx.Claims[use.Hold].Lane, First: now.UTC(), Last: now.UTC()}
		if use.Memory != nil {
			stranger.Peak = *use.Memory
		}
		for _, o := range card.Holders {
			if a := m.activities[o.ID]; a != nil && a.note(stranger) {
				m.tellOfStranger(tx, o.Held, stranger)
			}
		}
	}
}

// marksReservation reports whether a process, or one above it, has the variable of a timed reservation on the card.
func (m *Manager) marksReservation(tx *state.Tx, card lease.CardStatus, use lease.Use) bool {
	for _, o := range card.Holders {
		a := m.activities[o.ID]
		if a == nil || !o.Timed() || use.Hold != "" && use.Hold != o.ID || use.User != o.User.Name {
			continue
		}
		// A process that sets its title overwrites its variables.
		marked := func(p lease.Process) bool { return tx.Host.Marked(p.PID, o.ID) }
		if a.marked[use.PID] || slices.ContainsFunc(tx.Host.Lineage(use.PID), marked) {
			a.marked[use.PID] = true
			return true
		}
	}
	return false
}

// isStranger is false wherever the process could be a holder's own.
func (m *Manager) isStranger(tx *state.Tx, card lease.CardStatus, use lease.Use) bool {
	switch {
	case use.Neighbour, use.User == "":
		return false
	case use.Hold != "":
		h, held := tx.Claims[use.Hold]
		return held && !h.Covers(card.Card)
	}
	byHand := func(o lease.Occupant) bool {
		// An agent is told to set the variable. A person may not, unless their other work shows that they do.
		a := m.activities[o.ID]
		marks := a != nil && (len(a.marked) > 0 || o.ByAgent)
		return o.Kind == lease.Legacy || o.Remote() || o.Timed() && o.User.Name == use.User && !marks
	}
	// One that ended during the probe may have been a holder's, whose parents could no longer be read.
	_, judgement := tx.Host.Find(use.PID)
	return judgement.Verdict == lease.Alive && !slices.ContainsFunc(card.Holders, byHand)
}

// note reports whether the stranger is new to the record.
func (a *activity) note(s lease.Stranger) (added bool) {
	same := func(other lease.Stranger) bool { return other.PID == s.PID && other.Card == s.Card }
	if i := slices.IndexFunc(a.strangers, same); i >= 0 {
		// The claim may share the list.
		a.strangers = slices.Clone(a.strangers)
		a.strangers[i].Last, a.strangers[i].Peak = s.Last, max(a.strangers[i].Peak, s.Peak)
		return false
	}
	if len(a.strangers) < mostStrangers {
		a.strangers = append(slices.Clip(a.strangers), s)
		a.Strangers++
		return true
	}
	if !a.unlisted[s.PID] {
		a.unlisted[s.PID] = true
		a.Strangers++
	}
	return false
}

func (m *Manager) tellOfStranger(tx *state.Tx, h lease.Held, s lease.Stranger) {
	m.box.Log.Warn("a stranger is on a held card", "hold", h.ID, "lane", h.Lane, "card", s.Card, "pid", s.PID, "program", s.Program, "user", s.User)
	m.Tell(tx, h.ID, protocol.News{Message: h.Disturbance(s)})
	m.box.Wake()
	h.Hold = m.WithActivity(tx.View, h.Hold)
	m.Alarms.StrangerSeen(tx.View, h, s)
}
