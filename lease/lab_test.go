package lease_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/lease"
)

// lab is several boxes with one queue. A job waits for the boxes in its Among.
type lab struct {
	ids   []lease.BoxID
	boxes map[lease.BoxID]*lease.Snapshot
	queue []*lease.Request
	now   time.Time
	// random decides which box is first to take a job that several could.
	random *rand.Rand
	// everywhere has every box keep cards for a job.
	everywhere bool
	lengths    map[lease.HoldID]time.Duration
	granted    map[lease.BoxID][]lease.Hold
	// observe sees the boxes' plans once they have nothing more to grant.
	observe func([]lease.Plan)
}

func newLab(random *rand.Rand, boxes ...[]lease.Slot) *lab {
	l := &lab{
		now: now, random: random, observe: func([]lease.Plan) {},
		boxes: map[lease.BoxID]*lease.Snapshot{}, lengths: map[lease.HoldID]time.Duration{}, granted: map[lease.BoxID][]lease.Hold{},
	}
	for i, slots := range boxes {
		l.ids = append(l.ids, lease.BoxID(strconv.Itoa(i)))
		l.boxes[l.ids[i]] = &lease.Snapshot{Slots: slots}
	}
	return l
}

func (l *lab) arrive(r lease.Request, length time.Duration, among ...lease.BoxID) *lease.Request {
	r.ID, r.Lane = lease.HoldID(strconv.Itoa(len(l.lengths))), strconv.Itoa(len(l.lengths))
	r.Kind, r.Since, r.Order, r.Among = lease.JobKind, l.now, int64(len(l.lengths)), among
	l.queue, l.lengths[r.ID] = append(l.queue, &r), length
	l.settle()
	return &r
}

func (l *lab) waiters(keep func(*lease.Request) bool) (waiters []lease.Waiter) {
	for _, r := range l.queue {
		if keep(r) {
			waiters = append(waiters, lease.Waiter{Request: *r, Presence: lease.Present})
		}
	}
	return waiters
}

func (l *lab) favour() map[lease.HoldID]lease.BoxID {
	boxes := map[lease.BoxID]lease.Snapshot{}
	for id, s := range l.boxes {
		for i := range s.Slots {
			s.Slots[i].Reading.Began, s.Slots[i].Reading.Taken = l.now, l.now
		}
		s.Queue = l.waiters(func(r *lease.Request) bool { return len(r.Among) == 1 && r.Among[0] == id })
		boxes[id] = *s
	}
	jobs := slices.DeleteFunc(slices.Clone(l.queue), func(r *lease.Request) bool { return !r.Gathers() })
	return lease.Favour(jobs[:min(len(jobs), 32)], boxes, l.now)
}

func (l *lab) settle() {
	for l.grant() {
	}
}

// grant makes one, if any box can.
func (l *lab) grant() bool {
	favoured := l.favour()
	var plans []lease.Plan
	for _, i := range l.random.Perm(len(l.ids)) {
		id, s := l.ids[i], l.boxes[l.ids[i]]
		s.Queue = l.waiters(func(r *lease.Request) bool { return slices.Contains(r.Among, id) })
		for i := range s.Queue {
			w := &s.Queue[i]
			w.Elsewhere = !l.everywhere && w.Gathers() && favoured[w.ID] != id
		}
		plan := lease.Schedule(*s, l.now)
		if plans = append(plans, plan); len(plan.Grants) == 0 {
			continue
		}
		h := plan.Grants[0]
		s.Holds, l.granted[id] = append(s.Holds, lease.Held{Hold: h, Judgement: lease.Alive.Because("seen")}), append(l.granted[id], h)
		l.queue = slices.DeleteFunc(l.queue, func(r *lease.Request) bool { return r.ID == h.ID })
		return true
	}
	l.observe(plans)
	return false
}

func (l *lab) end(h lease.Hold) time.Time { return h.Granted.Add(l.lengths[h.ID]) }

// pass lets time go by, and the holds end that are due to.
func (l *lab) pass(span time.Duration) {
	for until := l.now.Add(span); l.now.Before(until); l.settle() {
		l.now = until
		for _, s := range l.boxes {
			for _, h := range s.Holds {
				if l.end(h.Hold).Before(l.now) {
					l.now = l.end(h.Hold)
				}
			}
		}
		for _, s := range l.boxes {
			s.Holds = slices.DeleteFunc(s.Holds, func(h lease.Held) bool { return !l.end(h.Hold).After(l.now) })
		}
	}
}

func TestCardsAreKeptOnOneBoxAndTheJobStillStarts(t *testing.T) {
	const year = 365 * 24 * time.Hour
	simulate(t, func(t *rapid.T, random *rand.Rand) {
		box := func(cards int) []lease.Slot {
			return layout{models: slices.Repeat([]string{"A100"}, cards), perSwitch: 2, perBridge: 2}.slots()
		}
		l := newLab(random, box(4), box(4), box(rapid.SampledFrom([]int{2, 4, 6}).Draw(t, "cards")))
		l.observe = func(plans []lease.Plan) {
			keeper := map[string]int{}
			for i, plan := range plans {
				for _, c := range plan.Cards() {
					_, kept, _ := strings.Cut(c.Reason, "kept for lane ")
					lane, _, found := strings.Cut(kept, " ")
					if other, seen := keeper[lane]; found && seen && other != i {
						t.Fatalf("two boxes keep cards for %s", lane)
					}
					keeper[lane] = i
				}
			}
		}
		// The first box may have a holder that never ends, with or without a limit that says otherwise. An earlier job may be stuck behind it.
		if server := pick(t, "", "gpu=0", "gpu=0 timeout=1h", "gpu=0 timeout=720h"); server != "" {
			l.arrive(parseWaiter(strings.Fields("wait - "+server), 0).Request, year, l.ids[0])
			if stuck := pick(t, "", "gpu=0", "gpus=4"); stuck != "" {
				l.arrive(parseWaiter(words{"wait", "-", stuck}, 0).Request, time.Minute, l.ids[0])
			}
		}
		untimed := pick(t, "", "untimed") != ""
		flood := func() {
			for _, id := range l.ids {
				for len(l.waiters(func(r *lease.Request) bool {
					return len(r.Among) == 1 && r.Among[0] == id && r.Count < 4 && r.Named == nil
				})) < 2 {
					r, length := drawRequest(random, []string{"", "", "", "gpus=2"})
					if untimed {
						r.Timeout = 0
					}
					l.arrive(r, length, id)
				}
			}
		}
		flood()
		var jobs []*lease.Request
		for range 1 + random.IntN(3) {
			r, length := drawRequest(random, []string{"gpus=4", "gpus=4", "gpus=3", "gpus=2 linked", "all"})
			jobs = append(jobs, l.arrive(r, length, l.ids...))
		}
		waits := func(r *lease.Request) bool { return slices.Contains(l.queue, r) }
		for deadline := l.now.Add(8 * time.Hour); slices.ContainsFunc(jobs, waits); l.pass(5 * time.Minute) {
			if flood(); l.now.After(deadline) {
				t.Fatalf("%+v starves; the boxes that keep cards are %v", jobs[slices.IndexFunc(jobs, waits)], l.favour())
			}
		}
	})
}
