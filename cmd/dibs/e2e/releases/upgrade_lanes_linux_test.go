//go:build upgrade

package releases

import (
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func TestGuardedCommandEndsNothingThroughTheReleasedCoordinator(t *testing.T) {
	b := installing(harness.NewBox(t), *released)
	hold := b.Reserve("--for", "1h", "--lane", "judge")
	upgrade(b)
	bench := b.With("DIBS_LANES_GUARD=true", "DIBS_LANE=bench")
	bench.Line(harness.ExitProtocol, "release "+hold).Says("lanes", "dibs stop")
	b.Line(0, "stop")
	bench.Line(harness.ExitNotAllowed, "release "+hold)
}

func TestReleasedBoxWorksBesideNoticesAndGuardedLanes(t *testing.T) {
	atlas, borg := newMixedPair(t)
	hold := borg.Reserve("--for", "1h", "--lane", "judge")
	job := strings.TrimSpace(borg.Line(0, "submit --lane judge -- sleep 600").Stdout())
	atlas.AwaitJob(job, lease.Running)
	bench := atlas.With("DIBS_LANES_GUARD=true", "DIBS_LANE=bench")
	bench.Line(harness.ExitNotAllowed, "cancel "+job)
	bench.Line(0, "cancel --force --reason stuck "+job)
	bench.Line(0, "release --force --reason stuck "+hold)
	borg.AwaitJob(job, lease.Cancelled)
	borg.Line(0, "run -- true")
	atlas.With("DIBS_LANE=judge").Line(0, "status").Says("cancelled your job "+job, "forced hold "+hold)
}
