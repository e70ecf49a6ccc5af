//go:build upgrade

package releases

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func TestReleasedBoxGetsNoWorkWhoseTermsItWouldIgnoreAndErasesNoBooking(t *testing.T) {
	atlas, borg := newMixedPair(t)
	for _, line := range []string{"run --preemptible --box borg -- true", "submit --idle-timeout 1h --box borg -- true", "reserve --at +1h --for 1h --box borg"} {
		atlas.Line(harness.ExitProtocol, line).Says("borg runs an older dibs")
	}
	atlas.Line(0, "submit --anywhere --preemptible -- true").Says("left out: borg")
	atlas.Line(0, "reserve --at +1h --for 1h --gpus 2 --lane paper")
	borg.Line(0, "drain atlas")
	borg.Line(0, "resume atlas")
	atlas.AwaitState(1, lease.CardFree)
	atlas.Line(harness.ExitNotNow, "run --no-wait -- true").Says("booked by lane paper")
}

func TestRunOfTheReleasedCommandIsCancelledAndKeepsToTheLabsLimit(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_LIMITS_DEFAULT_TIME=1s").Serve()
	old := installing(b, *released)
	old.Line(143, "run -- sleep 600").Says("this lab ends it after 1s")
	run, job := old.Hold("old", "--timeout", "1h")
	b.Line(0, "cancel "+string(job.Hold))
	run.Exits(143)
}
