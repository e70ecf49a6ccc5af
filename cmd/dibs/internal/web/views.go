package web

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// span is to the minute.
func span(d time.Duration) string {
	switch {
	case d < time.Minute:
		return "<1m"
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	default:
		return lease.Span(d)
	}
}

func gib(m lease.MiB) string { return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(m)/1024), ".0") }

// hue picks one of the style sheet's colours, so that a lane has the same one everywhere.
func hue(user, lane string) uint32 {
	digest := fnv.New32a()
	fmt.Fprint(digest, user, "/", lane)
	return digest.Sum32() % 8
}

func who(user, from string) string { return strings.TrimSuffix(user+"@"+from, "@") }

type summaryView struct {
	Counts []stateCount
	Queued int
	// Alerts are the first of what a person has to look at, and More counts the rest.
	Alerts []alert
	More   int
}

type stateCount struct {
	State lease.CardState
	Cards int
}

type alert struct {
	// Anchor is the id of the card or the box.
	Anchor, Subject, Word, Text string
}

func (summaryView) template() string { return "summary" }

// kept is the page's word for a free card that an earlier waiter will get.
const kept lease.CardState = "kept"

func cardStates() []lease.CardState {
	return []lease.CardState{lease.CardFree, lease.CardHeld, lease.CardUndecidable, lease.CardBusy, lease.CardFault, lease.CardDraining}
}

func summarize(status protocol.Status) (v summaryView) {
	const mostAlerts = 8
	counts, silent := map[lease.CardState]int{}, map[string]bool{}
	for _, box := range status.Boxes {
		if v.Queued += box.Queued; box.State == protocol.BoxSilent || box.State == protocol.BoxIncompatible {
			silent[box.Name] = true
			v.Alerts = append(v.Alerts, alert{"box-" + box.Name, box.Name, string(lease.CardUndecidable), "The box is " + string(box.State) + ", so none of its cards is known to be free."})
		}
	}
	for _, c := range status.Cards {
		add := func(word, text string) { v.Alerts = append(v.Alerts, alert{"card-" + c.ID, c.ID, word, text}) }
		if c.Kept {
			c.State = kept
		}
		if counts[c.State]++; c.State == lease.CardFault {
			add("fault", c.Reason)
		}
		for _, h := range c.Holders {
			switch holder := fmt.Sprintf("Lane %s (%s)", h.Lane, who(h.User, h.From)); {
			case silent[c.Box]:
			case h.Conflict:
				add("conflict", holder+" may be using it beside another holder.")
			case h.Verdict == lease.Undecidable:
				add("undecidable", holder+" may still be using it: "+h.Reason+".")
			case h.OverMemory:
				add("over", holder+" uses more memory than it declared.")
			}
		}
	}
	for _, state := range append(cardStates(), kept) {
		if counts[state] > 0 || state == lease.CardFree || state == lease.CardHeld {
			v.Counts = append(v.Counts, stateCount{state, counts[state]})
		}
	}
	rank := func(a alert) int { return slices.Index([]string{"conflict", "undecidable", "fault", "over"}, a.Word) }
	slices.SortStableFunc(v.Alerts, func(a, b alert) int { return rank(a) - rank(b) })
	if v.More = max(0, len(v.Alerts)-mostAlerts); v.More > 0 {
		v.Alerts = v.Alerts[:mostAlerts]
	}
	return v
}

type boxView struct {
	Name    string
	State   protocol.BoxState
	Notices []string
	Cards   []cardView
}

func (boxView) template() string { return "box" }

type cardView struct {
	ID, Name string
	State    lease.CardState
	// Doubtful is also true of a held card with one undecidable holder among others.
	Doubtful, Idle bool
	Memory         string
	Utilization    *int
	// Used and Portions are in percent. Gauged says that there is a bar at all.
	Gauged             bool
	Used               int
	Portions           []portion
	Reason             string
	Holders            []holderView
	Warnings, Remedies []string
}

type portion struct {
	From, Width int
	Hue         uint32
}

type holderView struct {
	Lane, User, Note string
	Hue              uint32
	Verdict          lease.Verdict
	Reason           string
	Facts, Flags     []string
	Preemptible      bool
	// Ending is why dibs is ending it, if it is.
	Ending string
	Checks []lease.Check
}

