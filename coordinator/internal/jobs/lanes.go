package jobs

import (
	"context"
	"fmt"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func checkLanes(who peer.Peer, here lease.BoxID, jobs []lease.Job, verb string) error {
	for _, job := range jobs {
		if err := who.CheckLane(job.Hold.Request, here, verb); err != nil {
			return err
		}
	}
	return nil
}

// checkFilter refuses a guarded caller a filter for another user's jobs, which would cover none.
func checkFilter(who peer.Peer, s *protocol.Selection, verb string) error {
	if user := strings.TrimSpace(s.User); who.Caller.Guard && user != "" && user != who.User.Name {
		return protocol.Errorf(protocol.NotAllowed, "lanes.guard does not let you %s another user's jobs", verb).With("leave out --user; only a person may overrule the guard")
	}
	return nil
}

// tellOwners leaves one notice for each other lane that has jobs among those that were changed. done says what the caller did.
func (m *Manager) tellOwners(ctx context.Context, who peer.Peer, jobs []lease.Job, changed []lease.HoldID, done string) {
	untold := map[lease.HoldID]bool{}
	for _, name := range changed {
		untold[name] = true
	}
	m.box.Update(ctx, func(tx *state.Tx) {
		byOwner := map[string][]lease.Request{}
		for _, job := range jobs {
			if r := job.Hold.Request; untold[r.JobName()] && !who.Owns(r, tx.Self) {
				owner := r.User.Name + "\n" + r.Addressee()
				byOwner[owner], untold[r.JobName()] = append(byOwner[owner], r), false
			}
		}
		for _, requests := range state.InOrder(byOwner) {
			what := "job " + string(requests[0].JobName())
			if len(requests) > 1 {
				what += fmt.Sprintf(" and %d more", len(requests)-1)
			}
			text := who.Actor().Did(done + " your " + what)
			m.box.Log.Info("acted on another lane's jobs", "lane", requests[0].Lane, "act", text)
			tx.Notify(requests[0], text)
		}
	})
}

// A key names one job of a user. Under the guard, the first lane to use it has that job, so that a later agent or a person finds it.
// Each other lane gets a job of its own.

func laneKeyedID(who peer.Peer, key string) lease.HoldID {
	return protocol.KeyedJobID(who.User.Name+"\n"+who.Caller.Lane, key)
}

// keyedIDs lists the ids that a key may stand for, the caller's own first.
func keyedIDs(who peer.Peer, key string) []lease.HoldID {
	if who.Caller.Guard {
		return []lease.HoldID{laneKeyedID(who, key), protocol.KeyedJobID(who.User.Name, key)}
	}
	return []lease.HoldID{protocol.KeyedJobID(who.User.Name, key)}
}

// keepKeyApart gives a submission its lane's own id, if another lane has its key.
func keepKeyApart(v *state.View, b *submission) error {
	if !b.who.Caller.Guard || b.Key == "" || b.added != nil {
		return nil
	}
	id := laneKeyedID(b.who, b.Key)
	own, err := v.Job(id)
	if err != nil {
		return err
	}
	first, err := v.Job(protocol.KeyedJobID(b.who.User.Name, b.Key))
	switch {
	case own != nil:
		b.entry.Job.Hold.ID = id
	case first != nil && !first.Hold.OfLane(b.who.Caller.Lane):
		b.entry.Job.Hold.ID = id
		b.keyNotice = fmt.Sprintf("lane %s has job %s under the same --id; this is another, which that --id names only in lane %s", first.Hold.Lane, first.Hold.ID, b.who.Caller.Lane)
	}
	return err
}
