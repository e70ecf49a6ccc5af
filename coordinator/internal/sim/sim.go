// Package sim runs a lab in one process, for tests: the real rules, engine, jobs and recovery,
// over stand-ins for the clock, processes, files, probes and the store's client.
//
// A seed decides everything: the lab, its work, its faults, and which goroutine goes next. So a failure repeats.
// The checks are that no card has two holders, that holders have no more cores than their box, that each attempt starts once,
// that an array skips no task and keeps to its limit, that only work which agreed is signalled, that a preempted job is tried again,
// and that every card comes back.
package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/sim/memetcd"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

const (
	// Work and faults begin within busyTime. The lab is then mended, and has restTime to come to rest.
	busyTime = 4 * time.Second
	restTime = 2 * time.Minute
)

// Outcome is how a schedule went.
type Outcome struct {
	// Violations are the checks that failed.
	Violations []string
	// Digest differs between two schedules that took different steps.
	Digest uint64
	// Counts says how often each kind of thing happened.
	Counts map[Event]int
}

// Event is a kind of thing that happens in a schedule.
type Event string

// Faults, and then what should happen in spite of them.
const (
	Crash        Event = "crash after an effect"
	Reboot       Event = "reboot"
	Restart      Event = "orderly restart"
	Partition    Event = "partition"
	Restore      Event = "restore"
	LostReply    Event = "lost reply"
	Delay        Event = "delayed reply"
	LateCommit   Event = "write that commits after its caller gave up"
	DiskError    Event = "disk error"
	KilledKeeper Event = "killed keeper"
	EarlyDeath   Event = "keeper that dies before its order"
	Blindness    Event = "holders that cannot be judged"
	Cancel       Event = "cancel"
	RefusedJob   Event = "job that the store refuses"
	FullStore    Event = "write to a full store"
	Shortage     Event = "keeper that meets a limit on processes"
	UnreadFile   Event = "job's file that cannot be read"
	StuckProc    Event = "read of /proc that hangs"
	SlowDisk     Event = "slow commit"

	RunStarted       Event = "run or reservation"
	JobStarted       Event = "job"
	RemoteRunStarted Event = "run on another box's cards"
	RemoteJobStarted Event = "job from another box"
	TaskStarted      Event = "task"
	AttemptStarted   Event = "later attempt"
	Retry            Event = "retry by hand"
	Update           Event = "update"
	CoresTaken       Event = "command with cores of its own"
	Gathered         Event = "job with several cards of any box"
	Preempted        Event = "preemption"
	Resumed          Event = "attempt after a preemption"
	RunCancelled     Event = "cancelled run"
	Booked           Event = "booking"
)

// world is one schedule.
type world struct {
	*scheduler
	store    *memetcd.Server
	backup   []store.Record
	machines []*machine
	began    time.Time
	// flakiness is the chance that a call goes wrong, until the lab is mended.
	flakiness float64
	mended    bool
	// demanding says that clients may ask for cores, and for several cards of any box.
	demanding bool
	// sharing says that clients may be preemptible, cancel runs and book cards.
	sharing bool
	policy  lease.Policy
	// Until these times the store is full, and its commits are slow.
	fullUntil, slowUntil time.Time

	clients int
	ids     int
	jobs    []*submitted
	sweeps  []*swept
	// attempts has the commands that each job has had, by its name.
	attempts map[lease.HoldID][]*process
	// starts counts those of each job, and users has the work that is on each card now.
	starts map[lease.HoldID]int
	users  map[lease.CardKey]lease.HoldID
	// guests and cancelled have the runs and submissions that may be signalled.
	guests, cancelled map[lease.HoldID]bool
	// yields counts each job's attempts that gave way, and owed has the jobs whose last one did.
	yields map[lease.HoldID]int
	owed   map[lease.HoldID]bool
	Outcome
}

// Run plays the schedule of a seed. It must be called in a bubble of testing/synctest, which is its clock.
// If log is not nil, every step and every box's log go there.
func Run(seed uint64, log io.Writer) Outcome {
	w := &world{
		scheduler: newScheduler(rand.New(rand.NewPCG(seed, 0)), log),
		store:     memetcd.New(), began: time.Now(),
		starts: map[lease.HoldID]int{}, users: map[lease.CardKey]lease.HoldID{},
		attempts: map[lease.HoldID][]*process{},
		guests:   map[lease.HoldID]bool{}, cancelled: map[lease.HoldID]bool{},
		yields: map[lease.HoldID]int{}, owed: map[lease.HoldID]bool{},
		Outcome: Outcome{Counts: map[Event]int{}},
	}
	// Some seeds that once failed are multiples of three. A further choice would have them play something else.
	w.demanding = seed%3 != 0
	// None of those seeds is one of these either.
	w.sharing = seed%4 == 2
	if w.sharing {
		w.policy.Times = lease.Times{SaveTime: saveTime, MinRuntime: pick(w, 0, 0, 300*time.Millisecond), Lapse: pick(w, time.Second, time.Minute)}
	}
	w.flakiness = pick(w, 0, 0.01, 0.04)
	for _, name := range []string{"atlas", "borg", "cray"}[:pick(w, 1, 2, 2, 3, 3)] {
		w.machines = append(w.machines, newMachine(w, name))
	}
	w.enrol()
	for _, m := range w.machines {
		m.startCoordinator()
	}
	w.planWork()
	w.planFaults()
	w.after(busyTime, "mend", w.mend)

	for deadline := w.began.Add(busyTime + restTime); !w.atRest() && len(w.Violations) == 0; {
		if time.Now().After(deadline) {
			w.violated("the lab does not come to rest: %s", w.unrest())
		}
		w.runFor(time.Second / 2)
		w.store.Expire()
	}
	if len(w.Violations) == 0 {
		w.checkJobs()
		w.checkPreempted()
	}
	w.Digest = w.digest.Sum64()
	w.shutDown()
	return w.Outcome
}

func (w *world) shutDown() {
	w.finish()
	for _, m := range w.machines {
		m.coordinator.crash()
	}
	// The goroutines that are left sleep for no longer than this.
	w.runFor(time.Minute)
}

func (w *world) note(e Event, about string) {
	w.Counts[e]++
	w.trace(string(e) + ": " + about)
}

func (w *world) violated(format string, args ...string) {
	for _, arg := range args {
		format = strings.Replace(format, "%s", arg, 1)
	}
	w.Violations = append(w.Violations, format)
	w.trace("VIOLATION: " + format)
}

func pick[Choice any](w *world, choices ...Choice) Choice {
	return choices[w.random.IntN(len(choices))]
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

// upTo is a span of at least a millisecond.
func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Millisecond + time.Duration(w.random.Int64N(int64(limit)))
}

// flaky decides whether one call goes wrong.
func (w *world) flaky() bool { return !w.mended && w.chance(w.flakiness) }

func (w *world) newID() lease.HoldID {
	w.ids++
	return lease.HoldID(fmt.Sprintf("%012x", w.ids))
}
