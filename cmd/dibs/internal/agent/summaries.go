package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// lines is a summary. Others' text cannot begin a line of it.
type lines []string

func (l *lines) add(format string, args ...any) {
	*l = append(*l, render.Text(fmt.Sprintf(format, args...)))
}

func (l *lines) addEach(format string, texts []string) {
	for _, text := range texts {
		l.add(format, text)
	}
}

func (l lines) String() string { return strings.Join(l, "\n") }

// within keeps as many as fit into so many bytes, and counts the rest.
func (l lines) within(size int, rest string) lines {
	for i, line := range l {
		if size -= len(line) + 1; size < 0 {
			return append(l[:i:i], fmt.Sprintf("and %d more %s", len(l)-i, rest))
		}
	}
	return l
}

// clip escapes a text, and shortens it to about so many bytes.
func clip(text string, size int) string {
	text = render.Text(text)
	if len(text) <= size {
		return text
	}
	return head(text, size) + "…"
}

func age(since time.Time) string { return lease.Span(time.Since(since)) }

func clock(t time.Time) string { return t.Local().Format("Jan 2 15:04") }

func countStates(cards []protocol.Card) string {
	counts := map[lease.CardState]int{}
	for _, c := range cards {
		counts[c.State]++
	}
	var parts []string
	for _, state := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[state], " ", state))
	}
	return strings.Join(parts, ", ")
}

func (s status) summary() string {
	const mostQueued = 3
	var text, own, others, queue lines
	text.add("you are lane %s; cards: %s", s.Lane, countStates(s.Cards))
	if s.Stale != "" {
		text.add("this is only the last known state, and nothing can be granted: %s", clip(s.Stale, 200))
	}
	// What an agent can use, or must not take for free, comes before a cut.
	for _, card := range s.Cards {
		if card.State != lease.CardHeld || slices.ContainsFunc(card.Holders, func(h protocol.Holder) bool { return h.Lane == s.Lane }) {
			own.add("%s", cardLine(card))
		} else {
			others.add("%s", cardLine(card))
		}
	}
	text = append(text, slices.Concat(own, others).within(4600, "cards; give box or detail")...)
	var queued int
	for _, box := range s.Boxes {
		queued += box.Queued
	}
	if len(s.Bookings) > 0 {
		text.add("%d bookings; work with no timeout does not start on a booked card", len(s.Bookings))
	}
	text.add("%d queued", queued)
	for i, q := range s.Queue {
		if i < mostQueued || q.Lane == s.Lane {
			queue.add("%s %s of lane %s, %d GPU on %s", q.Kind, q.ID, clip(q.Lane, 24), q.GPUs, q.Box)
		}
	}
	return append(text, queue.within(500, "of yours")...).String()
}

func cardLine(c protocol.Card) string {
	switch len(c.Holders) {
	case 0:
		if c.State == lease.CardFree && !c.Kept {
			return strings.TrimSpace(fmt.Sprintf("%s free %s", c.ID, clip(*cmp.Or(c.Name, new("")), 30)))
		}
		return c.ID + " " + clip(c.Reason, 120)
	case 1:
		h := c.Holders[0]
		line := fmt.Sprintf("%s %s: %s (%s) %s", c.ID, c.State, clip(h.Lane, 24), clip(h.User, 12), age(h.Since))
		if h.Note != "" {
			line += fmt.Sprintf(" %q", clip(h.Note, 16))
		}
		return line
	default:
		var lanes []string
		for _, h := range c.Holders {
			lanes = append(lanes, h.Lane)
		}
		return fmt.Sprintf("%s %s: %s", c.ID, c.State, clip(strings.Join(slices.Compact(lanes), ", "), 50))
	}
}

func (c checked) summary() string {
	var text lines
	text.add("%s: %s", c.Answer, clip(c.Reason, 600))
	if len(c.Cards) > 1 {
		var ids []string
		for _, card := range c.Cards {
			ids = append(ids, card.ID)
		}
		text.add("%s: %s", countStates(c.Cards), clip(strings.Join(ids, " "), 120))
	}
	return text.String()
}

