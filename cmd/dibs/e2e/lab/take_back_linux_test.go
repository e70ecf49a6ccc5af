package lab

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// A grant is committed before anybody hears of it. These tests change the world in between, so that it has to be taken back.

// newStallingPair makes a lab in which borg reaches the store through a relay.
// duringGrant ends a job, and calls act while the transaction that hands its card on waits in that relay.
func newStallingPair(t *testing.T) (borg *harness.Box, duringGrant func(job string, act func())) {
	t.Helper()
	// A pulse or a vouch is far smaller than a transaction with a hold and its history.
	const leastHandOff = 1000
	var armed atomic.Bool
	stalled, resume := make(chan struct{}), make(chan struct{})
	atlas := harness.NewBox(t, "DIBS_LEASE_TTL=1h").Sibling("atlas").Serve()
	address := relay(t, atlas.Address(), func(caller, called net.Conn) {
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
	atlas.Dibs(0, "lab", "init", "--listen", atlas.Address(), "--advertise", address)
	borg = atlas.Sibling("borg").Join(atlas)
	return borg, func(job string, act func()) {
		defer close(resume)
		borg.Status()
		armed.Store(true)
		borg.End(job)
		borg.Await("the hand-off is on its way", func() bool {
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

func awaitTakeBack(b *harness.Box) {
	b.T.Helper()
	b.Await("a grant is taken back", func() bool {
		return strings.Contains(b.Read("home-"+b.Name()+"/logs/coordinator.log"), "taking a grant back")
	})
}

func TestGrantIsTakenBackWhenALegacyLaneGetsThereFirst(t *testing.T) {
	t.Parallel()
	for kind, ask := range map[string]func(b *harness.Box){
		"run": func(b *harness.Box) { b.Enqueue("next") },
		"job": func(b *harness.Box) { b.Submit("next") },
	} {
		t.Run(kind, func(t *testing.T) {
			b, duringGrant := newStallingPair(t)
			b.Dibs(0, "legacy", "import", "gpu.lock")
			b.Hold("first")
			ask(b)
			b.Enqueue("last")
			duringGrant("first", func() { b.Write("gpu.lock", harness.OldLine) })
			awaitTakeBack(b)
			b.StillWaits("next")
			harness.Equal(t, "the queue", b.Queue(), "next last")

			harness.Must(t, os.Remove(b.Path("gpu.lock")))
			b.StartsAlone("next")
			b.End("next")
			b.StartsAlone("last")
			harness.Equal(t, "the order, and the history", b.Order()+", "+b.Past(), "first next last, first next")
		})
	}
}

func TestJobWhoseKeeperDiesBeforeItsOrderKeepsItsPlaceAndRunsOnce(t *testing.T) {
	b, duringGrant := newStallingPair(t)
	b.Hold("first")
	id := b.Submit("next")
	b.Submit("last")
	coordinator := b.Coordinator()
	duringGrant("first", func() {
		b.Await("its keeper is there", func() bool {
			pids, _ := holder.PIDs()
			for _, pid := range pids {
				args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
				if line := holder.Lineage(pid); strings.HasSuffix(string(args), id+"\x00") && len(line) > 1 && line[1] == coordinator {
					b.Kill(line[0])
					return true
				}
			}
			return false
		})
	})
	awaitTakeBack(b)
	b.StartsAlone("next")
	b.End("next", "last")
	b.Dibs(0, "wait", "last")
	harness.Equal(t, "the order", b.Order(), "first next last")
}

func TestGrantFromAnotherBoxIsTakenBackFromAWaiterThatWasJustStopped(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_LEASE_TTL=1h")
	atlas.Hold("first")
	stopped := borg.Enqueue("stopped", "--box", "atlas")
	atlas.Enqueue("other")
	// While borg's coordinator is frozen, it cannot tell atlas that its waiter is.
	coordinator := borg.Coordinator()
	borg.Signal(coordinator, syscall.SIGSTOP)
	borg.Signal(stopped.Identity, syscall.SIGSTOP)
	atlas.End("first")
	atlas.Await("atlas has granted it", func() bool { return strings.Contains(atlas.Read("home-atlas/logs/coordinator.log"), "lane=stopped") })
	borg.Signal(coordinator, syscall.SIGCONT)
	awaitTakeBack(borg)
	atlas.StartsAlone("other")

	// Atlas journals a grant before it commits, and must not make this one again.
	atlas.Crash()
	atlas.Serve()
	borg.Signal(stopped.Identity, syscall.SIGCONT)
	borg.StillWaits("stopped")
	atlas.End("other")
	atlas.StartsAlone("stopped")
}

// blockJournal makes a hold's entry impossible to write.
func blockJournal(b *harness.Box, id lease.HoldID) {
	b.T.Helper()
	harness.Must(b.T, os.MkdirAll(b.Path("home/run/journal/"+string(id)+"/in-the-way"), 0o755))
}

func TestGrantThatCannotBeJournaledStartsNothingAndIsGivenBack(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	unlucky := b.Enqueue("unlucky")
	b.Enqueue("next")
	blockJournal(b, b.Status().Queue[0].ID)
	b.End("first")
	unlucky.Exits(harness.ExitFailed).Says("cannot write to the journal")
	b.StartsAlone("next")
	b.NotStarted("unlucky")
}

func TestRequestThatIsSentAgainNeverEndsAHoldThatWasTold(t *testing.T) {
	b := harness.NewBox(t)
	b.Dibs(0, "legacy", "import", "folder/gpu.lock")
	harness.Must(t, os.Mkdir(b.Path("folder"), 0o755))
	b.Dibs(0, "legacy", "cutover", "folder/gpu.lock")
	id := b.Reserve("--for", "1h")
	// The line of the hold cannot be written any more, so the grant cannot be repeated.
	harness.Must(t, os.Rename(b.Path("folder"), b.Path("moved")))
	again := b.Exchange(harness.Exchange{Route: protocol.RouteAcquire, Request: fmt.Appendf(nil, `{"protocol_version":7,"id":%q,"kind":"reservation","for_ns":1}`, id)})
	harness.Contains(t, string(again.Reply), "cannot write")
	harness.Equal(t, "the holders", len(b.Card(0).Holders), 1)
}

func TestJobIsNotEndedForARequestThatOnceHadItsID(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	id := protocol.KeyedJobID(b.Card(0).Holders[0].User, "job")
	refused := b.Exchange(harness.Exchange{Route: protocol.RouteAcquire, Request: fmt.Appendf(nil, `{"protocol_version":7,"id":%q,"kind":"reservation","for_ns":1,"wait_ns":0}`, id)})
	harness.Contains(t, string(refused.Reply), string(protocol.Busy))
	b.Submit("job")
	b.Enqueue("next")
	b.End("first")
	b.StartsAlone("job")
	b.StillWaits("next")
}
