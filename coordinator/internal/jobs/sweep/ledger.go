// Package sweep has the two files in which a box keeps an array: what has become of each task, and the list that they are made from. It does no I/O.
package sweep

import (
	"iter"
	"slices"

	"github.com/dibs-gpu/dibs/lease"
)

// Stage is how far a task has come. The numbers are stored.
type Stage byte

// The stages from Succeeded on are the states in which a job ends.
const (
	// Pending is a task that nothing but the ledger knows of.
	Pending Stage = iota
	// Issued is one that is a job, and has not finished.
	Issued
	// Skipped is one that was pending when its array stopped.
	Skipped
	Succeeded
	Failed
	Cancelled
	TimedOut
	Lost
)

var states = []lease.JobState{lease.Queued, lease.Queued, lease.Cancelled, lease.Succeeded, lease.Failed, lease.Cancelled, lease.TimedOut, lease.Lost}

// State is the task's as a job.
func (s Stage) State() lease.JobState { return states[min(s, Lost)] }

// Mark is what the ledger has of a task. Serial and Ran are those of its latest attempt's lineage, but Ran counts that one too once it has finished.
type Mark struct {
	Stage       Stage
	Serial, Ran uint8
}

// MarkSize keeps a mark within one sector of a disk, so that a power cut cannot tear it.
const MarkSize = 4

// MostSerials is how many attempts a job can have.
const MostSerials = 250

// MarkAt reads one of a ledger's bytes.
func MarkAt(data []byte, index int) Mark {
	mark := data[index*MarkSize:]
	return Mark{Stage: Stage(mark[0]), Serial: mark[1], Ran: mark[2]}
}

// Bytes is the mark as it is stored.
func (m Mark) Bytes() []byte { return []byte{byte(m.Stage), m.Serial, m.Ran, 0} }

// Finished is the mark of a task whose last record this is.
func Finished(j lease.Job) Mark {
	stage := Lost
	if i := slices.Index(states[Succeeded:], j.State); i >= 0 {
		stage = Succeeded + Stage(i)
	}
	next := j.Next().Hold.Lineage
	return Mark{Stage: stage, Serial: uint8(next.Serial - 1), Ran: uint8(next.Ran)}
}

// Lineage is that of the attempt that the mark is about.
func (m Mark) Lineage(array *lease.Request, number int) lease.Lineage {
	l := array.TaskLineage(number)
	l.Serial, l.Ran, l.Round = int(m.Serial), int(m.Ran), array.Array.Round
	return l
}

// Ledger has a mark for each task.
type Ledger struct {
	data   []byte
	counts [Lost + 1]int
	// issued are in order. No task before next is pending.
	issued []int
	next   int
}

// NewLedger takes the bytes over. Those of a new array are all zero.
func NewLedger(data []byte) *Ledger {
	l := &Ledger{data: data}
	for index := range l.Size() {
		stage := l.At(index).Stage
		l.counts[min(stage, Lost)]++
		if stage == Issued {
			l.issued = append(l.issued, index)
		}
	}
	l.advance()
	return l
}

// Size is the number of tasks.
func (l *Ledger) Size() int { return len(l.data) / MarkSize }

// At returns the mark of the task at an index.
func (l *Ledger) At(index int) Mark { return MarkAt(l.data, index) }

// Set replaces it. Only Renewed makes a task pending again.
func (l *Ledger) Set(index int, m Mark) {
	l.counts[min(l.At(index).Stage, Lost)]--
	l.counts[m.Stage]++
	copy(l.data[index*MarkSize:], m.Bytes())
	switch at, listed := slices.BinarySearch(l.issued, index); {
	case m.Stage == Issued && !listed:
		l.issued = slices.Insert(l.issued, at, index)
	case m.Stage != Issued && listed:
		l.issued = slices.Delete(l.issued, at, at+1)
	}
	l.advance()
}

func (l *Ledger) advance() {
	for l.next < l.Size() && l.At(l.next).Stage != Pending {
		l.next++
	}
}

// Issued lists the indexes of those tasks, in order. It is good until the next Set.
func (l *Ledger) Issued() []int { return l.issued }

// Next is the index of the first pending task, or Size.
func (l *Ledger) Next() int { return l.next }

// Pending yields the indexes of those tasks, in order.
func (l *Ledger) Pending() iter.Seq[int] {
	return func(yield func(int) bool) {
		for index, left := l.next, l.counts[Pending]; left > 0; index++ {
			if l.At(index).Stage != Pending {
				continue
			}
			if !yield(index) {
				return
			}
			left--
		}
	}
}

// Counts has every unfinished task as queued.
func (l *Ledger) Counts() lease.Counts {
	c := l.counts
	return lease.Counts{
		Queued: c[Pending] + c[Issued], Succeeded: c[Succeeded], Failed: c[Failed], Cancelled: c[Skipped] + c[Cancelled], TimedOut: c[TimedOut], Lost: c[Lost],
	}
}

// Renewed returns the bytes of a ledger in which the chosen tasks that did not succeed are pending, and how many those are.
// stopped says that the array has ended, so that the other pending ones are to stay undone.
func (l *Ledger) Renewed(chosen func(index int) bool, stopped bool) (data []byte, count int) {
	data = slices.Clone(l.data)
	for index := range l.Size() {
		m := l.At(index)
		if m.Stage == Pending && stopped {
			m.Stage = Skipped
		}
		switch {
		case m.Stage < Skipped || m.Stage == Succeeded || m.Serial >= MostSerials || !chosen(index):
		case m.Stage == Skipped:
			m.Stage, count = Pending, count+1
		default:
			m.Stage, m.Serial, count = Pending, m.Serial+1, count+1
		}
		copy(data[index*MarkSize:], m.Bytes())
	}
	return data, count
}