func (r reserved) summary() string {
	var text lines
	switch {
	case r.Answer == granted:
		text.add("granted: %s until %s, as hold %s", strings.Join(r.Cards, ","), clock(*r.Deadline), r.Hold)
		if r.MemoryMiB > 0 {
			text.add("stay within %s on each card", r.MemoryMiB)
		}
		prefix := []string{"env"}
		for _, name := range r.Unset {
			prefix = append(prefix, "-u", name)
		}
		for _, name := range slices.Sorted(maps.Keys(r.Environment)) {
			prefix = append(prefix, name+"="+render.ShellWord(r.Environment[name]))
		}
		text.add("put this before each GPU command: %s", strings.Join(prefix, " "))
		if r.Reason != "" {
			text.add("%s", r.Reason)
		}
	case r.Position > 0:
		text.add("%s, number %d in the queue: %s", r.Answer, r.Position, clip(r.Reason, 400))
		if r.EstimatedStart != nil {
			text.add("expected by %s", clock(*r.EstimatedStart))
		}
		text.add("you hold nothing yet; call reserve again within 2 minutes to keep your place")
	default:
		text.add("%s: %s", r.Answer, clip(r.Reason, 400))
	}
	if len(r.AlsoHolding) > 0 {
		text.add("your earlier reservations: %s", r.AlsoHolding)
	}
	return text.String()
}

func (c changed) summary() string {
	var text lines
	for _, h := range c.Holds {
		if c.Released {
			text.add("released %s (%s)", strings.Join(h.Cards, ","), h.Hold)
		} else {
			text.add("%s is yours until %s (%s)", strings.Join(h.Cards, ","), clock(*h.Deadline), h.Hold)
		}
		for _, stranger := range h.Strangers {
			text.add("it was not yours alone: %s", stranger)
		}
	}
	if c.Withdrawn > 0 {
		text.add("you have left the queue")
	}
	return cmp.Or(text.String(), "you held nothing")
}

// standing says how far a job has come, in about 170 bytes at most unless it has finished.
func standing(j protocol.Job) string {
	switch {
	case j.State.Finished():
		return fmt.Sprintf("%s: %s", j.State, clip(j.Reason, 400))
	case j.State == lease.Running && j.Started != nil && j.Counts == nil && j.CancelledBy == nil && *cmp.Or(j.Verdict, new(lease.Alive)) == lease.Alive:
		return fmt.Sprintf("running for %s on %s", age(*j.Started), clip(cmp.Or(strings.Join(j.Cards, ","), "no card"), 60))
	default:
		return fmt.Sprintf("%s: %s", j.State, clip(j.Reason, 110))
	}
}

func (j job) summary() string {
	var text lines
	text.add("job %s %s", j.Job.ID, standing(j.Job))
	if j.Unchanged {
		text.add("this call changed nothing")
	}
	if j.Job.Attempt > 1 && j.Job.Counts == nil {
		text.add("attempt %d", j.Job.Attempt)
	}
	text.addEach("%s", j.Notices)
	if !j.Finished {
		return text.String()
	}
	text.addEach("%s", slices.DeleteFunc(slices.Clone(j.Job.Notices), func(notice string) bool { return slices.Contains(j.Notices, notice) }))
	var passed int
	var failed lines
	for _, c := range j.Job.Checks {
		if c.Status == lease.CheckPassed {
			passed++
		} else {
			failed.add("it reported %s: %s %s", c.Name, c.Status, clip(c.Detail, 200))
		}
	}
	text = append(text, failed.within(1200, "checks that did not pass")...)
	if passed > 0 {
		text.add("checks that it reported as passed: %d", passed)
	}
	if j.StderrTail != "" {
		text = append(text, "the end of its stderr:", j.StderrTail)
	}
	return text.String()
}

func (l jobList) summary() string {
	var text lines
	for _, j := range l.Jobs {
		what := cmp.Or(j.Key, j.Entry, render.CommandLine(j.Command), j.Program)
		if len(j.Params) > 0 {
			what = strings.TrimPrefix(fmt.Sprint(j.Params), "map")
		}
		text.add("%s lane %s, %s: %s", j.ID, clip(j.Lane, 24), clip(what, 50), clip(standing(j), 70))
	}
	if l.More {
		text.add("there are more; give skip")
	}
	return cmp.Or(text.String(), "no jobs")
}

func (a acted) summary() string {
	text := lines{"there was nothing to do"}
	if a.Changed {
		text = lines{"done"}
	}
	if len(a.Revived) > 0 {
		text.add("queued again with it: %s", clip(fmt.Sprint(a.Revived), 200))
	}
	text.addEach("%s", a.Notices)
	return text.within(1000, "notices").String()
}

func (l logPart) summary() string {
	state := "more may come"
	if l.Finished {
		state = "finished"
	}
	return fmt.Sprintf("offset %d, next_offset %d, size %d, %s\n%s", l.Offset, l.NextOffset, l.Size, state, l.Text)
}
