package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// LongestQueue is how many requests Status lists for each box.
const LongestQueue = 100

// Status lists the cards, with one row for each holder, and then the queue.
func Status(status protocol.Status, now time.Time, style Style) string {
	cards := newTable(4, "CARD", "NAME", "MEMORY", "UTIL", "STATE", "HOLD", "LANE", "USER", "FOR", "PID", "WHAT", "NOTE")
	for _, c := range status.Cards {
		about := []string{c.ID, *cmp.Or(c.Name, new("")), memory(c), utilization(c), string(c.State)}
		if len(c.Holders) == 0 {
			cards.add(about...)
		}
		explain := c.Kept || c.Draining != nil || c.State != lease.CardFree && c.State != lease.CardHeld && c.State != lease.CardDraining
		for _, h := range c.Holders {
			cards.add(append(about, string(h.Hold), h.Lane, who(h.User, h.From), lease.Span(now.Sub(h.Since)), number(h.PID), what(h, c.Idle, now), brief(h.Note))...)
			about = make([]string, len(about))
			explain = explain || h.Overdue || h.Conflict || h.Verdict == lease.Undecidable
		}
		// One line about a silent box does for all of its idle cards, and the heading of a stale page for all of its holds too.
		silent := slices.ContainsFunc(status.Boxes, func(b protocol.Box) bool { return b.Name == c.Box && b.State == protocol.BoxSilent })
		if explain && (!silent || len(c.Holders) > 0 && status.Stale == nil) {
			cards.note(c.Reason)
			cards.note(c.Remedies...)
		}
		for _, warning := range c.Warnings {
			cards.note("warning: " + warning)
		}
	}
	for _, h := range status.Cardless {
		cards.add(h.Box+", no card", "", "", "", h.Verdict.String(), string(h.Hold), h.Lane, h.User, lease.Span(now.Sub(h.Since)), number(h.PID), what(h, false, now), brief(h.Note))
	}
	page := staleness(status.Stale)
	if len(status.Cards)+len(status.Cardless) > 0 {
		page += cards.fit(style, "NAME", "PID", "HOLD", "USER").render(style)
	}
	if len(status.Excluded) > 0 {
		page += Text("gpu.exclude leaves out "+strings.Join(status.Excluded, ", ")) + "\n"
	}
	for _, box := range status.Boxes {
		if box.Resources.Held != (lease.Resources{}) {
			page += resources(box)
		}
	}
	if len(status.Queue) > 0 {
		queue := newTable(noColumn, "QUEUE", "BOX", "ID", "LANE", "USER", "GPUS", "MEMORY", "NEEDS", "WAITING", "STARTS", "NOTE", "BECAUSE")
		places, hidden := map[string]int{}, 0
		for _, box := range status.Boxes {
			hidden += max(0, box.Queued-LongestQueue)
		}
		for _, q := range status.Queue {
			box := ""
			if places[q.Box]++; len(status.Boxes) > 1 {
				box = q.Box
			}
			if q.Anywhere {
				box = "anywhere"
			}
			if places[q.Box] > LongestQueue {
				continue
			}
			queue.add(strconv.Itoa(places[q.Box]), box, string(q.ID), q.Lane, who(q.User, q.From), strconv.Itoa(q.GPUs), amount(q.MemoryMiB), needs(q.Demands, q.Consent),
				lease.Span(now.Sub(q.Since)), Estimate(*cmp.Or(q.EstimatedStart, new(time.Time)), now), brief(q.Note), q.Reason)
		}
		if hidden > 0 {
			queue.note(fmt.Sprintf("and %d more; dibs jobs and dibs status --json list them", hidden))
		}
		page += "\n" + queue.fit(style, "ID").render(style)
	}
	if len(status.Bookings) > 0 {
		page += "\n" + Bookings(status.Bookings, style)
	}
	if len(status.Legacy) > 0 {
		page += "\n" + Locks(status.Legacy, style)
	}
	for _, box := range status.Boxes {
		if box.State == protocol.BoxSilent && status.Stale == nil {
			box.Notice = "silent, so none of its cards is granted, and its holds stay until it speaks or a person forces them"
		}
		if box.Draining != nil {
			page += "\n" + Text(box.Name+" grants nothing new: "+box.Draining.Reason) + "\n" + indented(box.Draining.Remedies)
		}
		if box.Notice != "" {
			page += "\n" + Text(box.Name+": "+box.Notice) + "\n"
		}
	}
	return page
}

func staleness(stale *protocol.Stale) string {
	if stale == nil {
		return ""
	}
	heading := "STALE: this box has no record of the lab's state"
	if stale.AgeSeconds != nil {
		heading = fmt.Sprintf("STALE: this is the last known state, from %s ago", lease.Span(time.Duration(*stale.AgeSeconds)*time.Second))
	}
	return heading + "\n" + indented(append([]string{stale.Reason}, stale.Remedies...)) + "\n"
}

func indented(lines []string) (page string) {
	for _, line := range lines {
		page += "    " + Text(line) + "\n"
	}
	return page
}

func who(user, from string) string {
	if from == "" {
		return user
	}
	return user + "@" + from
}

func memory(c protocol.Card) string {
	switch {
	case !c.Probed:
		return "unprobed"
	case c.MemoryTotalMiB == nil && c.MemoryUsedMiB == nil:
		return "unknown"
	default:
		return cmp.Or(number(c.MemoryUsedMiB), "?") + "/" + cmp.Or(number(c.MemoryTotalMiB), "?") + " MiB"
	}
}

