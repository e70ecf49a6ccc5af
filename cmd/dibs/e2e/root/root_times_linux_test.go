//go:build root

package root

import (
	"fmt"
	"os"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestRunIsEndedByItsOwnerRootOrPreemptionAndByNobodyElse(t *testing.T) {
	b := harness.NewSharedBox(t).Serve()
	anas, bobs := b.As(harness.Ana), b.As(harness.Bob)
	run, job := anas.Hold("firm")
	bobs.Line(harness.ExitNotAllowed, "cancel "+string(job.Hold))
	b.Line(0, "cancel "+string(job.Hold))
	run.Exits(143)
	harness.Contains(t, anas.Line(0, "history").Stdout(), "root cancelled it")

	run, _ = anas.Hold("guest", "--preemptible")
	bobs.Line(0, "run -- true")
	run.Exits(harness.ExitNotNow).Says("preempted")
}

func TestIdleReservationEndsNoProcessOfAnotherUser(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Utilizes(0, 0)
	b = b.With("PATH=" + os.Getenv("PATH")).Shared()
	b.With("PATH=" + b.Path("tools")).Serve()
	anas, bobs := b.As(harness.Ana), b.As(harness.Bob)
	anas.Reserve("--for", "1h", "--gpu", "0", "--idle-timeout", "1s")
	hers, his := anas.Spawn(anas.Command("sleep", "600")).Identity, bobs.Spawn(bobs.Command("sleep", "600")).Identity
	b.Write("tools/apps", fmt.Sprintf("GPU-aaaa, %d, 9000, python\nGPU-aaaa, %d, 9000, python\n", hers.PID, his.PID))
	b.AwaitDeath(hers)
	b.Write("tools/apps", "")
	b.AwaitState(0, lease.CardFree)
	harness.Equal(t, "his process", holder.Judge(his).Verdict, lease.Alive)
}

func TestAdministratorBooksForAnother(t *testing.T) {
	b := harness.NewSharedBox(t)
	withDirectory(b, "ana:x:54301:54301::/:/bin/sh\n", "").Serve()
	anas, bobs := b.As(harness.Ana), b.As(harness.Bob)
	b.Line(0, "reserve --at +0s --for 1h --user ana")
	b.AwaitState(0, lease.CardHeld)
	anas.Line(0, "run --no-wait -- true")
	bobs.Line(harness.ExitNotNow, "run --no-wait -- true")
	anas.Line(0, "release")
	b.AwaitState(0, lease.CardFree)
}
