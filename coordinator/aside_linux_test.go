package coordinator

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from: %.500s", part, text)
		}
	}
}

func (r running) submit(submit protocol.Submit) lease.HoldID {
	r.t.Helper()
	submit.Command, submit.Dir = append([]string{"true"}, submit.Command...), "/"
	reply, err := r.client.Submit(r.t.Context(), submit)
	must(r.t, err)
	return reply.Job.ID
}

func (r running) job(name lease.HoldID) protocol.Job {
	r.t.Helper()
	reply, err := r.client.Job(r.t.Context(), string(name))
	must(r.t, err)
	return reply.Job
}

func (r running) jobs(query protocol.JobsQuery) protocol.Jobs {
	r.t.Helper()
	page, err := r.client.Jobs(r.t.Context(), query)
	must(r.t, err)
	return page
}

func (r running) problems() (text string) {
	r.t.Helper()
	diagnosis, err := r.client.Doctor(r.t.Context(), protocol.Doctor{})
	must(r.t, err)
	for _, f := range diagnosis.Findings {
		if f.Level != protocol.Fine {
			text += fmt.Sprintln(f.Level, f.Subject, f.Detail, f.Remedies)
		}
	}
	return text
}

func (r running) awaitNotice(part string) {
	r.t.Helper()
	r.await("the notice has "+part, func(s protocol.Status) bool { return strings.Contains(s.Boxes[0].Notice, part) })
}

func (r running) awaitNoNotice() {
	r.t.Helper()
	r.await("there is no notice", func(s protocol.Status) bool { return s.Boxes[0].Notice == "" })
}

func (r running) cancels(id lease.HoldID) {
	r.t.Helper()
	reply, err := r.client.Cancel(r.t.Context(), string(id))
	if must(r.t, err); reply.Job.State != lease.Cancelled {
		r.t.Fatalf("after its cancel, the job is %+v", reply.Job)
	}
}

func entryOf(job lease.Job) spool.Entry {
	job.Fingerprint = protocol.Fingerprint(job)
	return spool.Entry{Job: job, Here: true, Account: launch.Account{User: job.Hold.User.ID}}
}

func TestJobThatTheStoreRefusesIsShownAndCanBeCancelled(t *testing.T) {
	c := testConfig(t)
	r := serveForTest(t, c)
	_, err := r.client.Drain(t.Context(), "")
	must(t, err)
	r.halt()
	// The first release took such a job.
	poison, sound := simulatedJob(1), simulatedJob(2)
	poison.Spec.Cards = []string{"0" + strings.Repeat(" ", 1_800_000)}
	poison.Hold.ID, sound.Hold.ID = "ffff00000000", "0000ffffffff"
	must(t, r.spool().Add(entryOf(poison), nil))
	must(t, r.spool().Add(entryOf(sound), nil))

	for range 2 {
		r = serveForTest(t, c)
		contains(t, r.job("ffff").Reason, "set aside", "too large")
		contains(t, r.job(sound.Hold.ID).Reason, "draining")
		if listed := r.jobs(protocol.JobsQuery{}).Jobs; len(listed) != 2 || listed[0].ID != poison.Hold.ID || listed[0].State != lease.Queued {
			t.Fatalf("the list is %+v", listed)
		}
		contains(t, r.problems(), "set aside", "dibs cancel ffff00000000")
		r.awaitNotice("ffff00000000")
		r.halt()
	}

	r = serveForTest(t, c)
	r.cancels(sound.Hold.ID)
	_, err = r.client.Resume(t.Context(), "")
	must(t, err)
	must(t, r.hold().Release(t.Context()))
	r.cancels(poison.Hold.ID)
	r.awaitNoNotice()
	if left, _ := r.spool().Unfinished(); len(left) > 0 {
		t.Fatalf("the spool still has %v", left)
	}
}

