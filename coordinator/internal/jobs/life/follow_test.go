package life

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

func TestDependenciesGiveOneAnswerInWhateverOrderTheyEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		var needs []lease.Dependency
		ends := map[lease.HoldID]*lease.Job{}
		allWell, wantsFailure, hasFailure := true, false, false
		for _, id := range []lease.HoldID{"a", "b", "c", "d"}[random.IntN(4):] {
			on := []lease.Condition{lease.OnSuccess, lease.OnEnd, lease.OnFailure}[random.IntN(3)]
			state := []lease.JobState{lease.Succeeded, lease.Succeeded, lease.Failed, lease.Cancelled}[random.IntN(4)]
			needs, ends[id] = append(needs, lease.Dependency{Job: id, On: on}), &lease.Job{State: state}
			allWell = allWell && (on != lease.OnSuccess || state == lease.Succeeded)
			wantsFailure = wantsFailure || on == lease.OnFailure
			hasFailure = hasFailure || on == lease.OnFailure && state != lease.Succeeded
		}

		request, givenUp := Awaiting(lease.Request{}, needs), false
		var ended []lease.HoldID
		for _, next := range random.Perm(len(needs)) {
			if needs[next].On != lease.OnFailure && !slices.Contains(request.Dependencies(), needs[next]) {
				t.Fatalf("of %v, it stopped waiting for %v before that had ended", needs, needs[next])
			}
			ended = append(ended, needs[next].Job)
			var awaited []Dependency
			for _, need := range request.Dependencies() {
				if slices.Contains(ended, need.Job) {
					awaited = append(awaited, Dependency{Record: ends[need.Job]})
				} else {
					awaited = append(awaited, Dependency{Unfinished: need.Job})
				}
			}
			switch step := await(request, awaited, time.Time{}); step.Action {
			case Stay:
			case Amend:
				request = step.Record.Hold.Request
			default:
				givenUp = true
			}
		}
		if starts := allWell && hasFailure == wantsFailure; givenUp == starts || starts && request.After != "" {
			t.Fatalf("with %v, it should start: %v, was given up: %v, and waits for %q", needs, starts, givenUp, request.After)
		}
	}
}
