package report

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Wants reports whether the webhook is to hear of such events.
func (r *Reporter) Wants(kind protocol.EventKind) bool { return r.webhook.Wants(kind) }

// alarm is something wrong with a card, from when it was first seen until it has cleared.
type alarm struct {
	since, seen time.Time
	sent        bool
}

// In a chat, <!channel> in a lane's name would call everybody.
var entities = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func (r *Reporter) notify(v *state.View, event protocol.Event, text string) {
	var shown strings.Builder
	for _, char := range entities.Replace(text) {
		if unicode.IsGraphic(char) {
			shown.WriteRune(char)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(char), "'"))
		}
	}
	event.At, event.From, event.Text = time.Now().UTC(), v.Name, shown.String()
	r.webhook.Send(event)
}

// JobFinished tells the webhook.
func (r *Reporter) JobFinished(v *state.View, finished lease.Job) {
	if r.webhook.Wants(protocol.JobFinished) {
		// As a stranger sees it: arguments may hold secrets.
		job := r.DescribeJob(v, peer.Peer{}, finished)
		text := fmt.Sprintf("%s: job %s (%s) of lane %s (%s): %s", job.State, job.ID, job.Program, job.Lane, job.User, job.Reason)
		for _, check := range job.Checks {
			if check.Status != lease.CheckPassed {
				text += fmt.Sprintf("; it reported %s: %s", check.Name, check.Status)
			}
		}
		if job.StrangerCount > 0 {
			text += "; it did not have its card to itself"
		}
		r.notify(v, protocol.Event{ID: fmt.Sprint(protocol.JobFinished, "/", job.Hold), Kind: protocol.JobFinished, Job: &job}, text)
	}
}

// StrangerSeen tells the webhook.
func (r *Reporter) StrangerSeen(v *state.View, h lease.Held, s lease.Stranger) {
	if r.webhook.Wants(protocol.StrangerSeen) {
		id := fmt.Sprint(protocol.StrangerSeen, "/", s.Card, "/", h.ID, "/", s.PID)
		r.notify(v, protocol.Event{ID: id, Kind: protocol.StrangerSeen, Holder: new(describe.Holder(h))}, fmt.Sprintf("lane %s (%s): %s", h.Lane, h.User.Name, h.Disturbance(s)))
	}
}

// Remind tells the webhook what a holder's owner is told.
func (r *Reporter) Remind(v *state.View, h lease.Held, text string) {
	if r.webhook.Wants(protocol.Reminder) {
		id := fmt.Sprint(protocol.Reminder, "/", h.ID, "/", time.Now().UnixMilli())
		r.notify(v, protocol.Event{ID: id, Kind: protocol.Reminder, Holder: new(describe.Holder(h))}, fmt.Sprintf("lane %s (%s): %s", h.Lane, h.User.Name, text))
	}
}

// RaiseAlarms tells of this box's cards and, if no box with a lower id could, of those of the silent ones.
func (r *Reporter) RaiseAlarms(v *state.View) {
	if !r.webhook.Wants(protocol.Conflict) && !r.webhook.Wants(protocol.CardUndecidable) {
		return
	}
	now := time.Now()
	for _, card := range v.Plan.Cards() {
		r.inspect(v, card, false, now)
	}
	speaks := true
	for id, up := range v.Up {
		speaks = speaks && (id >= v.Self || !up.Notifies)
	}
	for _, box := range v.Others() {
		if _, up := v.Up[box.ID]; speaks && !up {
			for _, card := range v.PlanOf(box.ID, state.Question{}).Cards() {
				r.inspect(v, card, true, now)
			}
		}
	}
	maps.DeleteFunc(r.alarms, func(_ string, a *alarm) bool { return a.seen != now })
}

// inspect goes by holders and silence. An idle card is undecidable too until it is probed, which is no news.
func (r *Reporter) inspect(v *state.View, card lease.CardStatus, silent bool, now time.Time) {
	// A holder is undecidable for a moment after a restart or an election.
	const settling = 2 * time.Second
	raise := func(kind protocol.EventKind, hold lease.HoldID, after time.Duration) {
		id := fmt.Sprint(kind, "/", card.Card.ID(), "/", hold)
		if r.alarms[id] == nil {
			r.alarms[id] = &alarm{since: now}
		}
		a := r.alarms[id]
		a.seen = now
		if !a.sent && now.Sub(a.since) >= after && r.webhook.Wants(kind) {
			a.sent = true
			r.notify(v, protocol.Event{ID: fmt.Sprint(id, "/", a.since.Unix()), Kind: kind, Card: new(describe.Card(card))}, card.Card.ID()+" is "+card.Reason)
		}
	}
	if silent && len(card.Holders) == 0 {
		raise(protocol.CardUndecidable, "none", settling)
	}
	for _, h := range card.Holders {
		if h.Conflict && !silent {
			raise(protocol.Conflict, h.ID, 0)
		}
		if h.Judgement.Verdict == lease.Undecidable {
			raise(protocol.CardUndecidable, h.ID, settling)
		}
	}
}