func TestSubmitIsBoundedSoThatTheStoreTakesIt(t *testing.T) {
	r := serveForTest(t, testConfig(t))
	long := strings.Repeat(" ", 1_800_000)
	for _, field := range []string{`"cards":["0%s"]`, `"box":"atlas%s"`, `"scripts":[{"path":"a%s"}]`, `"scripts":[{"sha256":"%s"}]`} {
		reply := r.post(protocol.RouteSubmit, `{"protocol_version":7,"key":"k","command":["true"],"dir":"/",`+fmt.Sprintf(field, long)+"}")
		if reply.Error == nil || reply.Error.Code != protocol.InvalidRequest {
			t.Errorf("%s gives %+v", field, reply)
		}
	}
	// Each of these bytes takes six in JSON.
	worst := func(n int) string { return strings.Repeat("\x01", n) }
	h := r.hold()
	id := r.submit(protocol.Submit{
		Command: []string{worst(protocol.LongestCommand - len("true "))}, Key: worst(protocol.LongestKey),
		Want: protocol.Want{Note: worst(protocol.LongestNote), Lane: worst(protocol.LongestLane)},
	})
	r.cancels(id)
	must(t, h.Release(t.Context()))
}

func TestEntryThatCannotBeReadHoldsUpOnlyItsOwnJob(t *testing.T) {
	c := testConfig(t)
	r := serveForTest(t, c)
	first := r.hold()
	mended, given := r.submit(protocol.Submit{}), r.submit(protocol.Submit{})
	r.halt()
	path := func(id lease.HoldID) string { return filepath.Join(r.folders.Jobs(), "active", string(id)+".json") }
	sound, err := os.ReadFile(path(mended))
	must(t, err)
	for _, id := range []lease.HoldID{mended, given} {
		must(t, os.WriteFile(path(id), []byte(`{"format":99}`), 0o600))
	}

	r = serveForTest(t, c)
	contains(t, r.job(mended).Reason, "set aside", "newer dibs")
	must(t, first.Release(t.Context()))
	r.hold()
	r.cancels(given)
	must(t, os.WriteFile(path(mended), sound, 0o600))
	r.awaitNoNotice()
	contains(t, r.job(mended).Reason, "is reserved by lane first")
	if left, _ := r.spool().Unfinished(); !slices.Equal(left, []lease.HoldID{mended}) {
		t.Fatalf("the spool has %v", left)
	}
}

func TestDamagedRecordsOfJobsHarmNoOther(t *testing.T) {
	r := serveForTest(t, testConfig(t))
	r.hold()
	finished := r.submit(protocol.Submit{})
	r.cancels(finished)
	record, request := r.submit(protocol.Submit{}), r.submit(protocol.Submit{})
	dependent := r.submit(protocol.Submit{After: string(record)})
	etcd := r.conn().Client
	past, err := etcd.Get(t.Context(), "/dibs/finished/", clientv3.WithPrefix())
	must(t, err)
	for _, key := range []string{string(past.Kvs[0].Key), "/dibs/job/" + string(record), "/dibs/live/request/" + string(request), "/dibs/live/request/nobodys"} {
		_, err := etcd.Put(t.Context(), key, "{")
		must(t, err)
	}

	r.await("the request is written anew, and the other is named", func(s protocol.Status) bool {
		return len(s.Queue) == 3 && strings.Contains(s.Boxes[0].Notice, "request/nobodys")
	})
	page := r.jobs(protocol.JobsQuery{})
	if contains(t, page.Notice, "/dibs/finished/"); len(page.Jobs) != 3 {
		t.Fatalf("the list is %+v", page.Jobs)
	}
	r.cancels(record)
	r.await("its dependent is cancelled too", func(s protocol.Status) bool { return len(s.Queue) == 1 })
	contains(t, r.job(dependent).Reason, "whose state is cancelled")
}

func TestJournalEntryThatTheStoreRefusesCanBeSeenAndForced(t *testing.T) {
	c := testConfig(t)
	r := serveForTest(t, c)
	r.halt()
	files, err := journal.Open(r.folders.Journal(), r.folders.KeptJournal())
	must(t, err)
	huge := lease.Request{ID: "aaaaaaaaaaaa", Kind: lease.Run, Note: strings.Repeat("x", 2<<20)}
	must(t, files.Put(lease.Hold{Request: huge, Cards: []lease.Card{{Key: "0"}}, Granted: time.Now()}, ""))
	huge.ID = "bbbbbbbbbbbb"
	must(t, files.Put(lease.Hold{Request: huge}, ""))
	must(t, files.Close())

	r = serveForTest(t, c)
	r.await("it blocks the card", func(s protocol.Status) bool {
		return s.Cards[0].State == lease.CardUndecidable && strings.Contains(s.Cards[0].Holders[0].Note, "too large") && len(s.Queue) == 0
	})
	_, err = r.client.Release(t.Context(), protocol.Release{Hold: "aaaa", Force: true, Reason: "nothing runs"})
	must(t, err)
	r.hold()
}

