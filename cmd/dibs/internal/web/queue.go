package web

import (
	"cmp"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

type queueView struct {
	Rows []queuedView
	// Found counts the requests on all pages, and Unread those that have not been looked at yet.
	Found, Unread int
	Searched      bool
	Pager         pager
}

func (queueView) template() string { return "queue" }

// queuedView is a request or, with Alike, the first of several.
type queuedView struct {
	likeness
	Place, LastPlace, Alike int
	ID                      lease.HoldID
	Note, Waited, Starts    string
}

// likeness is what the requests of one row have in common.
type likeness struct {
	owner
	Box, Wants, Cause, Counts string
	Kind                      lease.Kind
	Anywhere, Preemptible     bool
}

// IsJob is for the template.
func (l likeness) IsJob() bool { return l.Kind == lease.JobKind }

// waitsForNothing is true of an array whose last tasks run.
func waitsForNothing(q protocol.Queued) bool { return q.Counts != nil && q.Counts.Queued == 0 }

func unlisted(status *protocol.Status) int {
	count := -len(status.Queue)
	for _, box := range status.Boxes {
		count += box.Queued
	}
	return count
}

// wholeQueue goes on from the front of each box's queue with a status that has all of it, and is older.
func wholeQueue(front, whole *protocol.Status) []protocol.Queued {
	missing, known := map[string]int{}, map[lease.HoldID]bool{}
	for _, box := range front.Boxes {
		missing[box.Name] = box.Queued
	}
	for _, q := range front.Queue {
		missing[q.Box]--
		known[q.ID] = true
	}
	for _, card := range front.Cards {
		for _, h := range card.Holders {
			known[cmp.Or(h.Job, h.Hold)] = true
		}
	}
	// From the back, because most of what has left since was at the front.
	var rest []protocol.Queued
	for _, q := range slices.Backward(whole.Queue) {
		if missing[q.Box] > 0 && !known[q.ID] {
			missing[q.Box]--
			rest = append(rest, q)
		}
	}
	slices.Reverse(rest)
	return slices.Concat(front.Queue, rest)
}

// viewQueue puts alike requests into one row, except in a search, where somebody is looking for one of them.
func viewQueue(status *protocol.Status, at address, now time.Time) queueView {
	v := queueView{Unread: unlisted(status), Searched: !at.isZero()}
	var rows []queuedView
	places, rowOf := map[string]int{}, map[likeness]int{}
	for i := range status.Queue {
		q := &status.Queue[i]
		places[q.Box]++
		if waitsForNothing(*q) || v.Searched && !at.finds(subjectOf(q)) {
			continue
		}
		v.Found++
		like := likenessOf(q)
		if first, seen := rowOf[like]; seen && !v.Searched && q.Counts == nil {
			rows[first].add(q, places[q.Box])
			continue
		}
		rowOf[like] = len(rows)
		row := queuedView{likeness: like, Place: places[q.Box], ID: q.ID, Note: q.Note}
		row.Waited, row.Starts = span(now.Sub(q.Since)), within(q.EstimatedStart, now)
		rows = append(rows, row)
	}
	// The first page has the front of every box's queue, and not all of the first box's.
	slices.SortStableFunc(rows, func(a, b queuedView) int { return a.Place - b.Place })
	rows = rows[min(at.skipped(queueList), len(rows)):]
	v.Rows, v.Pager = rows[:min(rowsOnAPage, len(rows))], at.pager(queueList, len(rows) > rowsOnAPage)
	return v
}

func (row *queuedView) add(q *protocol.Queued, place int) {
	row.Alike, row.LastPlace = max(row.Alike, 1)+1, place
	if q.Note != row.Note {
		row.Note = ""
	}
}

func likenessOf(q *protocol.Queued) likeness {
	like := likeness{
		owner: owner{q.User, q.From, q.Lane}, Box: q.Box, Wants: wants(q.GPUs, q.MemoryMiB, q.Demands), Cause: q.ShortReason(),
		Kind: q.Kind, Anywhere: q.Anywhere, Preemptible: q.Preemptible,
	}
	if q.Counts != nil {
		like.Counts = q.Counts.String()
	}
	return like
}

func subjectOf(q *protocol.Queued) protocol.Subject {
	s := protocol.Subject{User: q.User, Lane: q.Lane, States: []string{string(lease.Queued)}}
	s.Texts = []string{string(q.ID), q.Note, q.Box, q.Program, q.Model}
	if q.Preemptible {
		s.States = append(s.States, "preemptible")
	}
	return s
}
