//go:build root

package root

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// recycling is a shell script that ends a process which dibs has seen to be a stranger, and starts a child under the same pid at once.
// Each step waits for a file in the folder $0.
const recycling = `
	until [ -e "$0/go" ]; do sleep 0.01; done
	old=$(cat "$0/stranger")
	kill $old
	while kill -0 $old 2>/dev/null; do :; done
	until [ "$new" = $old ]; do
		[ -z "$new" ] || kill -9 $new
		echo $((old - 1)) >/proc/sys/kernel/ns_last_pid
		job "$0" $old & new=$!
	done
	until [ -e "$0/$old.started" ]; do sleep 0.01; done
	echo $old >"$0/recycled"
	job "$0" parent`

// newRecyclingBox has a pid namespace of its own, with a stranger in it that is reaped as soon as it ends.
func newRecyclingBox(t *testing.T) *harness.Box {
	t.Helper()
	b := inside(harness.NewSharedBox(t, "DIBS_KILL_GRACE=100ms"), "true", "--pid", "--fork", "--mount-proc").Serve()
	b.Spawn(b.Command("sh", "-c", `sleep 600 & echo $! >"$0/stranger"; wait`, b.Jobs))
	b.Await("the stranger runs", func() bool { return b.Read("jobs/stranger") != "" })
	return b
}

// recycle returns the name of the child.
func recycle(b *harness.Box) string {
	b.T.Helper()
	// Both the coordinator and a keeper look at least once a second.
	b.Throughout(1500*time.Millisecond, func() { harness.Equal(b.T, "the state", b.Card(0).State, lease.CardHeld) })
	b.Write("jobs/go", "")
	b.Started("parent")
	return strings.TrimSpace(b.Read("jobs/recycled"))
}

func TestChildWithARecycledPidKeepsAnAdoptedCard(t *testing.T) {
	b := newRecyclingBox(t)
	b.Spawn(b.Command("sh", "-c", `dibs reserve --pid $$ >"$0/hold"`+recycling, b.Jobs))
	b.Await("it has reserved", func() bool { return b.Read("jobs/hold") != "" })
	child := recycle(b)
	b.Enqueue("next")
	b.End("parent")
	b.Await("the child keeps the card", func() bool {
		b.NotStarted("next")
		return strings.Contains(b.Card(0).Holders[0].Reason, fmt.Sprintf("pid %s (job) has outlived", child))
	})
	b.End(child)
	b.Started("next")
}

func TestChildWithARecycledPidIsEndedWithItsJob(t *testing.T) {
	b := newRecyclingBox(t)
	b.Dibs(0, "submit", "--id", "job", "--", "sh", "-c", recycling, b.Jobs)
	b.AwaitJob("job", lease.Running)
	recycle(b)
	b.Dibs(0, "cancel", "job")
	b.AwaitJob("job", lease.Cancelled)
}

func TestWorkerThatTheCoordinatorCannotReadKeepsItsAgentsReservation(t *testing.T) {
	b := harness.NewSharedBox(t)
	b.As(harness.Bob).Serve()
	// No other test has processes of this user, which would keep the card too.
	anas := b.As("54305")
	agent := anas.Agent()
	worker := anas.With("DIBS_HOLD=" + agent.Call("reserve", "").Hold).Outsider("worker")
	b.Enqueue("next")
	harness.Must(t, agent.Close())
	b.Await("the worker keeps the card", func() bool {
		b.NotStarted("next")
		return strings.Contains(b.Card(0).Reason, "may be its work")
	})
	b.Kill(worker.Process)
	b.Started("next")
}
