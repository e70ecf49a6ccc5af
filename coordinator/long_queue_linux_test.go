package coordinator

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// withQueue starts a box whose first card is reserved for an hour, and that has so many jobs queued.
func withQueue(t *testing.T, c config.Config, length int, shape func(n int, job *lease.Job)) (r running, ids []lease.HoldID) {
	t.Helper()
	c.QueueLimit, c.KeepHistory = 2*length, 2*length
	r = serveForTest(t, c)
	_, err := r.client.Acquire(t.Context(), protocol.Acquire{Kind: lease.Reservation, For: time.Hour, Want: protocol.Want{Lane: "blocker"}}, nil)
	must(t, err)
	r.halt()
	for n := range length {
		job := simulatedJob(n)
		job.Hold.ID, job.Hold.Lane = lease.HoldID(fmt.Sprintf("%012x", n)), "sweep"
		shape(n, &job)
		must(t, r.spool().Add(entryOf(job), nil))
		ids = append(ids, job.Hold.ID)
	}
	return serveForTest(t, c), ids
}

// Others get the lock between passes, so the number of jobs that one pass ends is what they have to wait for.
func endsBitByBit(r running, length int, begin func()) {
	r.t.Helper()
	largest, last, watching := 0, length, make(chan error, 1)
	registered := state.NewBell()
	go func() {
		watching <- r.Box.Await(r.t.Context(), time.Minute, func(v *state.View) bool {
			registered.Ring()
			largest, last = max(largest, last-len(v.Requests)), len(v.Requests)
			return last == 0
		})
	}()
	<-registered
	before := r.revision()
	begin()
	must(r.t, <-watching)
	if writes := r.revision() - before; last > 0 || largest > 100 || writes > int64(length/5) {
		r.t.Fatalf("%d are left after %d transactions, and one pass ended %d", last, writes, largest)
	}
}

func TestChainAndFanOfCancelledJobsLetOthersIn(t *testing.T) {
	const length = 400
	for name, first := range map[string]func(int) int{"chain": func(n int) int { return n - 1 }, "fan": func(int) int { return 0 }} {
		t.Run(name, func(t *testing.T) {
			r, ids := withQueue(t, testConfig(t), length, func(n int, job *lease.Job) {
				if n > 0 {
					job.Hold.After = lease.HoldID(fmt.Sprintf("%012x", first(n)))
					job.Spec.After = job.Hold.After
				}
			})
			endsBitByBit(r, length, func() { r.cancels(ids[0]) })
			contains(t, r.job(ids[length-1]).Reason, "whose state is cancelled")
		})
	}
}

func TestWaitsThatRunOutTogetherLetOthersIn(t *testing.T) {
	const length = 600
	r, ids := withQueue(t, testConfig(t), length, func(_ int, job *lease.Job) { job.Hold.Expires = time.Unix(1, 0) })
	var queued int
	must(t, r.Box.Read(t.Context(), func(v *state.View) error {
		queued = len(v.Requests)
		return nil
	}))
	if queued == 0 {
		t.Fatal("they all ended before anybody else had the lock")
	}
	r.await("all have ended", func(s protocol.Status) bool { return len(s.Queue) == 0 })
	contains(t, r.job(ids[length-1]).Reason, "the wait ran out")
}

func TestLongQueueIsReportedAsAShortOneIs(t *testing.T) {
	const length = 600
	for _, fair := range []bool{false, true} {
		t.Run(fmt.Sprint("fair ", fair), func(t *testing.T) {
			c := testConfig(t)
			c.Sharing = config.Sharing{Fair: fair, Window: time.Hour}
			r, ids := withQueue(t, c, length, func(n int, job *lease.Job) {
				job.Hold.Lane, job.Hold.Timeout = fmt.Sprint("lane", n/250), time.Minute
			})
			whole, err := r.client.Status(t.Context())
			must(t, err)
			short, err := r.client.ShortStatus(t.Context(), 40)
			if must(t, err); len(whole.Queue) != length || len(short.Queue) != 40 || short.Boxes[0].Queued != length {
				t.Fatalf("%d and %d are listed, of %d", len(whole.Queue), len(short.Queue), short.Boxes[0].Queued)
			}
			if fair && whole.Queue[1].Lane != "lane1" {
				t.Fatalf("the second turn is %s's", whole.Queue[1].Lane)
			}
			same := func(what string, at int, id lease.HoldID, start *time.Time) {
				t.Helper()
				if want := whole.Queue[at]; id != want.ID || start == nil || !start.Equal(*want.EstimatedStart) {
					t.Fatalf("%s has %s at %v as number %d, want %s at %v", what, id, start, at+1, want.ID, want.EstimatedStart)
				}
			}
			for i, q := range short.Queue {
				same("status", i, q.ID, q.EstimatedStart)
			}
			for _, skip := range []int{0, 300, 580} {
				for i, job := range r.jobs(protocol.JobsQuery{Skip: skip, Limit: 20}).Jobs {
					same("jobs", skip+i, job.ID, job.EstimatedStart)
				}
			}
			deep := r.job(whole.Queue[550].ID)
			same("show", 550, deep.ID, deep.EstimatedStart)
			if page := r.jobs(protocol.JobsQuery{Lane: "lane2", Limit: 99}); page.Jobs[0].ID != ids[500] || !page.More {
				t.Fatalf("the lane's page begins with %s, and has more: %v", page.Jobs[0].ID, page.More)
			}

			told := make(chan protocol.Waiting, 10)
			go func() {
				// It ends with the test.
				_, _ = r.client.Acquire(t.Context(), protocol.Acquire{Kind: lease.Reservation, Self: true, Want: protocol.Want{Lane: "lane0"}}, func(w protocol.Waiting) { told <- w })
			}()
			if w := <-told; w.Start.IsZero() || !fair && w.Position != length+1 || w.Position < 500 {
				t.Fatalf("a waiter behind them all is told %+v", w)
			}
			contains(t, r.job(r.submit(protocol.Submit{})).Reason, "is reserved by lane blocker")
		})
	}
}

func TestLargePageComesInPiecesThatMakeOneReply(t *testing.T) {
	// A piece has about 2 MiB, so these end a page within a piece, at its end, and after it.
	for _, length := range []int{1, 20, 21, 45} {
		t.Run(fmt.Sprint(length), func(t *testing.T) {
			r, ids := withQueue(t, testConfig(t), length+1, func(_ int, job *lease.Job) { job.Spec.Command = []string{strings.Repeat("x", 104_000)} })
			for _, id := range ids[length/2:] {
				r.cancels(id)
			}
			query := protocol.JobsQuery{Limit: length}
			var each []lease.HoldID
			rest, err := r.client.EachJob(t.Context(), query, func(job protocol.Job) error {
				each = append(each, job.ID)
				return nil
			})
			must(t, err)
			page := r.jobs(query)
			for i, job := range page.Jobs {
				if each[i] != job.ID || len(job.Command[0]) != 104_000 {
					t.Fatalf("number %d is %s and %s", i+1, each[i], job.ID)
				}
			}
			if len(each) != length || len(page.Jobs) != length || !page.More {
				t.Fatalf("they have %d and %d jobs, and more: %v", len(each), len(page.Jobs), page.More)
			}
			if page.Jobs = nil; !reflect.DeepEqual(page, rest) {
				t.Fatalf("the rest is %+v and %+v", page, rest)
			}
		})
	}
}
