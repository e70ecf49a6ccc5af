//go:build netns

// These tests need root, iproute2 and nftables. Each box is in a network namespace that the test makes.

package partitions

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

var labFaults = flag.Int("lab-faults", 14, "the length of the lab's schedule of faults")

// wiredLab is three voters and a client, each with one card.
type wiredLab struct {
	*network
	boxes []*harness.Box
	// spared, if it is set, is never killed or restarted.
	spared *harness.Box
}

func newWiredLab(t *testing.T, env ...string) *wiredLab {
	t.Helper()
	return wire(harness.NewBox(t, append([]string{harness.LabTTL}, env...)...))
}

func wire(base *harness.Box, others ...string) *wiredLab {
	base.T.Helper()
	if others == nil {
		others = []string{"borg", "cray", "dell"}
	}
	l := &wiredLab{network: newNetwork(base.T)}
	l.boxes = []*harness.Box{l.plug(base.Sibling("atlas")).Found()}
	for _, name := range others {
		l.boxes = append(l.boxes, l.plug(base.Sibling(name)).Join(l.boxes[0]))
	}
	l.awaitWhole()
	return l
}

func (l *wiredLab) awaitWhole() {
	l.t.Helper()
	for _, b := range l.boxes {
		b.AwaitRoles(strings.Join([]string{"atlas:voter", "borg:voter", "cray:voter", "dell:client"}[:len(l.boxes)], " "))
	}
}

// fault does harm, and returns what undoes it, beyond healing the network. boxes are shuffled.
type fault struct {
	name string
	harm func(l *wiredLab, boxes []*harness.Box) (undo func())
}

func nothing() {}

func (l *wiredLab) mortal(boxes []*harness.Box) []*harness.Box {
	return slices.DeleteFunc(slices.Clone(boxes), func(b *harness.Box) bool { return b == l.spared })
}

func (l *wiredLab) crash(boxes ...*harness.Box) (undo func()) {
	boxes = l.mortal(boxes)
	for _, b := range boxes {
		b.Crash()
	}
	return func() {
		for _, b := range boxes {
			b.Serve()
		}
	}
}

func freeze(b *harness.Box) (undo func()) {
	frozen := b.Coordinator()
	b.Signal(frozen, syscall.SIGSTOP)
	return func() { b.Signal(frozen, syscall.SIGCONT) }
}

func leaderFirst(boxes []*harness.Box) []*harness.Box {
	leader, others := harness.LeaderOf(boxes...)
	return append([]*harness.Box{leader}, others...)
}

var faults = []fault{
	{"cut a box off", func(l *wiredLab, boxes []*harness.Box) func() { l.sever(boxes[:1], boxes[1:]); return nothing }},
	{"cut the leader off", func(l *wiredLab, boxes []*harness.Box) func() {
		boxes = leaderFirst(boxes)
		l.sever(boxes[:1], boxes[1:])
		return nothing
	}},
	{"split the lab in two", func(l *wiredLab, boxes []*harness.Box) func() { l.sever(boxes[:2], boxes[2:]); return nothing }},
	{"cut one link of the leader", func(l *wiredLab, boxes []*harness.Box) func() {
		boxes = leaderFirst(boxes)
		l.sever(boxes[:1], boxes[1:2])
		return nothing
	}},
	{"let a box send but not hear", func(l *wiredLab, boxes []*harness.Box) func() {
		for _, other := range boxes[1:] {
			l.deafen(boxes[0], other)
		}
		return nothing
	}},
	{"let the leader hear but not send", func(l *wiredLab, boxes []*harness.Box) func() {
		boxes = leaderFirst(boxes)
		for _, other := range boxes[1:] {
			l.deafen(other, boxes[0])
		}
		return nothing
	}},
	{"kill the leader", func(l *wiredLab, boxes []*harness.Box) func() { return l.crash(leaderFirst(boxes)[0]) }},
	{"kill three boxes", func(l *wiredLab, boxes []*harness.Box) func() { return l.crash(boxes[:3]...) }},
	{"pause the leader", func(_ *wiredLab, boxes []*harness.Box) func() { return freeze(leaderFirst(boxes)[0]) }},
	{"pause a box", func(_ *wiredLab, boxes []*harness.Box) func() { return freeze(boxes[0]) }},
	{"restart a box", func(l *wiredLab, boxes []*harness.Box) func() {
		b := l.mortal(boxes)[0]
		b.Dibs(0, "stop")
		b.Serve()
		return nothing
	}},
}

// endure runs contending clients through a schedule of faults. The first is always the one that a plain lock fails: a holder's box is cut off for longer than its lease.
func (l *wiredLab) endure(steps int) *traffic {
	atlas, dell := l.boxes[0], l.boxes[3]
	tr := newTraffic(l.boxes)
	tr.clients.Go(func() {
		tr.run(dell, "atlas/0", "cut-off", "until [ -e healed ] || [ ! -e marks ]; do sleep 0.1; done")
	})
	atlas.Await("the first job runs", func() bool { return atlas.Read("marks") != "" })
	tr.start(16, *harness.FaultSeed)
	defer tr.finish()
	l.sever(l.boxes[3:], l.boxes[:3])
	atlas.Await("dell is silent", func() bool { return atlas.Status().Boxes[3].State == protocol.BoxSilent })
	tr.run(atlas, "atlas/0", "rival", "true")
	l.heal()
	atlas.Write("healed", "")
	l.suffer(steps)
	return tr
}

