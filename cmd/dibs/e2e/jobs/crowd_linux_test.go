package jobs

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func TestWaitingClientsLeaveDescriptorsForTheirJob(t *testing.T) {
	b := harness.NewBox(t).Typing("ulimit -n 64")
	b.Hold("first")
	b.End("awaited")
	id := b.Submit("awaited", "--", "-say", "done")
	var waits, follows []*harness.Process
	for range 45 {
		waits = append(waits, b.Start("wait", id))
	}
	for range 5 {
		follows = append(follows, b.Start("logs", "-f", id))
	}
	b.Await("some are told why they ask again", func() bool {
		return slices.ContainsFunc(waits, func(p *harness.Process) bool { return strings.Contains(p.Stderr(), "limit of 64 open files") })
	})
	// A run needs its connection more than they do.
	run := b.Enqueue("run")
	b.End("first", "run")
	run.Exits(0)
	for _, p := range waits {
		p.Exits(0)
	}
	for _, p := range follows {
		harness.Equal(t, "the log", p.Exits(0).Stdout(), "done\n")
	}
	harness.Equal(t, "the order", b.Order(), "first awaited run")
}

func TestFloodOfJobsLeavesItsUserARun(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_QUEUE_LIMIT=3")
	b.Hold("first", "--gpu", "0")
	for range 3 {
		b.SubmitLine("true", "--gpu", "0")
	}
	b.Dibs(harness.ExitNotNow, "submit", "--", "true").Says("the queue is full")
	b.Dibs(0, "run", "--", "true")
}

func TestLastOfManyDependentsGetsItsCardBeforeALaterJob(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Submit("parent", "--gpus", "2")
	b.Started("parent")
	b.Submit("sweep", "--after", "parent", "--gpu", "0")
	for range 80 {
		b.SubmitLine("true", "--after", "parent", "--gpu", "0")
	}
	b.Submit("dependent", "--after", "parent", "--gpu", "1")
	b.Submit("later", "--gpu", "1")
	b.End("parent")
	b.Await("one has the second card", func() bool { return strings.Contains(b.Order(), "dependent") || strings.Contains(b.Order(), "later") })
	b.NotStarted("later")
	b.Await("every entry says that it waits for no other", func() bool {
		return !slices.ContainsFunc(b.Glob("jobs/active/*.json"), func(path string) bool {
			var entry struct{ Job lease.Job }
			data, _ := os.ReadFile(path)
			return json.Unmarshal(data, &entry) != nil || entry.Job.Hold.After != ""
		})
	})
}

func TestRunningJobWhoseEntryCannotBeReadCanBeCancelled(t *testing.T) {
	b := harness.NewBox(t)
	id := b.Submit("job")
	facts := b.Started("job")
	b.Dibs(0, "stop")
	harness.Must(t, os.WriteFile(b.Data("jobs/active/"+id+".json"), []byte(`{"format":99}`), 0o600))
	b.Start("cancel", id)
	b.AwaitDeath(facts.Process)
	b.AwaitJob(id, lease.Cancelled)
	b.Dibs(0, "run", "--", "true")
}
