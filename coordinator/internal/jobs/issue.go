package jobs

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/sweep"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// resume ends the pauses that are over, as far as there are places, and returns how many places are left.
// The ledger notes each first, because a restored store may show a pause that has ended since.
func (r *round) resume(request lease.Request, a *array, seen survey) (places int, err error) {
	places = cmp.Or(request.Array.MaxRunning, math.MaxInt32) - len(a.Issued()) + seen.placeless
	for _, task := range seen.due {
		id, lineage := task.request.ID, task.request.Lineage
		placeless := lineage.Serial > int(a.At(task.index).Serial)
		if placeless && places <= 0 || slices.Contains(r.acted, id) || !r.change.Roomy() {
			continue
		}
		if placeless {
			mark := sweep.Mark{Stage: sweep.Issued, Serial: uint8(lineage.Serial), Ran: uint8(lineage.Ran)}
			if err := r.mark(request.ID, a, []marking{{task.index, mark}}); err != nil {
				return 0, err
			}
			places--
		}
		task.request.Begin = time.Time{}
		r.change.AmendRequest(task.request)
		r.resumed = append(r.resumed, id)
	}
	return places, nil
}

// refill keeps a task ready for each box, and one more. Each goes to the back of the queue, so other work waits for no more than those.
func (r *round) refill(request lease.Request, a *array, seen survey, places int) error {
	room := min(mostIdle-seen.idle, places)
	if room <= 0 || a.Next() == a.Size() || seen.ready > len(r.tx.Boxes) {
		return nil
	}
	// Many tasks that could all start now would keep the lock for long.
	if r.agenda.budget <= 0 {
		r.agenda.backlog.add(request.ID)
		return nil
	}
	template, err := r.spool.Entry(request.ID)
	if err != nil {
		return err
	}
	room = min(room, max(len(template.Boxes), 1)+1-seen.ready)
	var indexes []int
	for index := range a.Pending() {
		if len(indexes) >= room {
			break
		}
		indexes = append(indexes, index)
	}
	r.agenda.budget -= len(indexes)
	template.Job.Hold.Request = request
	return r.issue(r.tx, template, a, indexes, lease.User{})
}

// issue makes jobs of pending tasks. Unless cancel is zero, they are cancelled from the start.
func (m *Manager) issue(tx *state.Tx, template spool.Entry, a *array, indexes []int, cancel lease.User) error {
	if len(indexes) == 0 {
		return nil
	}
	array := template.Job
	environment, err := m.spool.Environment(array.Hold.ID)
	if err := cmp.Or(err, m.spool.CheckRoom()); err != nil {
		return err
	}
	var markings []marking
	for _, index := range indexes {
		mark := a.At(index)
		lines, err := m.readEntries(array.Hold.ID, a.spec, index, 1)
		if err != nil {
			return err
		}
		mark.Stage = sweep.Issued
		entry := taskEntry(template, TaskOf(array, index, mark, strings.TrimSuffix(string(lines), "\n")))
		entry.Job.Hold.Cancel = cancel
		m.Cards.Stamp(tx, &entry.Job.Hold.Request)
		if err := tx.CheckRoomForJob(sizeOf(entry.Job), 0); err != nil {
			return err
		}
		if err := m.addTask(tx, entry, environment); err != nil {
			return err
		}
		markings = append(markings, marking{index, mark})
		m.arrayOf[entry.Job.Hold.ID] = array.Hold.ID
	}
	return m.mark(array.Hold.ID, a, markings)
}

// addTask replaces an entry that a crash left without its mark. One that has come further stays, for a disk that has lost the mark.
func (m *Manager) addTask(tx *state.Tx, entry spool.Entry, environment [][]byte) error {
	id := entry.Job.Hold.ID
	if j := m.jobs[id]; j != nil && j.UnderWay() || tx.Unfinished(id) || m.spool.Finished(id) != nil {
		m.agenda.later.add(entry.Job.Hold.Lineage.Array)
		return nil
	}
	m.disown(id)
	if err := m.spool.Add(entry, environment); err != nil {
		return err
	}
	m.adopt(entry, false)
	return nil
}

func taskEntry(template spool.Entry, task lease.Job) spool.Entry {
	task.State, task.Reason, task.Hold.Among = "", "", template.Boxes
	task.Fingerprint = protocol.Fingerprint(task)
	template.Job, template.Here = task, len(template.Boxes) == 0
	template.Follows, template.Boxes, template.Forgiven = "", nil, 0
	return template
}
