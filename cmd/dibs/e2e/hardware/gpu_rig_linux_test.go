//go:build gpu

package hardware

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

var (
	python   = flag.String("python", "python3", "a Python that has PyTorch")
	rehearse = flag.String("rehearse", "", "use the CPU and a stand-in for nvidia-smi, whose pids are `visible` or hidden")

	//go:embed testdata/worker.py
	workerScript string
	//go:embed testdata/nvidia-smi.py
	standInScript string
)

// rig is a private box on this machine's cards. It only ever reads a GPU's settings.
type rig struct {
	*harness.Box
	// cards are those that were free at first, and that the suite may use. Most tests use only the first.
	cards []protocol.Card
}

// alone keeps NewBox from running a test beside others, which would want the same card.
type alone struct{ testing.TB }

func newRig(t *testing.T) *rig {
	t.Helper()
	b := harness.NewBox(alone{t}, "DIBS_CARDS=")
	// PyTorch may need any of the caller's variables.
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "DIBS_") || strings.HasPrefix(v, "CUDA_VISIBLE_DEVICES=")
	})
	b.Env = append(inherited, b.Env...)
	b.Write("worker.py", workerScript)
	allowed := strings.FieldsFunc(os.Getenv("CUDA_VISIBLE_DEVICES"), func(r rune) bool { return r == ',' })
	if *rehearse != "" {
		b.Write("stand-in.py", standInScript)
		b.Write("tools/nvidia-smi", fmt.Sprintf("#!/bin/sh\nexec '%s' -S '%s' \"$@\"\n", *python, b.Path("stand-in.py")))
		harness.Must(t, os.Mkdir(b.Path("ledger"), 0o755))
		b, allowed = b.With("PATH="+b.Path("tools")+":"+b.Variable("PATH"), "STAND_IN_LEDGER="+b.Path("ledger"), "STAND_IN_PIDS="+*rehearse), nil
	}
	r := &rig{Box: b}
	for deadline := time.Now().Add(harness.Patience); len(r.cards) == 0; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the suite needs a free card that nvidia-smi lists, among CUDA_VISIBLE_DEVICES if that is set:\n%s", b.Dibs(0, "status").Stdout())
		}
		r.cards = slices.DeleteFunc(b.Status().Cards, func(c protocol.Card) bool {
			names := func(name string) bool { return "atlas/"+name == c.ID || strings.HasPrefix(*c.UUID, name) }
			return c.State != lease.CardFree || c.UUID == nil || len(allowed) > 0 && !slices.ContainsFunc(allowed, names)
		})
	}
	return r
}

func (r *rig) uuid() string { return *r.cards[0].UUID }

// smi runs nvidia-smi itself, for a word that owes nothing to dibs.
func (r *rig) smi(args ...string) string {
	r.T.Helper()
	return r.Spawn(r.Command(append([]string{"env", "nvidia-smi"}, args...)...)).Exits(0).Stdout()
}

// awaitFirst waits until the first card is as wanted.
func (r *rig) awaitFirst(what string, wanted func(protocol.Card) bool) protocol.Card {
	r.T.Helper()
	return r.awaitUUID(r.uuid(), what, wanted)
}

func (r *rig) awaitUUID(uuid, what string, wanted func(protocol.Card) bool) protocol.Card {
	r.T.Helper()
	for deadline := time.Now().Add(harness.Patience); ; {
		cards := r.Status().Cards
		i := slices.IndexFunc(cards, func(c protocol.Card) bool { return c.UUID != nil && *c.UUID == uuid })
		if i >= 0 && wanted(cards[i]) {
			return cards[i]
		} else if time.Now().After(deadline) {
			r.T.Fatalf("gave up waiting until %s:\n%s%s", what, r.Dibs(0, "status", "--json").Stdout(), r.smi("-q"))
		}
	}
}

func inState(state lease.CardState) func(protocol.Card) bool {
	return func(c protocol.Card) bool { return c.State == state }
}

func usedOf(c protocol.Card) lease.MiB { return *cmp.Or(c.MemoryUsedMiB, new(lease.MiB)) }

// worker is a PyTorch process, with the command that started it.
type worker struct {
	*harness.Process
	name string
}

// workerFacts is what a worker writes once it has computed.
type workerFacts struct {
	PID, Parent     lease.PID
	Devices, Result int
	UUID            string
}

func (r *rig) workerArgs(name string, memory lease.MiB) []string {
	return []string{*python, r.Path("worker.py"), r.Jobs, name, fmt.Sprint(int64(memory))}
}

// work starts a worker under dibs run, on the first card unless flags name another.
func (r *rig) work(name string, memory lease.MiB, flags ...string) worker {
	r.T.Helper()
	if !slices.Contains(flags, "--gpu") {
		flags = append(flags, "--gpu", r.uuid())
	}
	return worker{r.Start(slices.Concat([]string{"run", "--lane", name}, flags, []string{"--"}, r.workerArgs(name, memory))...), name}
}

// stranger starts a worker on the first card, outside dibs.
func (r *rig) stranger(name string, memory lease.MiB) worker {
	r.T.Helper()
	return worker{r.Spawn(r.With("CUDA_VISIBLE_DEVICES=" + r.uuid()).Command(r.workerArgs(name, memory)...)), name}
}

// ready waits until the worker has computed on its card.
func (w worker) ready() (facts workerFacts) {
	b := w.Box
	b.T.Helper()
	b.Await(w.name+" has computed", func() bool {
		ended := holder.Judge(w.Identity).Verdict == lease.Dead
		ready := json.Unmarshal([]byte(b.Read("jobs/"+w.name+".ready")), &facts) == nil
		if ended && !ready {
			b.T.Fatalf("%s ended before it had computed:\n%s", w.name, w.Stderr())
		}
		return ready
	})
	harness.Equal(b.T, "the result of "+w.name, facts.Result, 256)
	return facts
}

func (r *rig) identify(pid lease.PID) lease.Process {
	r.T.Helper()
	p, err := holder.Identify(pid)
	harness.Must(r.T, err)
	return p
}

// listsWithMemory reports whether nvidia-smi knows a process by our pid for it, and gives its memory. In a container it may not.
func (r *rig) listsWithMemory(pid lease.PID) bool {
	r.T.Helper()
	for line := range strings.Lines(r.smi("--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits")) {
		var listed lease.PID
		var memory int
		if _, err := fmt.Sscanf(line, "%d, %d", &listed, &memory); err == nil && listed == pid {
			return true
		}
	}
	return false
}

// warmUp has no time limit, because the first import of PyTorch can take minutes.
func warmUp(t *testing.T) {
	t.Helper()
	said, err := exec.Command(*python, "-c", "import torch; print('PyTorch', torch.__version__, 'CUDA', torch.version.cuda, 'usable:', torch.cuda.is_available())").CombinedOutput()
	if err != nil || *rehearse == "" && !strings.Contains(string(said), "usable: True") {
		t.Fatalf("the suite needs a Python whose PyTorch can use CUDA; name it with -python, or give -rehearse visible. %s said: %s(%v)", *python, said, err)
	}
	t.Logf("%s", said)
}

func spread(times []time.Duration) string {
	slices.Sort(times)
	const unit = 100 * time.Microsecond
	return fmt.Sprintf("median %v, from %v to %v, of %d", times[len(times)/2].Round(unit), times[0].Round(unit), times[len(times)-1].Round(unit), len(times))
}
