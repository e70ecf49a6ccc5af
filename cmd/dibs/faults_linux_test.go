package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

var (
	faultSeed  = flag.Uint64("fault-seed", 1, "the seed of the schedule of faults")
	faultSteps = flag.Int("fault-steps", 100, "the length of the schedule of faults")
)

// The jobs themselves say whom they started beside, so the check owes nothing to dibs's own records.
func TestNoTwoJobsShareTheCardUnderRandomFaults(t *testing.T) {
	b := newBox(t, shortTTL).cutOver()
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	var names []string
	unharmed := map[string]*process{}
	latest := func() string {
		order := strings.Fields(b.order())
		return append([]string{"nobody"}, order...)[len(order)]
	}
	for range *faultSteps {
		switch name := latest(); random.IntN(10) {
		case 0, 1, 2:
			name = fmt.Sprint("job", len(names))
			names, unharmed[name] = append(names, name), b.run(name)
		case 3, 4, 5, 6:
			b.end(name)
		case 7:
			if random.IntN(2) == 0 {
				b.kill(b.coordinator())
			} else {
				b.dibs(0, "stop")
			}
		case 8:
			_ = holder.Signal(readFacts(filepath.Join(b.jobs, name+".started")).Parent, syscall.SIGKILL)
			delete(unharmed, name)
		case 9:
			if name = fmt.Sprint("job", len(names)-1-random.IntN(3)); unharmed[name] != nil {
				b.kill(unharmed[name].identity)
				delete(unharmed, name)
			}
		}
		time.Sleep(time.Duration(random.Int64N(int64(30 * time.Millisecond)))) // where the next fault falls
	}

	b.end(names...)
	for _, run := range unharmed {
		run.exits(0)
	}
	b.awaitState(0, lease.CardFree)
	b.dibs(0, "run", "--", "true")
	for name := range strings.FieldsSeq(b.order()) {
		b.startsAlone(name)
	}
	b.leavesNoHold()
	equal(t, "the lock file", b.read("gpu.lock"), "")
}
