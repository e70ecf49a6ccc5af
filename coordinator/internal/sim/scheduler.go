package sim

import (
	"fmt"
	"hash"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
)

// scheduler lets one goroutine go at a time. Each stops before it takes a box's lock or touches the world, and waits to be chosen.
// The clock moves only when none can be.
type scheduler struct {
	random *rand.Rand
	digest hash.Hash64
	log    io.Writer
	// stopped rings when a goroutine has.
	stopped state.Bell

	// mu guards steps, and the machines' files and processes, which a goroutine may read without being chosen.
	mu    sync.Mutex
	steps []*step
	// finished ends the schedule: steps that are waiting for their time are dropped.
	finished bool
}

// step is something that may happen next.
type step struct {
	name string
	// It may not happen before at, or while ready is set and false.
	at    time.Time
	ready func() bool
	// owner is the coordinator whose step it is, if any. The steps of one that has crashed change nothing, and are no part of the schedule.
	owner *coordinator
	take  func()
	// standing says that it stays among the steps when it is taken.
	standing bool
}

func newScheduler(random *rand.Rand, log io.Writer) *scheduler {
	return &scheduler{random: random, digest: fnv.New64(), log: log, stopped: state.NewBell()}
}

func (s *scheduler) add(next *step) {
	s.mu.Lock()
	s.steps = append(s.steps, next)
	s.mu.Unlock()
	s.stopped.Ring()
}

// after has the scheduler itself do something later.
func (s *scheduler) after(span time.Duration, name string, take func()) {
	s.add(&step{name: name, at: time.Now().Add(span), take: take})
}

// wait stops the calling goroutine until its step is chosen.
func (s *scheduler) wait(next *step) {
	chosen := make(chan struct{})
	next.take = func() { close(chosen) }
	s.add(next)
	<-chosen
}

func (s *scheduler) finish() { s.finished = true }

func (s *scheduler) runFor(span time.Duration) {
	for end := time.Now().Add(span); ; {
		synctest.Wait()
		s.stopped.Silence()
		next, soonest := s.choose(end)
		if next != nil {
			next.take()
			continue
		}
		if !time.Now().Before(end) {
			return
		}
		timer := time.NewTimer(time.Until(soonest))
		select {
		case <-s.stopped:
		case <-timer.C:
		}
		timer.Stop()
	}
}

// choose takes a step out of those that may happen. With none, it says when the first may, or end.
func (s *scheduler) choose(end time.Time) (next *step, soonest time.Time) {
	now, soonest := time.Now(), end
	var possible []*step
	s.mu.Lock()
	for _, candidate := range s.steps {
		switch {
		case candidate.at.After(now) && !s.finished:
			if candidate.at.Before(soonest) {
				soonest = candidate.at
			}
		case candidate.ready != nil && !candidate.ready():
		case candidate.owner.crashed():
			next = candidate
		default:
			possible = append(possible, candidate)
		}
	}
	s.mu.Unlock()
	if next == nil && len(possible) > 0 {
		// Goroutines stop in any order, so the choice goes by their names.
		slices.SortFunc(possible, func(a, b *step) int { return strings.Compare(a.name, b.name) })
		next = possible[0]
		if len(possible) > 1 {
			next = possible[s.random.IntN(len(possible))]
		}
		s.trace(next.name)
	}
	if next != nil && !next.standing {
		s.remove(next)
	}
	return next, soonest
}

func (s *scheduler) remove(gone *step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = slices.DeleteFunc(s.steps, func(other *step) bool { return other == gone })
}

func (s *scheduler) trace(line string) {
	_, _ = io.WriteString(s.digest, line) // a hash never fails
	if s.log != nil && !s.finished {
		fmt.Fprintln(s.log, time.Now().Format("04:05.000"), line)
	}
}