func TestJournalThatCannotBeFlushedIsReported(t *testing.T) {
	r := serveForTest(t, testConfig(t))
	kept := r.folders.KeptJournal()
	must(t, os.Rename(kept, kept+".away"))
	_, err := r.client.Acquire(t.Context(), protocol.Acquire{Kind: lease.Reservation, For: time.Hour}, nil)
	if err == nil {
		t.Fatal("a reservation was announced that a reboot could lose")
	}
	_, err = r.client.ImportLock(t.Context(), protocol.LockChange{Path: filepath.Join(t.TempDir(), "gpu.lock")})
	contains(t, fmt.Sprint(err), "cannot write to the journal")
	r.awaitNotice("the journal cannot be flushed")
	contains(t, r.problems(), "problem journal", kept)
	must(t, os.Rename(kept+".away", kept))
	r.awaitNoNotice()
}

func TestLeaseIsRenewedWhileTheLockIsKept(t *testing.T) {
	c := testConfig(t)
	c.LeaseTTL = 2 * time.Second
	r := serveForTest(t, c)
	vouch, etcd := "/dibs/live/vouch/"+string(r.hold().ID), r.conn().Client
	must(t, r.Box.Do(t.Context(), func(*state.Tx) error {
		lifetimes, cancel := context.WithTimeout(t.Context(), 3*c.LeaseTTL)
		defer cancel()
		for response := range etcd.Watch(lifetimes, vouch, clientv3.WithFilterPut()) {
			if len(response.Events) > 0 {
				return fmt.Errorf("%s has lapsed", vouch)
			}
		}
		return nil
	}))
}

func TestFillingStoreRefusesLargeJobsThenAllJobsAndCanStillEndWork(t *testing.T) {
	c := testConfig(t)
	c.StoreQuota, c.KeepHistory = 16*config.MiB, 100_000
	r := serveForTest(t, c)
	h := r.hold()
	small, large := protocol.Submit{Command: []string{"true"}, Dir: "/"}, protocol.Submit{Command: []string{"true", strings.Repeat("x", 120_000)}, Dir: "/"}
	var accepted []lease.HoldID
	reply, err := r.client.Submit(t.Context(), large)
	for ; err == nil; reply, err = r.client.Submit(t.Context(), large) {
		accepted = append(accepted, reply.Job.ID)
	}
	if contains(t, err.Error(), "one user may have a quarter"); !protocol.HasCode(err, protocol.QueueFull) || len(accepted) != 34 {
		t.Fatalf("after %d jobs: %v", len(accepted), err)
	}

	// fill stands for finished jobs. It returns once the coordinator has measured the store.
	fill := func(to int64) {
		r.await("the store has filled", func(protocol.Status) bool {
			size, err := r.conn().Client.Status(t.Context(), "")
			if must(t, err); size.DbSizeInUse < to {
				job := simulatedJob(0).Finish(lease.Succeeded, strings.Repeat("x", 200_000), time.Now())
				must(t, store.Import(t.Context(), r.conn().Client, func(yield func(store.Record, error) bool) { yield(store.JobRecord(job), nil) }))
				must(t, r.conn().Options.Defragment()) // flushes, so that the size is seen to grow
				return false
			}
			var used int64
			must(t, r.Box.Read(t.Context(), func(v *state.View) error {
				must(t, v.Store().Pulse(t.Context()))
				used, _ = v.Store().Space()
				return nil
			}))
			return used >= to && used <= size.DbSizeInUse+64<<10
		})
	}
	refused := func(submit protocol.Submit) {
		t.Helper()
		_, err := r.client.Submit(t.Context(), submit)
		contains(t, fmt.Sprint(err), "the store is too full")
	}
	r.cancels(accepted[0])
	r.cancels(accepted[1])
	fill(9 << 20)
	refused(large)
	contains(t, r.problems(), "warning store", "raise store.quota")
	accepted = append(accepted[2:], r.submit(protocol.Submit{}))
	fill(13 << 20)
	refused(small)
	for _, id := range accepted {
		r.cancels(id)
	}
	must(t, h.Release(t.Context()))

	// The remedy works.
	r.halt()
	c.KeepHistory = 1
	r = serveForTest(t, c)
	r.await("large jobs are taken again", func(protocol.Status) bool {
		_, err := r.client.Submit(t.Context(), large)
		return err == nil
	})
}
