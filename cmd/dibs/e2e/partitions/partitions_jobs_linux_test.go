//go:build netns

package partitions

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// nobody is an account that every box has, and that may send jobs to the others.
func nobody(b *harness.Box) *harness.Box {
	user := *b
	user.Prefix = slices.Concat(b.Prefix, []string{"setpriv", "--reuid", "nobody", "--regid", "65534", "--clear-groups"})
	return &user
}

// Each client repeats a submit under its key until it is accepted, on whichever box comes next.
func TestPartitionsRunEveryJobExactlyOnce(t *testing.T) {
	l := wire(harness.NewBox(t, harness.LabTTL, harness.AcceptRemote).Shared())
	tr := newTraffic(l.boxes)
	var users []*harness.Box
	for _, b := range l.boxes {
		users = append(users, nobody(b))
	}
	const script = `echo start $DIBS_GPUS $DIBS_HOLD $0 0 >>marks; sleep 0.3; echo end $DIBS_GPUS $DIBS_HOLD $0 0 >>marks`
	keys := make([][]string, 3)
	for client := range keys {
		random := rand.New(rand.NewPCG(*harness.FaultSeed, uint64(1+client)))
		tr.clients.Go(func() {
			for n := 0; ; n++ {
				key := fmt.Sprint("job", client, "-", n)
				flags := [][]string{{}, {"--anywhere"}, {"--anywhere"}, {"--box", users[random.IntN(len(users))].Name()}}[random.IntN(4)]
				if n > 0 && random.IntN(4) == 0 {
					flags = append(flags, "--after", keys[client][n-1])
				}
				args := slices.Concat([]string{"submit", "--id", key}, flags, []string{"--", "sh", "-c", script, key})
				for began := time.Now(); time.Since(began) < harness.Patience; time.Sleep(100 * time.Millisecond) {
					if _, failure := ask[protocol.Job](users[random.IntN(len(users))], args...); failure == nil {
						break
					}
				}
				keys[client] = append(keys[client], key)
				select {
				case <-tr.stop:
					return
				case <-time.After(time.Duration(random.IntN(800)) * time.Millisecond):
				}
			}
		})
	}
	func() {
		defer tr.finish()
		l.suffer(*labFaults * 2 / 3)
	}()

	l.awaitWhole()
	all := slices.Concat(keys...)
	for _, key := range all {
		users[0].Dibs(0, "wait", key)
	}
	t.Logf("seed %d: %d jobs", *harness.FaultSeed, len(all))
	harness.Equal(t, "the overlaps", fmt.Sprint(tr.overlaps()), "[]")
	harness.Equal(t, "the marks", len(tr.marks()), 2*len(all))
	harness.Equal(t, "the jobs on record", len(harness.Decode[protocol.Jobs](users[1].Dibs(0, "jobs", "--json")).Jobs), len(all))
	for _, b := range l.boxes {
		b.Await("its spool is empty", func() bool { return len(b.Glob("jobs/active/*")) == 0 })
	}
}

func TestPartitionsRunEveryTaskOnceAndWithinTheLimit(t *testing.T) {
	l := wire(harness.NewBox(t, harness.LabTTL, harness.AcceptRemote).Shared())
	user := nobody(l.boxes[0])
	const tasks, limit = 150, 2
	array := user.SubmitLine("echo start {task} >>tasks; sleep 0.2; echo end {task} >>tasks", "--anywhere", "--array", fmt.Sprintf("1-%d%%%d", tasks, limit))
	l.suffer(*labFaults / 2)
	l.awaitWhole()
	user.Dibs(0, "wait", array)

	starts, running := map[string]int{}, 0
	for mark := range slices.Chunk(strings.Fields(user.Read("tasks")), 2) {
		if mark[0] == "end" {
			running--
			continue
		}
		running++
		starts[mark[1]]++
		if running > limit || starts[mark[1]] > 1 {
			t.Fatalf("seed %d: start %d of task %s made %d at once", *harness.FaultSeed, starts[mark[1]], mark[1], running)
		}
	}
	harness.Equal(t, "the tasks that ran", len(starts), tasks)
}
