package coordinator

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func simulatedJob(n int) lease.Job {
	j := lease.Job{
		Hold: lease.Hold{Request: lease.Request{
			ID: protocol.NewHoldID(), Kind: lease.JobKind, User: peer.Self(), Lane: fmt.Sprint("lane", n%100), Note: "200 rows", Program: "python", Since: time.Now(), Order: int64(n),
		}},
		Spec: lease.JobSpec{Version: protocol.Version, Command: []string{"python", "train.py", "--seed", fmt.Sprint(n)}, Dir: "/"}, Origin: "atlas",
	}
	j.Fingerprint = protocol.Fingerprint(j)
	return j
}

// BenchmarkJobs calls a real coordinator over its socket. Its one card is drained, so 10,000 jobs stay queued.
func BenchmarkJobs(b *testing.B) {
	const queued = 10_000
	c := config.Config{Home: b.TempDir(), Box: "atlas", Cards: 1, LeaseTTL: time.Hour, QueueLimit: 2 * queued, KeepHistory: 100_000, StoreQuota: 2 * config.GiB, LogLevel: slog.LevelError}
	r := serveForTest(b, c)
	_, err := r.client.Drain(b.Context(), "")
	must(b, err)
	r.halt()
	for n := range queued {
		must(b, r.spool().Add(spool.Entry{Job: simulatedJob(n), Here: true}, nil))
	}
	r = serveForTest(b, c)
	for _, finished := range []int{0, 100_000} {
		if finished > 0 && testing.Short() {
			break
		}
		must(b, store.Import(b.Context(), r.conn().Client, func(yield func(store.Record, error) bool) {
			for n := range finished {
				if !yield(store.JobRecord(simulatedJob(n).Finish(lease.Succeeded, "it exited with code 0", time.Now())), nil) {
					return
				}
			}
		}))
		measure := func(name string, call func() (ok bool, err error)) {
			b.Run(fmt.Sprintf("%d finished/%s", finished, name), func(b *testing.B) {
				for b.Loop() {
					if ok, err := call(); !ok || err != nil {
						b.Fatalf("the reply is wrong, or failed: %v", err)
					}
				}
			})
		}
		measure("pass", func() (bool, error) { r.pass(); return true, nil })
		measure("status", func() (bool, error) {
			status, err := r.client.Status(b.Context())
			return len(status.Queue) >= queued, err
		})
		measure("jobs", func() (bool, error) {
			jobs, err := r.client.Jobs(b.Context(), protocol.JobsQuery{Limit: 50})
			return len(jobs.Jobs) == 50, err
		})
		measure("finished jobs", func() (bool, error) {
			jobs, err := r.client.Jobs(b.Context(), protocol.JobsQuery{Limit: 50, States: []lease.JobState{lease.Succeeded}})
			return len(jobs.Jobs) == min(finished, 50), err
		})
		measure("a search that finds nothing", func() (bool, error) {
			jobs, err := r.client.Jobs(b.Context(), protocol.JobsQuery{Limit: 25, Words: protocol.Words{"nowhere"}})
			return len(jobs.Jobs) == 0, err
		})
		measure("submit", func() (bool, error) {
			reply, err := r.client.Submit(b.Context(), protocol.Submit{Command: []string{"true"}, Dir: "/"})
			return reply.Job.State == lease.Queued, err
		})
	}
}
