package sim_test

import (
	"flag"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/sim"
)

var (
	first        = flag.Uint64("seed", 1, "the first seed")
	stride       = flag.Uint64("stride", 1, "the step from one seed to the next")
	schedules    = flag.Uint64("schedules", 600, "how many seeds to play")
	mostFailures = flag.Uint64("failures", 10, "stop after so many")
	trace        = flag.Bool("steps", false, "print every step, and the boxes' logs")
)

func play(t *testing.T, seed uint64, log io.Writer) (outcome sim.Outcome) {
	synctest.Test(t, func(*testing.T) { outcome = sim.Run(seed, log) })
	return outcome
}

func TestSchedules(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	var log io.Writer
	if *trace {
		log = os.Stdout
	}
	var played, failures atomic.Uint64
	var mu sync.Mutex
	counts := map[sim.Event]int{}
	began := time.Now()
	t.Run("all", func(t *testing.T) {
		for range runtime.GOMAXPROCS(0) {
			t.Run("some", func(t *testing.T) {
				t.Parallel()
				for n := played.Add(1); n <= *schedules && failures.Load() < *mostFailures; n = played.Add(1) {
					seed := *first + (n-1)**stride
					outcome := play(t, seed, log)
					if len(outcome.Violations) > 0 {
						failures.Add(1)
						t.Errorf("%s; to see it:  -run TestSchedules -seed %d -schedules 1 -steps", outcome.Violations[0], seed)
					}
					mu.Lock()
					for event, count := range outcome.Counts {
						counts[event] += count
					}
					mu.Unlock()
				}
			})
		}
	})
	if t.Failed() {
		return
	}
	t.Logf("%d schedules in %v: %v", *schedules, time.Since(began).Round(time.Millisecond), counts)
	for _, event := range []sim.Event{
		sim.Crash, sim.Reboot, sim.Restart, sim.Partition, sim.Restore, sim.LostReply, sim.Delay, sim.LateCommit, sim.DiskError,
		sim.KilledKeeper, sim.EarlyDeath, sim.Blindness, sim.Cancel, sim.RefusedJob, sim.FullStore, sim.Shortage, sim.UnreadFile, sim.StuckProc, sim.SlowDisk,
		sim.RunStarted, sim.JobStarted, sim.RemoteRunStarted, sim.RemoteJobStarted, sim.TaskStarted, sim.AttemptStarted, sim.Retry, sim.Update,
		sim.CoresTaken, sim.Gathered, sim.Preempted, sim.Resumed, sim.RunCancelled, sim.Booked,
	} {
		if counts[event] == 0 && *schedules >= 100 {
			t.Errorf("no schedule had a %s", event)
		}
	}
}

// These are too rare for a short run. A change to the simulator's choices can make a seed play something else.
func TestSchedulesThatOnceFailed(t *testing.T) {
	for _, seed := range []uint64{14237, 39975, 52524} {
		if outcome := play(t, seed, nil); len(outcome.Violations) > 0 {
			t.Errorf("seed %d: %s", seed, outcome.Violations[0])
		}
	}
}

func TestSeedRepeats(t *testing.T) {
	for seed := *first; seed < *first+*schedules/6; seed++ {
		var once, again strings.Builder
		if play(t, seed, &once).Digest != play(t, seed, &again).Digest {
			t.Errorf("seed %d takes different steps:\n%s", seed, diff(once.String(), again.String()))
		}
	}
}

func diff(a, b string) string {
	steps := func(log string) []string {
		return slices.DeleteFunc(strings.Split(log, "\n"), func(line string) bool { return strings.HasPrefix(line, "time=") })
	}
	first, second := steps(a), steps(b)
	for i := range min(len(first), len(second)) {
		if first[i] != second[i] {
			return strings.Join(first[max(0, i-6):i+1], "\n") + "\ninstead:\n" + second[i]
		}
	}
	return "one ends sooner"
}
