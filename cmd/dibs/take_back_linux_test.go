package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// A grant is committed before anybody hears of it. These tests change the world in between, so that it has to be taken back.

// newStallingPair makes a lab in which borg reaches the store through a relay.
// duringGrant ends a job, and calls act while the transaction that hands its card on waits in that relay.
func newStallingPair(t *testing.T) (borg *box, duringGrant func(job string, act func())) {
	t.Helper()
	// A pulse or a vouch is far smaller than a transaction with a hold and its history.
	const leastHandOff = 1000
	var armed atomic.Bool
	stalled, resume := make(chan struct{}), make(chan struct{})
	atlas := newBox(t, "DIBS_LEASE_TTL=1h").sibling("atlas").serve()
	address := relay(t, atlas.address(), func(caller, called net.Conn) {
		go func() {
			_, _ = io.Copy(caller, called)
			_ = caller.Close()
		}()
		_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
			if len(data) >= leastHandOff && !strings.Contains(string(data), ".dibs.invalid") && armed.CompareAndSwap(true, false) {
				close(stalled)
				<-resume
			}
			return called.Write(data)
		}), caller)
	})
	atlas.dibs(0, "lab", "init", "--listen", atlas.address(), "--advertise", address)
	borg = atlas.sibling("borg").join(atlas)
	return borg, func(job string, act func()) {
		defer close(resume)
		borg.status()
		armed.Store(true)
		borg.end(job)
		borg.await("the hand-off is on its way", func() bool {
			select {
			case <-stalled:
				return true
			default:
				return false
			}
		})
		act()
	}
}

func (b *box) awaitTakeBack() {
	b.t.Helper()
	b.await("a grant is taken back", func() bool {
		return strings.Contains(b.read("home-"+b.name()+"/logs/coordinator.log"), "taking a grant back")
	})
}

func TestGrantIsTakenBackWhenALegacyLaneGetsThereFirst(t *testing.T) {
	t.Parallel()
	for kind, ask := range map[string]func(b *box){
		"run": func(b *box) { b.enqueue("next") },
		"job": func(b *box) { b.submit("next") },
	} {
		t.Run(kind, func(t *testing.T) {
			b, duringGrant := newStallingPair(t)
			b.dibs(0, "legacy", "import", "gpu.lock")
			b.hold("first")
			ask(b)
			b.enqueue("last")
			duringGrant("first", func() { b.write("gpu.lock", oldLine) })
			b.awaitTakeBack()
			b.stillWaits("next")
			equal(t, "the queue", b.queue(), "next last")

			must(t, os.Remove(b.path("gpu.lock")))
			b.startsAlone("next")
			b.end("next")
			b.startsAlone("last")
			equal(t, "the order, and the history", b.order()+", "+b.past(), "first next last, first next")
		})
	}
}

func TestJobWhoseKeeperDiesBeforeItsOrderKeepsItsPlaceAndRunsOnce(t *testing.T) {
	b, duringGrant := newStallingPair(t)
	b.hold("first")
	id := b.submit("next")
	b.submit("last")
	coordinator := b.coordinator()
	duringGrant("first", func() {
		b.await("its keeper is there", func() bool {
			pids, _ := holder.PIDs()
			for _, pid := range pids {
				args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
				if line := holder.Lineage(pid); strings.HasSuffix(string(args), id+"\x00") && len(line) > 1 && line[1] == coordinator {
					b.kill(line[0])
					return true
				}
			}
			return false
		})
	})
	b.awaitTakeBack()
	b.startsAlone("next")
	b.end("next", "last")
	b.dibs(0, "wait", "last")
	equal(t, "the order", b.order(), "first next last")
}

func TestGrantFromAnotherBoxIsTakenBackFromAWaiterThatWasJustStopped(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_LEASE_TTL=1h")
	atlas.hold("first")
	stopped := borg.enqueue("stopped", "--box", "atlas")
	atlas.enqueue("other")
	// While borg's coordinator is frozen, it cannot tell atlas that its waiter is.
	coordinator := borg.coordinator()
	borg.signal(coordinator, syscall.SIGSTOP)
	borg.signal(stopped.identity, syscall.SIGSTOP)
	atlas.end("first")
	atlas.await("atlas has granted it", func() bool { return strings.Contains(atlas.read("home-atlas/logs/coordinator.log"), "lane=stopped") })
	borg.signal(coordinator, syscall.SIGCONT)
	borg.awaitTakeBack()
	atlas.startsAlone("other")

	// Atlas journals a grant before it commits, and must not make this one again.
	atlas.crash()
	atlas.serve()
	borg.signal(stopped.identity, syscall.SIGCONT)
	borg.stillWaits("stopped")
	atlas.end("other")
	atlas.startsAlone("stopped")
}

// blockJournal makes a hold's entry impossible to write.
func (b *box) blockJournal(id lease.HoldID) {
	b.t.Helper()
	must(b.t, os.MkdirAll(b.path("home/run/journal/"+string(id)+"/in-the-way"), 0o755))
}

func TestGrantThatCannotBeJournaledStartsNothingAndIsGivenBack(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	unlucky := b.enqueue("unlucky")
	b.enqueue("next")
	b.blockJournal(b.status().Queue[0].ID)
	b.end("first")
	unlucky.exits(exitFailed).says("cannot write to the journal")
	b.startsAlone("next")
	b.notStarted("unlucky")
}

func TestRequestThatIsSentAgainNeverEndsAHoldThatWasTold(t *testing.T) {
	b := newBox(t)
	b.dibs(0, "legacy", "import", "folder/gpu.lock")
	must(t, os.Mkdir(b.path("folder"), 0o755))
	b.dibs(0, "legacy", "cutover", "folder/gpu.lock")
	id := b.reserve("--for", "1h")
	// The line of the hold cannot be written any more, so the grant cannot be repeated.
	must(t, os.Rename(b.path("folder"), b.path("moved")))
	again := b.exchange(exchange{Route: protocol.RouteAcquire, Request: fmt.Appendf(nil, `{"protocol_version":7,"id":%q,"kind":"reservation","for_ns":1}`, id)})
	contains(t, string(again.Reply), "cannot write")
	equal(t, "the holders", len(b.card(0).Holders), 1)
}

func TestJobIsNotEndedForARequestThatOnceHadItsID(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	id := protocol.KeyedJobID(b.card(0).Holders[0].User, "job")
	refused := b.exchange(exchange{Route: protocol.RouteAcquire, Request: fmt.Appendf(nil, `{"protocol_version":7,"id":%q,"kind":"reservation","for_ns":1,"wait_ns":0}`, id)})
	contains(t, string(refused.Reply), string(protocol.Busy))
	b.submit("job")
	b.enqueue("next")
	b.end("first")
	b.startsAlone("job")
	b.stillWaits("next")
}
