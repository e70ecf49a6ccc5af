package sim

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/coordinator/internal/sim/memetcd"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// claim tells apart the times that a hold was in a store.
type claim struct {
	store   *memetcd.Server
	created int64
}

// claim is zero if the store has no such hold.
func (w *world) claim(id lease.HoldID) (found claim) {
	w.direct(func(ctx context.Context, etcd *clientv3.Client) error {
		response, err := etcd.Get(ctx, "/dibs/live/claim/"+string(id))
		if err == nil && len(response.Kvs) > 0 {
			found = claim{w.store, response.Kvs[0].CreateRevision}
		}
		return err
	})
	return found
}

func (w *world) atRest() bool { return w.mended && w.clients == 0 && w.unrest() == "" }

// unrest names what is still going on, or is "" once every card has come back and every job has ended.
func (w *world) unrest() string {
	var found []string
	for _, m := range w.machines {
		for id := range state.InOrder(m.active) {
			found = append(found, m.name+" has job "+string(id))
		}
		if m.coordinator.crashed() || len(m.holds)+len(m.queued)+len(m.kept)+len(m.releases) > 0 {
			found = append(found, m.name+" is down, or has entries in its journal")
		}
	}
	if len(found) > 0 && time.Since(w.began) < restTime {
		return found[0]
	}
	w.direct(func(ctx context.Context, etcd *clientv3.Client) error {
		response, err := etcd.Get(ctx, "/dibs/", clientv3.WithPrefix())
		if err != nil {
			return err
		}
		for _, kv := range response.Kvs {
			switch key := string(kv.Key); path.Dir(key) {
			case "/dibs/live/claim", "/dibs/live/request", "/dibs/live/forced":
				found = append(found, key)
			case "/dibs":
				behind := func(m *machine) bool { return m.replayed != string(kv.Value) }
				if key == "/dibs/epoch" && slices.ContainsFunc(w.machines, behind) {
					found = append(found, "a box has not recovered into this store")
				}
			}
		}
		return nil
	})
	return strings.Join(found, ", ")
}

// checkJobs is for a lab at rest.
func (w *world) checkJobs() {
	w.direct(func(ctx context.Context, etcd *clientv3.Client) error {
		s, err := store.Open(ctx, etcd, store.Options{})
		if err != nil {
			return err
		}
		defer s.Close()
		for _, job := range w.jobs {
			record, err := s.Job(ctx, job.id)
			if err != nil {
				return err
			}
			w.checkJob(job, record)
		}
		for _, sweep := range w.sweeps {
			if err := w.checkSweep(ctx, s, sweep); err != nil {
				return err
			}
		}
		return nil
	})
}

func (w *world) checkJob(job *submitted, record *lease.Job) {
	id, started := string(job.id), w.starts[job.id] > 0
	switch {
	// A job that would not wait is cancelled in the store, and a restore may lose that before its box has heard.
	case started && !job.possible && (!job.expired || w.Counts[Restore] == 0):
		w.violated("job %s was refused, and ran", id)
	case !job.accepted:
	case record == nil || !record.State.Finished():
		w.violated("job %s was accepted, and has no last record", id)
	case started && !record.Ran() && record.State != lease.Lost:
		w.violated("job %s ran, and is on record as one that did not: %s", id, record.Reason)
	// A box that did not answer at the submit may be the only one left, and too small.
	case !started && record.State == lease.Failed && strings.HasPrefix(record.Reason, "the job needs "):
	case !started && (record.State != lease.Cancelled || !job.mayNotRun):
		w.violated("job %s never ran, and is %s: %s", id, string(record.State), record.Reason)
	}
}