// suffer plays the seed's schedule of faults, and heals each.
func (l *wiredLab) suffer(steps int) { l.sufferWhile(func(step int) bool { return step < steps }) }

func (l *wiredLab) sufferWhile(more func(step int) bool) {
	random := rand.New(rand.NewPCG(*harness.FaultSeed, 0))
	var order []int
	for step := 0; more(step); step++ {
		// Every fault comes once before any comes again.
		if step%len(faults) == 0 {
			order = random.Perm(len(faults))
		}
		f, boxes, span := faults[order[step%len(faults)]], slices.Clone(l.boxes), time.Duration(500+random.IntN(6000))*time.Millisecond
		random.Shuffle(len(boxes), func(i, j int) { boxes[i], boxes[j] = boxes[j], boxes[i] })
		l.t.Logf("%s: %s, for %v", time.Now().UTC().Format(time.TimeOnly), f.name, span)
		undo := f.harm(l, boxes)
		time.Sleep(span) // how long the fault lasts
		l.heal()
		undo()
		time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond) // the next one may come before the lab has recovered
	}
}

func TestPartitionsNeverDoubleBookACard(t *testing.T) {
	l := newWiredLab(t)
	tr := l.endure(*labFaults)
	illegal, counts := tr.illegal()
	t.Logf("seed %d: %d jobs ran, and the operations were %v", *harness.FaultSeed, len(tr.marks())/2, counts)
	if overlaps := tr.overlaps(); len(overlaps) > 0 || len(illegal) > 0 {
		t.Fatalf("the jobs' marks say %q, and the model says %q", overlaps, illegal)
	}
	if len(tr.marks()) < 2**labFaults || counts[look] == 0 {
		t.Fatal("too little happened to prove anything")
	}

	l.awaitWhole()
	for _, owner := range l.boxes {
		owner.AwaitCard(owner.Name()+"/0", lease.CardFree)
		for _, b := range l.boxes {
			b.Dibs(0, "run", "--box", owner.Name(), "--wait", "30s", "--", "true")
		}
	}
	harness.Equal(t, "the queue", l.boxes[0].Queue(), "")
	ended := map[lease.HoldID]int{}
	for _, e := range l.boxes[0].History() {
		ended[e.Hold]++
	}
	for _, m := range tr.marks() {
		harness.Equal(t, "the history's entries for "+m.lane, ended[m.hold], 1)
	}
}

// buildMutant builds a dibs that takes a hold with no vouch for ended, as a plain etcd lock does. It returns its folder.
func buildMutant(t *testing.T) string {
	t.Helper()
	const sound, unsound = "if h.Granter() == box {", "if _, vouched := v.Vouches[h.ID]; h.Granter() == box && vouched {"
	dir := t.TempDir()
	original, err := filepath.Abs("../../../../coordinator/internal/holds/holds.go")
	harness.Must(t, err)
	source, err := os.ReadFile(original)
	harness.Must(t, err)
	harness.Equal(t, "the places to change in "+original, strings.Count(string(source), sound), 1)
	changed, overlay := filepath.Join(dir, "holds.go"), filepath.Join(dir, "overlay.json")
	harness.Must(t, os.WriteFile(changed, []byte(strings.Replace(string(source), sound, unsound, 1)), 0o600))
	replacements, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: changed}})
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(overlay, replacements, 0o600))
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-overlay", overlay, "-o", dir, "../..").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return dir
}

func TestPartitionsCatchABuildThatFreesOnLeaseExpiry(t *testing.T) {
	mutant := buildMutant(t)
	tr := newWiredLab(t, "PATH="+mutant+":"+os.Getenv("PATH")).endure(0)
	illegal, _ := tr.illegal()
	harness.Contains(t, strings.Join(tr.overlaps(), "\n"), "on atlas/0 beside cut-off")
	harness.Contains(t, strings.Join(illegal, "\n"), "atlas/0 is Illegal")
}

func TestPartitionsLeaveTheMinorityRefusingAndTheMajorityGranting(t *testing.T) {
	l := newWiredLab(t)
	boxes := leaderFirst(l.boxes)
	lonely, rest := boxes[0], boxes[1:]
	job, _ := lonely.Hold("cut-off", "--box", rest[0].Name())
	rest[1].Enqueue("waiter", "--box", rest[0].Name())
	l.sever(boxes[:1], rest)

	lonely.Dibs(harness.ExitCannotDecide, "run", "--no-wait", "--", "true").Says("no quorum", rest[0].Name()+" (192.0.2.", "no answer")
	rest[2].Dibs(0, "run", "--", "true")
	rest[2].AwaitCard(rest[0].Name()+"/0", lease.CardUndecidable)
	lonely.End("cut-off")
	job.Exits(0)
	rest[2].StillWaits("waiter")
	l.heal()
	lonely.StartsAlone("waiter")
}

func TestPartitionsDoNotComeOfAProxy(t *testing.T) {
	// Nothing listens at that port, in any of the boxes' namespaces.
	const proxy = "=http://127.0.0.1:3128"
	l := wire(harness.NewBox(t, harness.LabTTL, "http_proxy"+proxy, "https_proxy"+proxy, "HTTPS_PROXY"+proxy, "no_proxy=localhost"))
	for _, b := range l.boxes {
		b.Dibs(0, "stop")
	}
	for _, b := range l.boxes {
		b.Serve()
	}
	l.awaitWhole()
	for _, b := range l.boxes {
		b.Dibs(0, "run", "--box", "atlas", "--", "true")
	}
}
