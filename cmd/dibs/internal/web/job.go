package web

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// jobView is the page of one job, array or task.
type jobView struct {
	Name, Doubt string
	// Latest is its latest attempt, or nil if it is not known.
	Latest *jobRow
	Facts  []fact
	// Counts are an array's tasks by state.
	Counts []taskCount
	Tables []jobTable
}

func (jobView) template() string { return "job" }

// fact has a text, a time in RFC 3339 or another job.
type fact struct {
	Name, Text, At string
	Job            lease.HoldID
}

type taskCount struct {
	State lease.JobState
	Tasks int
}

const attemptList list = "attempts"

func viewJob(lists jobLists, at address, live bool, now time.Time) jobView {
	v := jobView{Name: at.job, Doubt: lists.doubt(live)}
	if !lists.read {
		return v
	}
	attempts := lists.attempts.Jobs
	j := attempts[len(attempts)-1]
	v.Name, v.Latest, v.Facts = string(j.ID), new(viewRow(j, now)), factsOf(j, now)
	v.Latest.Reason, v.Latest.Checks = j.Reason, viewChecks(j.Checks, len(j.Checks))
	if c := j.Counts; c != nil {
		v.Counts = slices.DeleteFunc([]taskCount{
			{lease.Queued, c.Queued}, {lease.Running, c.Running}, {lease.Succeeded, c.Succeeded}, {lease.Failed, c.Failed},
			{lease.TimedOut, c.TimedOut}, {lease.Lost, c.Lost}, {lease.Cancelled, c.Cancelled},
		}, func(count taskCount) bool { return count.Tasks == 0 })
		v.Tables = append(v.Tables, viewTable(taskList, "Tasks", lists.tasks, at, now))
	} else if len(attempts) > 1 {
		v.Tables = append(v.Tables, viewTable(attemptList, "Attempts", lists.attempts, at, now))
	}
	return v
}

func factsOf(j protocol.Job, now time.Time) []fact {
	moment := func(t *time.Time) string {
		if t == nil {
			return ""
		}
		return t.UTC().Format(time.RFC3339)
	}
	facts := []fact{
		{Name: "array", Job: j.Array}, {Name: "program", Text: j.Program}, {Name: "asks for", Text: wants(j.GPUs, j.MemoryMiB, j.Demands)},
		{Name: "cards", Text: strings.Join(j.Cards, ", ")}, {Name: "submitted", At: moment(&j.Submitted)}, {Name: "starts", Text: within(j.EstimatedStart, now)},
		{Name: "started", At: moment(j.Started)}, {Name: "ended", At: moment(j.Ended)}, {Name: "after", Job: j.After},
	}
	for _, need := range j.Needs {
		facts = append(facts, fact{Name: fmt.Sprintf("after the %s of", need.On), Job: need.Job})
	}
	if j.Timeout > 0 {
		facts = append(facts, fact{Name: "time limit", Text: lease.Span(j.Timeout)})
	}
	if j.ExitCode != nil {
		facts = append(facts, fact{Name: "exit code", Text: strconv.Itoa(*j.ExitCode)})
	}
	for _, notice := range j.Notices {
		facts = append(facts, fact{Name: "notice", Text: notice})
	}
	return slices.DeleteFunc(facts, func(f fact) bool { return f == fact{Name: f.Name} })
}
