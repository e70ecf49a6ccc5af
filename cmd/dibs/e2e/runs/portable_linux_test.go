//go:build portable

package runs

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// The tag portable takes from Linux the subreaper and the mark in the limits, which macOS lacks. These test the rules that are left.

func TestOrphanIsFoundByAnyOneWitness(t *testing.T) {
	t.Parallel()
	for witness, orphan := range map[string]string{
		"environment": `exec 50<&- 51<&- 52<&-; setsid job "$0" orphan`,
		"group":       `exec 50<&- 51<&- 52<&-; exec env -i "$(command -v job)" "$0" orphan`,
		"lifeline":    `env -i "$(command -v job)" "$0" orphan`,
	} {
		t.Run(witness, func(t *testing.T) {
			b := harness.NewBox(t)
			b.Dibs(0, "run", "--", "bash", "-c", "( ("+orphan+") & )", b.Jobs).Says("stays held")
			b.Started("orphan")
			b.Enqueue("next").Says("alive")
			b.End("orphan")
			b.StartsAlone("next")
		})
	}
}

func TestOrphanThatShowsNoMarkOutlastsItsKeeper(t *testing.T) {
	b := harness.NewBox(t)
	wrapper := b.Start("run", "--", "bash", "-c",
		`echo $PPID >keeper; job "$0" before; ( (exec 50<&- 51<&- 52<&-; exec env -i "$(command -v job)" "$0" orphan) & ); job "$0" after`, b.Jobs)
	hold := b.Started("before").Hold
	pid, err := strconv.Atoi(strings.TrimSpace(b.Read("keeper")))
	harness.Must(t, err)
	keeper, err := holder.Identify(lease.PID(pid))
	harness.Must(t, err)

	// A keeper that saw the orphan with its parent or its mark would know it for its own.
	b.Signal(keeper, syscall.SIGSTOP)
	b.End("before")
	orphan := b.Started("orphan")
	b.Started("after")
	b.Signal(keeper, syscall.SIGCONT)
	b.End("after")
	wrapper.Exits(0).Says("stays held")

	b.Await("the keeper has noted it", func() bool {
		return strings.Contains(b.Read("home/run/lifelines/"+string(hold)), fmt.Sprintf(`"pid":%d`, orphan.Process.PID))
	})
	b.Kill(keeper)
	b.Enqueue("next").Says("undecidable")
	b.StillWaits("next")
	b.End("orphan")
	b.StartsAlone("next")
}

func TestNestedRunLeavesItsSiblingsAlone(t *testing.T) {
	b := harness.NewBox(t)
	b.Start("run", "--", "sh", "-c", `dibs run --kill-leftovers -- job "$0" inner & job "$0" gate; job "$0" sibling`, b.Jobs)
	inner := b.Started("inner")
	b.End("gate")
	sibling := b.Started("sibling")
	b.End("inner")
	b.AwaitDeath(inner.Parent)
	harness.Equal(t, "the sibling", holder.Judge(sibling.Process).Verdict, lease.Alive)
}
