package coordinator

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// alarm is something wrong with a card, from when it was first seen until it has cleared.
type alarm struct {
	since, seen time.Time
	sent        bool
}

// In a chat, <!channel> in a lane's name would call everybody.
var entities = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func (d *daemon) notify(event protocol.Event, text string) {
	var shown strings.Builder
	for _, r := range entities.Replace(text) {
		if unicode.IsGraphic(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	event.At, event.From, event.Text = time.Now().UTC(), d.name, shown.String()
	d.webhook.Send(event)
}

func (d *daemon) notifyOfJob(finished lease.Job) {
	if d.webhook.Wants(protocol.JobFinished) {
		// As a stranger sees it: arguments may hold secrets.
		job := d.describeJob(peer.Peer{}, finished, explainer{})
		text := fmt.Sprintf("%s: job %s (%s) of lane %s (%s): %s", job.State, job.ID, job.Program, job.Lane, job.User, job.Reason)
		for _, check := range job.Checks {
			if check.Status != lease.CheckPassed {
				text += fmt.Sprintf("; it reported %s: %s", check.Name, check.Status)
			}
		}
		d.notify(protocol.Event{ID: fmt.Sprint(protocol.JobFinished, "/", job.ID), Kind: protocol.JobFinished, Job: &job}, text)
	}
}

// raiseAlarms tells of this box's cards and, if no box with a lower id could, of those of the silent ones.
func (d *daemon) raiseAlarms() {
	if !d.webhook.Wants(protocol.Conflict) && !d.webhook.Wants(protocol.CardUndecidable) {
		return
	}
	now := time.Now()
	for _, card := range d.plan.Cards() {
		d.inspect(card, false, now)
	}
	speaks := true
	for id, up := range d.state.Up {
		speaks = speaks && (id >= d.id || !up.Notifies)
	}
	for _, box := range d.others() {
		if _, up := d.state.Up[box.ID]; speaks && !up {
			for _, card := range d.planOf(box, 0).Cards() {
				d.inspect(card, true, now)
			}
		}
	}
	maps.DeleteFunc(d.alarms, func(_ string, a *alarm) bool { return a.seen != now })
}

// inspect goes by holders and silence. An idle card is undecidable too until it is probed, which is no news.
func (d *daemon) inspect(card lease.CardStatus, silent bool, now time.Time) {
	// A holder is undecidable for a moment after a restart or an election.
	const settling = 2 * time.Second
	raise := func(kind protocol.EventKind, hold lease.HoldID, after time.Duration) {
		id := fmt.Sprint(kind, "/", card.Card.ID(), "/", hold)
		if d.alarms[id] == nil {
			d.alarms[id] = &alarm{since: now}
		}
		a := d.alarms[id]
		if a.seen = now; !a.sent && now.Sub(a.since) >= after && d.webhook.Wants(kind) {
			a.sent = true
			d.notify(protocol.Event{ID: fmt.Sprint(id, "/", a.since.Unix()), Kind: kind, Card: new(cardOf(card))}, card.Card.ID()+" is "+card.Reason)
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
