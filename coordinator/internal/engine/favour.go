package engine

import (
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/cards"
	"github.com/dibs-gpu/dibs/coordinator/internal/queue"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// favouring is what the view's Favoured was worked out for, and when.
type favouring struct {
	jobs queue.Line
	at   time.Time
}

// favour settles which box keeps cards for each job that gathers them. It goes by the store alone, also for this box, so that all boxes agree.
func (e *Engine) favour(tx *state.Tx) {
	const life, mostAhead = time.Second / 4, 64
	jobs, now := e.gatherers(tx.View), time.Now()
	if len(jobs) == 0 {
		tx.Favoured, e.favouring = nil, favouring{}
		return
	}
	if slices.Equal(jobs, e.favouring.jobs) && now.Sub(e.favouring.at) < life {
		return
	}
	boxes := map[lease.BoxID]lease.Snapshot{}
	for id := range tx.Boxes {
		if tx.StateOf(id) != protocol.BoxUp {
			continue
		}
		resources := tx.ResourcesAt(id)
		s := lease.Snapshot{
			Slots: cards.Sighted(tx.View, id, true, now), Holds: slices.Concat(e.Holds.On(tx.View, id), tx.Sights[id].Legacy),
			DrainedCards: tx.DrainedCards(id), Cores: resources.CPUs, RAM: resources.RAM, Policy: tx.PolicyAt(id),
		}
		for _, r := range queue.Line(tx.Queue(id)).First(mostAhead) {
			if len(r.Among) < 2 && r.Array == nil && !r.Deferred() && (r.Kind == lease.JobKind || tx.Present[r.ID]) {
				s.Queue = append(s.Queue, lease.Waiter{Request: *r})
			}
		}
		boxes[id] = s
	}
	tx.Favoured, e.favouring = lease.Favour(jobs, boxes, now), favouring{jobs, now}
}

// gatherers lists the first of them that could start. Of one class it takes no more than there are boxes, which could keep cards for no more.
func (e *Engine) gatherers(v *state.View) (jobs queue.Line) {
	const most = 32
	for class := range v.Index.Classes() {
		if first := class[0]; !first.Gathers() || first.Deferred() {
			continue
		}
		ready := slices.DeleteFunc(slices.Clone(class.First(most)), func(r *lease.Request) bool {
			presence, _ := e.Jobs.Presence(v, r, "", nil)
			return presence < lease.Returning
		})
		jobs = append(jobs, ready.First(len(class[0].Among))...)
	}
	slices.SortFunc(jobs, (*lease.Request).Compare)
	return jobs.First(most)
}
