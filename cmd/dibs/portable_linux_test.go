//go:build portable

package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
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
	b.dibs(0, "run", "--", "bash", "-c", `echo $PPID >keeper; ( (exec 50<&- 51<&- 52<&-; exec env -i "$(command -v job)" "$0" orphan) & )`, b.jobs).says("stays held")
	orphan := b.started("orphan")
	lifeline := "home/run/lifelines/" + string(b.card(0).Holders[0].Hold)
	b.await("the keeper has noted it", func() bool { return strings.Contains(b.read(lifeline), fmt.Sprintf(`"pid":%d`, orphan.Process.PID)) })
	pid, err := strconv.Atoi(strings.TrimSpace(b.read("keeper")))
	must(t, err)
	keeper, err := holder.Identify(lease.PID(pid))
	must(t, err)
	b.kill(keeper)
	var record holder.Record
	must(t, json.NewDecoder(strings.NewReader(b.read(lifeline))).Decode(&record))
	verdict := lease.Undecidable
	// Now and then the keeper looks before the orphan has shed its mark, and then knows it for its own.
	if slices.Contains(record.Descendants, orphan.Process) {
		verdict = lease.Alive
	}
	b.enqueue("next").says(verdict.String())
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
