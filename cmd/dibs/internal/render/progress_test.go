package render

import (
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func TestBarCountsTasksAndJobsAndEstimatesByTheirPace(t *testing.T) {
	now := time.Now()
	jobs := []protocol.Job{
		{Started: new(now.Add(-time.Hour)), Counts: &lease.Counts{Queued: 4, Running: 1, Succeeded: 1}},
		{State: lease.Failed},
		{State: lease.Queued},
	}
	if got, want := progress(jobs, now, 8), "[##......] 2 of 8, 1 did not succeed, about "+lease.Span(3*time.Hour)+" left"; got != want {
		t.Fatalf("the bar is %q, want %q", got, want)
	}
}
