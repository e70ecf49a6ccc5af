package runs

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

var faultSteps = flag.Int("fault-steps", 100, "the length of the schedule of faults")

// The jobs themselves say whom they started beside, so the check owes nothing to dibs's own records.
func TestNoTwoJobsShareTheCardUnderRandomFaults(t *testing.T) {
	b := harness.NewBox(t, harness.ShortTTL).CutOver()
	random := rand.New(rand.NewPCG(*harness.FaultSeed, 0))
	var names []string
	unharmed := map[string]*harness.Process{}
	latest := func() string {
		order := strings.Fields(b.Order())
		return append([]string{"nobody"}, order...)[len(order)]
	}
	for range *faultSteps {
		switch name := latest(); random.IntN(10) {
		case 0, 1, 2:
			name = fmt.Sprint("job", len(names))
			names, unharmed[name] = append(names, name), b.Run(name)
		case 3, 4, 5, 6:
			b.End(name)
		case 7:
			if random.IntN(2) == 0 {
				b.Kill(b.Coordinator())
			} else {
				b.Dibs(0, "stop")
			}
		case 8:
			_ = holder.Signal(harness.ReadFacts(filepath.Join(b.Jobs, name+".started")).Parent, syscall.SIGKILL)
			delete(unharmed, name)
		case 9:
			if name = fmt.Sprint("job", len(names)-1-random.IntN(3)); unharmed[name] != nil {
				b.Kill(unharmed[name].Identity)
				delete(unharmed, name)
			}
		}
		time.Sleep(time.Duration(random.Int64N(int64(30 * time.Millisecond)))) // where the next fault falls
	}

	b.End(names...)
	for _, run := range unharmed {
		run.Exits(0)
	}
	b.AwaitState(0, lease.CardFree)
	b.Dibs(0, "run", "--", "true")
	for name := range strings.FieldsSeq(b.Order()) {
		b.StartsAlone(name)
	}
	b.LeavesNoHold()
	harness.Equal(t, "the lock file", b.Read("gpu.lock"), "")
}
