package render

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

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
	return strings.Join(append(terms(h, now), alerts(h, idle, now)...), ", ")
}

// terms say what a hold is, and what it was granted.
func terms(h protocol.Holder, now time.Time) []string {
	facts := []string{strings.TrimSpace(string(h.Kind) + " " + h.Program)}
	if h.Job != "" {
		facts = append(facts, string(h.Job))
	}
	if !h.Overdue && h.Deadline != nil && h.Verdict != lease.Dead {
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
	if h.Eviction == nil && h.Preemptible {
		facts = append(facts, "preemptible")
	}
	if len(h.Checks) > 0 {
		facts = append(facts, "reports "+tally(h.Checks))
	}
	return facts
}

// alerts say what is amiss with a hold.
func alerts(h protocol.Holder, idle bool, now time.Time) (facts []string) {
	if h.Overdue {
		facts = append(facts, "overdue")
	}
	if h.Eviction != nil {
		facts = append(facts, "being ended ("+string(h.Eviction.Cause)+")")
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
	if h.IdleSince != nil {
		facts = append(facts, "idle for "+lease.Span(now.Sub(*h.IdleSince)))
	} else if idle {
		facts = append(facts, "idle")
	}
	return facts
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