func viewBox(box protocol.Box, cards []protocol.Card, now time.Time) boxView {
	v := boxView{Name: box.Name, State: box.State}
	if box.Draining != nil {
		v.Notices = append(v.Notices, "It grants nothing new: "+box.Draining.Reason)
	}
	if box.Notice != "" {
		v.Notices = append(v.Notices, box.Notice)
	}
	if total, held := box.Resources.Total, box.Resources.Held; held != (lease.Resources{}) {
		v.Notices = append(v.Notices, fmt.Sprintf("%d of %d cores and %s of %s GiB of RAM are held.", held.CPUs, total.CPUs, gib(held.RAM), gib(total.RAM)))
	}
	for _, c := range cards {
		if c.Box == box.Name {
			v.Cards = append(v.Cards, viewCard(c, now))
		}
	}
	return v
}

func viewCard(c protocol.Card, now time.Time) cardView {
	v := cardView{ID: c.ID, Name: *cmp.Or(c.Name, new("")), State: c.State, Doubtful: c.State == lease.CardUndecidable, Idle: c.Idle, Warnings: c.Warnings, Memory: "memory unknown"}
	v.Utilization = c.Utilization
	if c.Kept {
		v.State = kept
	}
	percent := func(m lease.MiB) int { return int(min(100, 100*m/max(*c.MemoryTotalMiB, 1))) }
	if v.Gauged = c.MemoryTotalMiB != nil && c.MemoryUsedMiB != nil; v.Gauged {
		v.Used, v.Memory = percent(*c.MemoryUsedMiB), fmt.Sprintf("%s of %s GiB in use", gib(*c.MemoryUsedMiB), gib(*c.MemoryTotalMiB))
	} else if !c.Probed {
		v.Memory = "unprobed: use outside dibs is not seen"
	}
	var declared lease.MiB
	for _, h := range c.Holders {
		v.Holders, v.Doubtful = append(v.Holders, viewHolder(h, now)), v.Doubtful || h.Verdict == lease.Undecidable
		if v.Gauged && h.MemoryMiB != nil && h.Inside == "" {
			v.Portions = append(v.Portions, portion{percent(declared), percent(declared+*h.MemoryMiB) - percent(declared), hue(h.User, h.Lane)})
			declared += *h.MemoryMiB
		}
	}
	if c.MemoryRoomMiB != nil && *c.MemoryRoomMiB > 0 && (declared > 0 || c.State == lease.CardBusy) {
		v.Memory += fmt.Sprintf(", room for %s", gib(*c.MemoryRoomMiB))
	}
	if len(c.Holders) == 0 && !strings.HasPrefix(c.Reason, "free") {
		v.Reason = c.Reason
	} else if c.Draining != nil {
		v.Reason = "draining: " + c.Draining.Reason
	}
	if v.Doubtful || c.State == lease.CardFault {
		v.Remedies = c.Remedies
	}
	return v
}

