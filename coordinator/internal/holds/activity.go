package holds

import (
	"fmt"
	"maps"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// activity is what probes have seen of a hold on this box's cards. The claim has an older copy.
type activity struct {
	lease.Activity
	seen time.Time
	// warning is set once it has used more memory than it declared.
	warning string
	// occupied says that a probe has seen a process on its cards.
	occupied bool
	// strangers are those of the record, and unlisted the rest. marked are the processes that have had a reservation's variable.
	strangers        []lease.Stranger
	unlisted, marked map[lease.PID]bool
}

// longestGap is the most time that one probe stands for.
const longestGap = 15 * time.Second

// Observe takes note of the probe that has just landed. It stands for the time since the one before.
func (m *Manager) Observe(tx *state.Tx) {
	now := time.Now()
	maps.DeleteFunc(m.activities, func(id lease.HoldID, _ *activity) bool { return !tx.Live(id) })
	var seen []*activity
	for _, card := range tx.Plan.Cards() {
		for _, o := range card.Holders {
			if !tx.Live(o.ID) || card.Card.Vendor == lease.Unprobed || card.Reading.Fault != "" || card.Reading.Began.Before(o.Granted) {
				continue
			}
			a := m.activities[o.ID]
			if a == nil {
				a = &activity{Activity: o.Activity, seen: o.Granted, strangers: o.Strangers, unlisted: map[lease.PID]bool{}, marked: map[lease.PID]bool{}}
				m.activities[o.ID] = a
			}
			gap := min(max(now.Sub(a.seen), 0), longestGap)
			a.Watched += gap
			seen = append(seen, a)
			if o.Idle || computesNothing(card.Reading) {
				a.Idle += gap
			}
			a.occupied = a.occupied || len(card.Reading.Uses) > 0 || card.Reading.Unexplained > 0
			if o.Using != nil {
				a.Peak = max(a.Peak, *o.Using)
			}
			if o.Excessive() && a.warning == "" {
				a.warning = fmt.Sprintf("this uses %s of %s, and declared %s; nothing was killed, but others on the card may run out", *o.Using, card.Card.ID(), o.Declared())
				m.box.Log.Warn("a holder uses more memory than it declared", "hold", o.ID, "lane", o.Lane, "card", card.Card.ID(), "used", *o.Using, "declared", o.Declared())
				m.Tell(tx, o.ID, protocol.News{Message: a.warning})
			}
		}
		if len(card.Holders) > 0 && card.Reading.Fault == "" {
			m.noteStrangers(tx, card, now)
		}
	}
	for _, a := range seen {
		a.seen = now
	}
	m.noteLulls(tx, now)
	m.sampleCPU(tx, now)
}

// WithActivity adds what probes have seen since the claim was last written.
func (m *Manager) WithActivity(v *state.View, h lease.Hold) lease.Hold {
	if a := m.activities[h.ID]; a != nil {
		h.Activity, h.Strangers = a.Activity, a.strangers
	}
	h.Activity.IdleSince = m.idleSince(v, &h)
	return h
}
