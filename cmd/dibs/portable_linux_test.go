//go:build portable

package main

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// The tag portable takes from Linux the subreaper and the mark in the limits, which macOS lacks. These test the rules that are left.

// A hidden child has shed every mark, and counts only once the keeper has seen it under its parent.
var childKinds = []string{"plain", "setsid"}

// The command of a killed keeper goes to init, and its exit code with it.
const wrapperLearnsTheCode = false

func TestOrphanIsFoundByAnyOneWitness(t *testing.T) {
	t.Parallel()
	for witness, orphan := range map[string]string{
		"environment": `exec 50<&- 51<&- 52<&-; setsid job "$0" orphan`,
		"group":       `exec 50<&- 51<&- 52<&-; exec env -i "$(command -v job)" "$0" orphan`,
		"lifeline":    `env -i "$(command -v job)" "$0" orphan`,
	} {
		t.Run(witness, func(t *testing.T) {
			b := newBox(t)
			b.dibs(0, "run", "--", "bash", "-c", "( ("+orphan+") & )", b.jobs).says("stays held")
			b.started("orphan")
			b.enqueue("next").says("alive")
			b.end("orphan")
			b.startsAlone("next")
		})
	}
}

func TestOrphanThatShowsNoMarkOutlastsItsKeeper(t *testing.T) {
	b := newBox(t)
	wrapper := b.start("run", "--", "bash", "-c",
		`echo $PPID >keeper; job "$0" before; ( (exec 50<&- 51<&- 52<&-; exec env -i "$(command -v job)" "$0" orphan) & ); job "$0" after`, b.jobs)
	hold := b.started("before").Hold
	pid, err := strconv.Atoi(strings.TrimSpace(b.read("keeper")))
	must(t, err)
	keeper, err := holder.Identify(lease.PID(pid))
	must(t, err)

	// A keeper that saw the orphan with its parent or its mark would know it for its own.
	b.signal(keeper, syscall.SIGSTOP)
	b.end("before")
	orphan := b.started("orphan")
	b.started("after")
	b.signal(keeper, syscall.SIGCONT)
	b.end("after")
	wrapper.exits(0).says("stays held")

	b.await("the keeper has noted it", func() bool {
		return strings.Contains(b.read("home/run/lifelines/"+string(hold)), fmt.Sprintf(`"pid":%d`, orphan.Process.PID))
	})
	b.kill(keeper)
	b.enqueue("next").says("undecidable")
	b.stillWaits("next")
	b.end("orphan")
	b.startsAlone("next")
}

func TestNestedRunLeavesItsSiblingsAlone(t *testing.T) {
	b := newBox(t)
	b.start("run", "--", "sh", "-c", `dibs run --kill-leftovers -- job "$0" inner & job "$0" gate; job "$0" sibling`, b.jobs)
	inner := b.started("inner")
	b.end("gate")
	sibling := b.started("sibling")
	b.end("inner")
	b.awaitDeath(inner.Parent)
	equal(t, "the sibling", holder.Judge(sibling.Process).Verdict, lease.Alive)
}