func viewHolder(h protocol.Holder, now time.Time) holderView {
	v := holderView{Lane: h.Lane, User: who(h.User, h.From), Note: h.Note, Hue: hue(h.User, h.Lane), Verdict: h.Verdict, Reason: h.Reason, Checks: h.Checks}
	v.Facts = []string{strings.TrimSpace(fmt.Sprint(h.Kind, " ", cmp.Or(h.Program, h.Lock[strings.LastIndexAny(h.Lock, `/\`)+1:]))), "for " + span(now.Sub(h.Since))}
	if h.Deadline != nil && !h.Overdue {
		v.Facts = append(v.Facts, span(h.Deadline.Sub(now))+" left")
	} else if h.TimeLimit != nil {
		v.Facts = append(v.Facts, "at most "+span(h.TimeLimit.Sub(now))+" left")
	}
	if h.IdleSince != nil {
		v.Facts = append(v.Facts, "idle for "+span(now.Sub(*h.IdleSince)))
	}
	if h.MemoryMiB != nil && h.MemoryUsedMiB != nil {
		v.Facts = append(v.Facts, fmt.Sprintf("%s of its %s GiB", gib(*h.MemoryUsedMiB), gib(*h.MemoryMiB)))
	} else if h.MemoryMiB != nil {
		v.Facts = append(v.Facts, fmt.Sprintf("has %s GiB", gib(*h.MemoryMiB)))
	}
	if h.Resources != (lease.Resources{}) {
		v.Facts = append(v.Facts, h.Amounts())
	}
	v.Facts = append(v.Facts, string(cmp.Or(h.Job, h.Hold)))
	for flag, set := range map[string]bool{"conflict": h.Conflict, "over": h.OverMemory, "overdue": h.Overdue, "stale": h.Stale} {
		if set {
			v.Flags = append(v.Flags, flag)
		}
	}
	slices.Sort(v.Flags)
	v.Preemptible = h.Preemptible
	if h.Eviction != nil {
		v.Ending = h.Eviction.Reason
	}
	return v
}

type queueView struct {
	Rows []queuedView
	More int
}

func (queueView) template() string { return "queue" }

type queuedView struct {
	Place                            int
	Box, Lane, User, Note            string
	Hue                              uint32
	What, Wants, Waited, Starts, Why string
	Preemptible                      bool
}

func viewQueue(status protocol.Status, now time.Time) (v queueView) {
	const mostRows = 200
	places := map[string]int{}
	for _, box := range status.Boxes {
		v.More += box.Queued
	}
	for _, q := range status.Queue {
		// One that has begun is among the jobs.
		if q.Counts != nil && q.Counts.Queued < q.Counts.Total() {
			v.More--
			continue
		}
		places[q.Box]++
		row := queuedView{What: fmt.Sprint(q.Kind, " ", q.ID), Place: places[q.Box], Box: q.Box, Lane: q.Lane, User: who(q.User, q.From), Note: q.Note, Hue: hue(q.User, q.Lane), Waited: span(now.Sub(q.Since)), Why: q.Reason, Preemptible: q.Preemptible}
		if q.Counts != nil {
			row.What = fmt.Sprintf("array %s, %s", q.ID, q.Counts)
		}
		if row.Wants = "1 card"; q.GPUs != 1 {
			row.Wants = fmt.Sprint(q.GPUs, " cards")
		}
		if q.MemoryMiB != nil {
			row.Wants = gib(*q.MemoryMiB) + " GiB of " + row.Wants
		}
		if q.Demanding() {
			row.Wants += ": " + q.Words()
		}
		if q.Anywhere {
			row.Box = "anywhere"
		}
		if q.EstimatedStart != nil {
			row.Starts = "within " + span(max(q.EstimatedStart.Sub(now)+time.Minute/2, time.Minute))
		}
		v.Rows = append(v.Rows, row)
	}
	// A large lab shows the front of every box's queue, and not all of the first box's.
	for deepest := mostQueued; len(v.Rows) > mostRows && deepest > 1; deepest-- {
		v.Rows = slices.DeleteFunc(v.Rows, func(row queuedView) bool { return row.Place >= deepest })
	}
	v.More -= len(v.Rows)
	return v
}

type jobsView struct{ Rows []jobView }

func (jobsView) template() string { return "jobs" }

// jobView has no arguments, folder or key. The page's readers are not all its owner.
type jobView struct {
	ID                                 lease.HoldID
	State                              lease.JobState
	Doubtful                           bool
	Lane, User, Note                   string
	Hue                                uint32
	Program, Where, Ran, Ended, Reason string
	Checks                             []lease.Check
}

func viewJobs(jobs []protocol.Job, now time.Time) (v jobsView) {
	for _, j := range jobs {
		row := jobView{
			ID: j.ID, State: j.State, Doubtful: j.Verdict != nil && *j.Verdict == lease.Undecidable, Lane: j.Lane, User: j.User, Note: j.Note, Hue: hue(j.User, j.Lane),
			Program: j.Program, Where: strings.Join(j.Cards, ", "), Checks: j.Checks,
		}
		if j.Started != nil {
			row.Ran = span(cmp.Or(j.Ended, &now).Sub(*j.Started))
		}
		if j.Ended != nil {
			row.Ended = span(now.Sub(*j.Ended)) + " ago"
		}
		if row.Doubtful || j.Counts != nil || j.State != lease.Running && j.State != lease.Succeeded {
			row.Reason = j.Reason
		}
		if j.Dir != "" {
			row.Reason = strings.Replace(row.Reason, "folder "+j.Dir, "folder (not shown)", 1)
		}
		v.Rows = append(v.Rows, row)
	}
	return v
}
