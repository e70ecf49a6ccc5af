package lease

import (
	"cmp"
	"slices"
	"time"
)

// Gathers reports whether the request is a job for several cards that several boxes could take. Only one of them at a time keeps cards for it.
func (r *Request) Gathers() bool { return len(r.Among) > 1 && (r.Needs() > 1 || r.All) }

// Favour says which box is to keep cards for each of these jobs, which are in the order of the queue: the one that is likely to serve it first.
// Each snapshot's queue has the requests that only its box can serve. A job is left out if no box could keep cards for it now.
//
// Every box works this out for itself. The cards that are kept for a job make its box the likelier, so the choice stands.
// It changes if that box waits for a holder with no time limit, while another's holders come and go in half the time that the job has waited.
// So a job is not stuck behind one holder that never ends. And where holds last at most L, its box is settled once it has waited 2L.
func Favour(jobs []*Request, boxes map[BoxID]Snapshot, now time.Time) map[HoldID]BoxID {
	favoured, boards, ahead := map[HoldID]BoxID{}, map[BoxID]*board{}, map[BoxID][]*Request{}
	for id, s := range boxes {
		boards[id] = newBoard(s, now)
		for i := range s.Queue {
			ahead[id] = append(ahead[id], &s.Queue[i].Request)
		}
	}
	for _, job := range jobs {
		var best *outlook
		for _, id := range job.Among {
			if boards[id] == nil {
				continue
			}
			if o := boards[id].outlook(job, ahead[id]); o != nil && (best == nil || o.compare(best) < 0) {
				best, favoured[job.ID] = o, id
			}
		}
		if id, found := favoured[job.ID]; found {
			ahead[id] = append(ahead[id], job)
		}
	}
	return favoured
}

// outlook is how a box stands for a job.
type outlook struct {
	// due is when it is likely to be served, and lacking how many cards must come free first. usable counts those that could.
	due             time.Duration
	lacking, usable int
}

func (o *outlook) compare(other *outlook) int {
	return cmp.Or(cmp.Compare(o.due, other.due), cmp.Compare(o.lacking, other.lacking), cmp.Compare(other.usable, o.usable))
}

// outlook is nil if the box could keep no cards for the job now.
func (b *board) outlook(job *Request, others []*Request) *outlook {
	r := new(job.sized(b.spots))
	usable := r.linkable(slices.DeleteFunc(slices.Clone(r.wanted(b.spots)), func(s *spot) bool { return s.hopeless(r) || s.bookingAgainst(r, b.now) != nil }))
	if len(usable) < r.Needs() || CannotFeed(*r, b.pool.total) != "" || b.policy.forbids(r, r.Needs()) != "" {
		return nil
	}
	needs := r.Needs()
	for _, other := range others {
		if other.Compare(job) < 0 && len(other.suited(usable)) > 0 {
			needs += other.sized(b.spots).Needs()
		}
	}
	brief := max(b.now.Sub(job.Since)/2, 1)
	likelyEnd := func(h *Held) time.Duration {
		if ends := b.leaves(h, time.Minute); ends != never || b.now.Sub(h.Granted) > brief {
			return max(ends, 1)
		}
		return brief
	}
	o := &outlook{due: never, lacking: needs, usable: len(usable)}
	openings := make([]opening, len(usable))
	for i, s := range usable {
		openings[i].calendar = &calendar{spot: s}
		if !s.taken(r) {
			o.lacking--
			continue
		}
		for _, h := range s.holders {
			openings[i].at = max(openings[i].at, likelyEnd(h))
		}
	}
	if chosen := r.firstOpenings(openings); needs <= len(openings) {
		o.due = max(chosen[len(chosen)-1].at, openings[needs-1].at, b.larder(likelyEnd).earliest(r.Resources))
	}
	return o
}
