//go:build root

package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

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
func newRecyclingBox(t *testing.T) *box {
	t.Helper()
	b := newSharedBox(t, "DIBS_KILL_GRACE=100ms").inside("true", "--pid", "--fork", "--mount-proc").serve()
	b.spawn(b.command("sh", "-c", `sleep 600 & echo $! >"$0/stranger"; wait`, b.jobs))
	b.await("the stranger runs", func() bool { return b.read("jobs/stranger") != "" })
	return b
}

// recycle returns the name of the child.
func (b *box) recycle() string {
	b.t.Helper()
	// Both the coordinator and a keeper look at least once a second.
	b.throughout(1500*time.Millisecond, func() { equal(b.t, "the state", b.card(0).State, lease.CardHeld) })
	b.write("jobs/go", "")
	b.started("parent")
	return strings.TrimSpace(b.read("jobs/recycled"))
}

func TestChildWithARecycledPidKeepsAnAdoptedCard(t *testing.T) {
	b := newRecyclingBox(t)
	b.spawn(b.command("sh", "-c", `dibs reserve --pid $$ >"$0/hold"`+recycling, b.jobs))
	b.await("it has reserved", func() bool { return b.read("jobs/hold") != "" })
	child := b.recycle()
	b.enqueue("next")
	b.end("parent")
	b.await("the child keeps the card", func() bool {
		b.notStarted("next")
		return strings.Contains(b.card(0).Holders[0].Reason, fmt.Sprintf("pid %s (job) has outlived", child))
	})
	b.end(child)
	b.started("next")
}

func TestChildWithARecycledPidIsEndedWithItsJob(t *testing.T) {
	b := newRecyclingBox(t)
	b.dibs(0, "submit", "--id", "job", "--", "sh", "-c", recycling, b.jobs)
	b.awaitJob("job", lease.Running)
	b.recycle()
	b.dibs(0, "cancel", "job")
	b.awaitJob("job", lease.Cancelled)
}

func TestWorkerThatTheCoordinatorCannotReadKeepsItsAgentsReservation(t *testing.T) {
	b := newSharedBox(t)
	b.as(bob).serve()
	// No other test has processes of this user, which would keep the card too.
	anas := b.as("54305")
	agent := anas.agent()
	worker := anas.with("DIBS_HOLD=" + agent.call("reserve", "").Hold).outsider("worker")
	b.enqueue("next")
	must(t, agent.Close())
	b.await("the worker keeps the card", func() bool {
		b.notStarted("next")
		return strings.Contains(b.card(0).Reason, "may be its work")
	})
	b.kill(worker.Process)
	b.started("next")
}
