package frontends

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// onCard has the stand-in list these processes on card 0, and waits until a probe has seen them.
func onCard(b *harness.Box, pids ...lease.PID) {
	b.T.Helper()
	var apps string
	for _, pid := range pids {
		apps += fmt.Sprintf("GPU-aaaa, %d, 9000, /usr/bin/python3\n", pid)
	}
	b.Write("tools/apps", apps)
	used := 3 + len(pids)
	b.Write("tools/gpus", strings.Replace(harness.TwoCards, " 3,", fmt.Sprintf(" %d,", used), 1))
	b.Await("a probe has seen them", func() bool { return *b.Card(0).MemoryUsedMiB == lease.MiB(used) })
}

func idler(b *harness.Box) lease.PID { return b.Spawn(b.Command("sleep", "600")).Identity.PID }

func TestStrangerOnAJobsCardIsOnEveryRecord(t *testing.T) {
	rec := newReceiver(t, func(int, *http.Request) int { return http.StatusNoContent })
	b := harness.NewProbedBox(t, rec.setting)
	id := b.Submit("bench", "--gpu", "0")
	own, stranger := b.Started("bench").Process.PID, idler(b)
	onCard(b, own)
	harness.Equal(t, "the strangers while it is alone", b.Show(id).StrangerCount, 0)

	onCard(b, own, stranger)
	told := fmt.Sprintf("did not have its card to itself: pid %d (python3, user ", stranger)
	event := rec.await(b, protocol.StrangerSeen, 1)[0]
	harness.Contains(t, event.Text, told)
	harness.Equal(t, "the event's hold and stranger", fmt.Sprint(event.Holder.Hold, " ", event.Holder.Strangers[0].PID), fmt.Sprint(id, " ", stranger))
	b.Await("its lane is told", func() bool { return strings.Contains(inLane(b, "bench").Line(0, "jobs").Stderr(), told) })

	b.Line(0, "stop")
	onCard(b, own, stranger)
	onCard(b)
	b.End("bench")
	b.Line(0, "wait "+id).Says(told)
	job := b.Show(id)
	harness.Equal(t, "the count and the memory", fmt.Sprint(job.StrangerCount, " ", job.Strangers[0].Peak), "1 9000 MiB")
	for _, line := range []string{"show " + id, "history"} {
		harness.Contains(t, b.Line(0, line).Stdout(), "used atlas/0 outside dibs, seen from")
	}
	harness.Contains(t, b.Line(0, "report").Stdout(), "WITH STRANGERS")
	harness.Equal(t, "the holds with strangers", harness.Decode[protocol.Usage](b.Line(0, "report --json")).Total.WithStrangers, 1)
	harness.Contains(t, rec.await(b, protocol.JobFinished, 1)[0].Text, "did not have its card to itself")
	rec.await(b, protocol.StrangerSeen, 1)
}

func TestRunIsToldAtOnceOfStrangersAndOfAnotherHoldsProcess(t *testing.T) {
	b := harness.NewProbedBox(t)
	run, own := b.Hold("bench", "--gpu", "0")
	_, neighbour := b.Hold("judge", "--gpu", "1")
	pids := []lease.PID{own.Process.PID, neighbour.Process.PID}
	for range 10 {
		pids = append(pids, idler(b))
	}
	onCard(b, pids...)
	run.Says("used atlas/0 for lane judge, which was not granted it", "used atlas/0 outside dibs")
	b.End("bench")
	run.Exits(0)
	ended := b.History()[0]
	harness.Equal(t, "those listed and those counted", fmt.Sprint(len(ended.Strangers), ended.StrangerCount), "8 11")
	harness.Contains(t, b.Line(0, "history").Stdout(), "and 3 more processes")
}

func TestWorkByHandIsAStrangerOnlyWhereTheOwnersWorkHasTheVariable(t *testing.T) {
	b := harness.NewProbedBox(t)
	hold := b.Reserve("--for", "1h", "--gpu", "0")
	plain := idler(b)
	onCard(b, plain)
	harness.Equal(t, "the strangers", b.Card(0).Holders[0].StrangerCount, 0)

	onCard(b, plain, idler(b.With("DIBS_HOLD="+hold)))
	b.Await("one is seen", func() bool { return b.Card(0).Holders[0].StrangerCount == 1 })
	harness.Equal(t, "the stranger", b.Card(0).Holders[0].Strangers[0].PID, plain)
}

func TestAgentHearsOfAStrangerOnItsReservation(t *testing.T) {
	b := harness.NewProbedBox(t)
	a := b.Agent("dibs", "mcp", "--brief")
	harness.Contains(t, a.Text("reserve", `"gpu":"0"`), "granted")
	onCard(b, idler(b))
	b.Await("it is told", func() bool { return strings.Contains(a.Text("jobs", ""), "notice: reservation") })
	harness.Contains(t, a.Text("release", ""), "released atlas/0", "it was not yours alone")
}

func TestForgetfulAgentIsAStrangerOnTheReservationOfAnotherWithOnlyAShell(t *testing.T) {
	b := harness.NewProbedBox(t, guard)
	b.With("CODEX_THREAD_ID=a").Reserve("--for", "1h", "--gpu", "0")
	onCard(b, idler(b.With("CODEX_THREAD_ID=b")))
	b.Await("it is seen", func() bool { return b.Card(0).Holders[0].StrangerCount == 1 })
}