func what(h protocol.Holder, idle bool, now time.Time) string {
	facts := []string{strings.TrimSpace(string(h.Kind) + " " + h.Program)}
	if h.Job != "" {
		facts = append(facts, string(h.Job))
	}
	if h.Overdue {
		facts = append(facts, "overdue")
	} else if h.Deadline != nil && h.Verdict != lease.Dead {
		facts = append(facts, lease.Span(h.Deadline.Sub(now))+" left")
	}
	if h.TimeLimit != nil && h.TimeLimit.After(now) && h.Verdict != lease.Dead {
		facts = append(facts, "at most "+lease.Span(h.TimeLimit.Sub(now))+" left")
	}
	if share := portion(h); share != "" {
		facts = append(facts, share)
	}
	if h.Resources != (lease.Resources{}) {
		facts = append(facts, h.Amounts())
	}
	if h.Eviction != nil {
		facts = append(facts, "being ended ("+string(h.Eviction.Cause)+")")
	} else if h.Preemptible {
		facts = append(facts, "preemptible")
	}
	if h.Conflict {
		facts = append(facts, "conflict")
	}
	if h.Verdict == lease.Dead {
		facts = append(facts, "ended")
	}
	if h.Stale {
		facts = append(facts, "stale")
	}
	if len(h.Checks) > 0 {
		facts = append(facts, "reports "+tally(h.Checks))
	}
	if h.IdleSince != nil {
		facts = append(facts, "idle for "+lease.Span(now.Sub(*h.IdleSince)))
	} else if idle {
		facts = append(facts, "idle")
	}
	return strings.Join(facts, ", ")
}

func utilization(c protocol.Card) string {
	if c.Utilization == nil {
		return ""
	}
	return fmt.Sprintf("%d%%", *c.Utilization)
}

// portion says how much of a shared card a holder has.
func portion(h protocol.Holder) string {
	switch {
	case h.MemoryMiB == nil && !h.OverMemory:
		return ""
	case h.MemoryUsedMiB == nil:
		return amount(h.MemoryMiB)
	case h.MemoryMiB == nil:
		return "OVER, at " + amount(h.MemoryUsedMiB)
	case h.OverMemory:
		return fmt.Sprintf("OVER, at %d of %s", *h.MemoryUsedMiB, *h.MemoryMiB)
	default:
		return fmt.Sprintf("%d of %s", *h.MemoryUsedMiB, *h.MemoryMiB)
	}
}

func amount(m *lease.MiB) string {
	if m == nil {
		return ""
	}
	return m.String()
}

// Estimate says when a waiter is expected to start. It is empty for the zero time.
func Estimate(start, now time.Time) string {
	switch {
	case start.IsZero():
		return ""
	case start.Sub(now) < time.Second:
		return "any moment"
	default:
		return "within " + lease.Span(start.Sub(now))
	}
}

func number[N ~int | ~int64](n *N) string {
	if n == nil {
		return ""
	}
	return strconv.FormatInt(int64(*n), 10)
}

// History lists ended holds, in local time.
func History(history protocol.History, style Style) string {
	t := newTable(6, "ENDED", "HOLD", "CARDS", "LANE", "USER", "FOR", "HOW", "EXIT", "WHAT", "NOTE")
	for _, e := range history.Holds {
		kind := strings.TrimSpace(string(e.Kind) + " " + e.Program)
		if e.Job != "" {
			kind += ", " + string(e.Job)
		}
		if e.DespiteBusy {
			kind += ", despite busy"
		}
		if share := portion(e.Holder); share != "" {
			kind += ", " + share
		}
		t.add(e.Until.Local().Format(time.DateTime), string(e.Hold), strings.Join(e.Cards, ","), e.Lane, who(e.User, e.From),
			lease.Span(e.Until.Sub(e.Since)), string(e.How), number(e.ExitCode), kind, brief(e.Note))
		for _, c := range e.Checks {
			t.note(strings.TrimSuffix(fmt.Sprintf("it reported %s: %s: %s", c.Name, c.Status, brief(c.Detail)), ": "))
		}
		t.note(strangers(e.Disturbed)...)
		switch by := cmp.Or(e.EndedBy, &lease.Actor{}); {
		case e.Eviction != nil && e.ForcedBy == nil:
			t.note(e.Eviction.Reason)
		case e.ForcedBy != nil && e.ForceReason != nil:
			t.note(fmt.Sprintf("forced by %s while %s: %s", lease.Actor{User: *e.ForcedBy, Lane: by.Lane}, e.Verdict, *e.ForceReason))
		case by.User != "" && e.Kind == lease.JobKind:
			t.note(by.Did("cancelled it"))
		case by.User != "" && (by.User != e.User || by.Lane != e.Lane):
			t.note(by.Did("released it"))
		}
	}
	return t.render(style)
}

// strangers has a line for each.
func strangers(d protocol.Disturbed) (lines []string) {
	for _, s := range d.Strangers {
		line := fmt.Sprintf("%s, seen from %s to %s", s, s.First.Local().Format(time.DateTime), s.Last.Local().Format(time.DateTime))
		if s.Peak > 0 {
			line += ", with up to " + s.Peak.String()
		}
		lines = append(lines, line)
	}
	if more := d.StrangerCount - len(d.Strangers); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more processes", more))
	}
	return lines
}

// Diagnosis lists the doctor's findings.
func Diagnosis(diagnosis protocol.Diagnosis, style Style) string {
	t := newTable(0, "RESULT", "CHECK", "DETAIL")
	for _, f := range diagnosis.Findings {
		t.add(string(f.Level), f.Subject, f.Detail)
		t.note(f.Remedies...)
	}
	return t.render(style)
}
