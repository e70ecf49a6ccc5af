package memetcd_test

import (
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func finishedIDs(t *testing.T, s view) (ids []lease.HoldID) {
	t.Helper()
	for j, err := range s.FinishedJobs(t.Context(), 2) {
		must(t, err)
		ids = append(ids, j.Hold.ID)
	}
	return ids
}

func TestOnlyFinishedJobsAreExportedAndTheOldestAreTrimmed(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		s := open(t, etcd)
		job := func(id int) lease.Job {
			return lease.Job{Hold: lease.Hold{Request: lease.Request{ID: lease.HoldID(fmt.Sprint(id)), Kind: lease.JobKind}}}
		}
		for id := range 8 {
			s.do(func(c *store.Change) { c.Submit(job(id)) })
		}
		for id := range 7 {
			s.do(func(c *store.Change) {
				c.Drop(job(id).Hold.ID)
				c.FinishJob(job(id).Finish(lease.Succeeded, "", time.Now()))
			})
		}
		conflicts(t, s.try(func(c *store.Change) { c.Submit(job(0)) }))

		other := namespaced(etcd, "/other")
		must(t, store.Import(t.Context(), other, store.Export(t.Context(), etcd, store.Agreed)))
		copied, err := open(t, other).Jobs(t.Context(), []lease.HoldID{"0", "6", "7"})
		if must(t, err); len(copied) != 2 || copied["6"].State != lease.Succeeded {
			t.Errorf("the copy has %+v", copied)
		}

		for range 2000 {
			s.do(func(c *store.Change) { c.Ask("box") })
		}
		must(t, s.Maintain(t.Context()))
		left, err := s.Jobs(t.Context(), []lease.HoldID{"1", "2", "7"})
		if must(t, err); fmt.Sprint(finishedIDs(t, s)) != "[6 5 4 3 2]" || len(left) != 2 {
			t.Errorf("%v are left, and by id %+v", finishedIDs(t, s), left)
		}
	})
}

func namespaced(etcd *clientv3.Client, prefix string) *clientv3.Client {
	c := clientv3.NewCtxClient(etcd.Ctx())
	c.KV, c.Watcher = namespace.NewKV(etcd.KV, prefix), namespace.NewWatcher(etcd.Watcher, prefix)
	return c
}

func TestGrantDecidedBeforeADrainDoesNotCommit(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		granting, draining := open(t, etcd), open(t, etcd)
		h := granting.enqueue("a", gpu0)
		draining.do(func(c *store.Change) { c.PutDrain(store.Drain{Box: h.Granter(), Draining: true}) })
		conflicts(t, granting.try(grant(h)))
	})
}
