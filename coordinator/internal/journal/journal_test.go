package journal_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

const (
	self lease.BoxID = "atlas"

	a = "00000000000a"
	b = "00000000000b"
	c = "00000000000c"
	d = "00000000000d"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value any](t *testing.T, got, want Value) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

// box is a journal and its two folders.
type box struct {
	*journal.Journal
	t         *testing.T
	run, kept string
}

func newBox(t *testing.T) *box {
	x := &box{t: t, run: t.TempDir(), kept: filepath.Join(t.TempDir(), "journal")}
	x.open()
	return x
}

func (x *box) open() {
	j, err := journal.Open(x.run, x.kept)
	must(x.t, err)
	x.t.Cleanup(func() { _ = j.Close() }) // the test may have closed it
	x.Journal = j
}

// crash opens the folders again, without closing the journal.
func (x *box) crash() { x.open() }

// reboot also loses the run folder.
func (x *box) reboot() {
	x.run = x.t.TempDir()
	x.open()
}

func (x *box) put(holds ...lease.Hold) {
	x.t.Helper()
	for _, h := range holds {
		must(x.t, x.Put(h, self))
	}
}

func (x *box) entries() []journal.Entry {
	x.t.Helper()
	entries, err := x.Entries()
	must(x.t, err)
	slices.SortFunc(entries, func(e, f journal.Entry) int {
		return strings.Compare(string(e.Hold.ID), string(f.Hold.ID))
	})
	return entries
}

// has checks what the entries are, each named by the last digit of its id.
func (x *box) has(want string) {
	x.t.Helper()
	var got []string
	for _, e := range x.entries() {
		kind := "held"
		switch {
		case e.Damage != nil:
			kind = "damaged"
		case e.Abandoned:
			kind = "abandoned"
		case len(e.Hold.Cards) == 0:
			kind = "queued"
		}
		got = append(got, fmt.Sprint(e.Hold.ID[11:], " ", kind))
	}
	equal(x.t, strings.Join(got, ", "), want)
}

func (x *box) mend() (lost int) {
	x.t.Helper()
	lost, err := x.Mend()
	must(x.t, err)
	return lost
}

func (x *box) locks(known ...string) (paths []string) {
	x.t.Helper()
	entries, err := x.Locks(known)
	must(x.t, err)
	for _, e := range entries {
		paths = append(paths, e.Lock.Path)
	}
	return paths
}

func files(t *testing.T, dir string) (names []string) {
	t.Helper()
	found, err := os.ReadDir(dir)
	must(t, err)
	for _, file := range found {
		names = append(names, file.Name())
	}
	return names
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func request(id lease.HoldID) lease.Hold {
	return lease.Hold{Request: lease.Request{ID: id, Kind: lease.Run, Box: self, Lane: "judge"}}
}

func run(id lease.HoldID) lease.Hold {
	h := request(id)
	h.Cards = []lease.Card{{Box: self, Key: "GPU-0"}}
	return h
}

func reservation(id lease.HoldID) lease.Hold {
	h := run(id)
	h.Kind, h.Deadline = lease.Reservation, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	return h
}

// guest is another box's run on a card of this one.
func guest(id lease.HoldID) lease.Hold {
	h := run(id)
	h.Box, h.Target = "borg", self
	return h
}

func TestEveryEntrySurvivesACrashWhole(t *testing.T) {
	x := newBox(t)
	holds := []lease.Hold{request(a), run(b), reservation(c), guest(d)}
	x.put(holds...)
	x.crash()
	var got []lease.Hold
	var boxes []lease.BoxID
	for _, e := range x.entries() {
		got, boxes = append(got, e.Hold), append(boxes, e.Box)
	}
	equal(t, got, holds)
	equal(t, boxes, []lease.BoxID{"", "", "", self})
}

func TestOnlyWhatOutlastsARebootSurvivesOne(t *testing.T) {
	for name, flush := range map[string]func(*box) error{"flush": (*box).Flush, "close": (*box).Close} {
		t.Run(name, func(t *testing.T) {
			x := newBox(t)
			x.put(request(a), run(b), reservation(c), guest(d))
			must(t, x.PutLock(lease.Lock{Path: "/srv/gpu.lock"}))
			must(t, flush(x))
			x.reboot()
			x.has("c held, d held")
			equal(t, x.locks(), []string{"/srv/gpu.lock"})
		})
	}
}

func TestRemovedEntryIsNotFlushedOrMendedBack(t *testing.T) {
	x := newBox(t)
	x.put(request(a), reservation(a))
	must(t, x.Flush())
	x.put(reservation(b))
	must(t, x.PutLock(lease.Lock{Path: "/srv/gpu.lock"}))
	equal(t, x.Empty(), false)

	for _, id := range []lease.HoldID{a, b, c} {
		must(t, x.Remove(id))
	}
	must(t, x.RemoveLock("/srv/gpu.lock"))
	equal(t, x.mend(), 0)
	must(t, x.Renew())
	must(t, x.Flush())
	equal(t, x.Empty(), true)
	equal(t, files(t, x.run), nil)
	equal(t, files(t, x.kept), nil)
}

func TestHoldWinsOverTheRequestThatItWas(t *testing.T) {
	x := newBox(t)
	x.put(request(a), run(a), request(b), reservation(b))
	must(t, x.Flush())
	must(t, os.Remove(filepath.Join(x.run, b)))
	x.crash()
	x.has("a held, b held")
}

func TestRunFolderHasTheLaterCopy(t *testing.T) {
	x := newBox(t)
	h := reservation(a)
	x.put(h)
	must(t, x.Flush())
	h.Deadline = h.Deadline.Add(time.Hour)
	x.put(h)
	x.crash()
	equal(t, x.entries()[0].Hold, h)
}

func TestMendRemovesAGrantedRequestButNotOneThatWaitsAgain(t *testing.T) {
	x := newBox(t)
	x.put(request(a), run(a), request(b), run(b))
	must(t, x.Remove(b))
	x.put(request(b))
	equal(t, x.mend(), 0)
	equal(t, files(t, x.run), []string{a, b + ".queued"})
}

func TestUnreadableEntryIsReportedAndHarmsNoOther(t *testing.T) {
	for name, text := range map[string]string{
		"empty":        "",
		"cut short":    `{"format":1,"hold":{"lane":"judge","cards":[{`,
		"newer format": `{"format":2,"hold":{"lane":"judge"}}`,
		"too large":    strings.Repeat(" ", 4<<20) + `{"format":1}`,
	} {
		t.Run(name, func(t *testing.T) {
			x := newBox(t)
			write(t, x.run, a, text)
			write(t, x.run, b+".queued", text)
			written := time.Now().Add(-time.Hour).Truncate(time.Second)
			must(t, os.Chtimes(filepath.Join(x.run, a), written, written))
			x.put(run(c))
			x.has("a damaged, b abandoned, c held")
			damaged := x.entries()[0]
			equal(t, damaged.Hold, lease.Hold{Request: lease.Request{ID: a}})
			equal(t, damaged.Written, written)

			must(t, x.Renew())
			left, err := os.ReadFile(filepath.Join(x.run, a))
			must(t, err)
			equal(t, string(left) == text, true)
		})
	}
}

func TestKeptCopyStandsInForADamagedOne(t *testing.T) {
	x := newBox(t)
	x.put(reservation(a))
	must(t, x.Flush())
	write(t, x.run, a, "{")
	x.crash()
	equal(t, x.entries()[0].Hold, reservation(a))
}

func TestFileNameSaysWhichHoldAnEntryIs(t *testing.T) {
	x := newBox(t)
	x.put(run(a), run(c))
	must(t, os.Rename(filepath.Join(x.run, a), filepath.Join(x.run, b)))
	must(t, os.Rename(filepath.Join(x.run, c), filepath.Join(x.run, c+".DRAFT")))
	x.has("b held")
}

func TestMendPutsBackWhatACleanerTook(t *testing.T) {
	x := newBox(t)
	x.put(run(a))
	must(t, x.PutDrain(store.Drain{Draining: true, Serial: 1}))
	// A later coordinator also looks after what it has only read.
	x.crash()
	x.entries()
	x.Drain()
	x.put(run(b), request(c))
	must(t, x.PutLock(lease.Lock{Path: "/srv/gpu.lock"}))
	for _, name := range files(t, x.run) {
		must(t, os.Remove(filepath.Join(x.run, name)))
	}
	equal(t, x.mend(), 4)
	equal(t, x.mend(), 0)

	// Another user's coordinator has only the run folder.
	x.kept = t.TempDir()
	x.open()
	x.has("a held, b held")
	equal(t, x.Drain().Draining, true)
	equal(t, x.locks(), []string{"/srv/gpu.lock"})
}

func TestMendFillsARunFolderThatWasMadeAnew(t *testing.T) {
	x := newBox(t)
	x.put(run(a))
	x.run = t.TempDir()
	must(t, x.Reopen(x.run))
	equal(t, x.mend(), 1)
	x.crash()
	x.has("a held")
}

func TestRenewKeepsEntriesYoung(t *testing.T) {
	x := newBox(t)
	x.put(run(a))
	old := time.Now().Add(-240 * time.Hour)
	must(t, os.Chtimes(filepath.Join(x.run, a), old, old))
	must(t, x.Renew())
	if age := time.Since(x.entries()[0].Written); age > time.Hour {
		t.Fatalf("the entry is %v old", age)
	}
}

func TestDrainWithTheHigherSerialWins(t *testing.T) {
	x := newBox(t)
	equal(t, x.Drain(), store.Drain{})
	drained, resumed := store.Drain{Draining: true, Serial: 1}, store.Drain{Serial: 2}
	must(t, x.PutDrain(drained))
	x.reboot()
	equal(t, x.Drain(), drained)

	other := &box{t: t, run: x.run, kept: t.TempDir()}
	other.open()
	must(t, other.PutDrain(resumed))
	equal(t, x.Drain(), resumed)

	must(t, other.PutDrain(store.Drain{}))
	equal(t, x.Drain(), drained)
}

func TestReleaseSurvivesARebootUntilItIsRemoved(t *testing.T) {
	x := newBox(t)
	ending := lease.Ending{Hold: run(a), How: lease.Released}
	must(t, x.PutRelease(ending))
	must(t, x.PutRelease(lease.Ending{Hold: run(b)}))
	must(t, x.RemoveRelease(b))
	x.reboot()
	releases, err := x.Releases()
	must(t, err)
	equal(t, releases, map[lease.HoldID]lease.Ending{a: ending})
	x.has("")
}

func TestDoubtfulReleaseFreesNothing(t *testing.T) {
	x := newBox(t)
	release := func(format int, id string) string {
		return fmt.Sprintf(`{"format":%d,"ending":{"hold":{"id":%q}}}`, format, id)
	}
	write(t, x.kept, a+".released", "{")
	write(t, x.kept, b+".released", release(2, b))
	write(t, x.kept, c+".released", release(1, ""))
	// Any user can write to the run folder.
	write(t, x.run, d+".released", release(1, d))
	releases, err := x.Releases()
	must(t, err)
	equal(t, len(releases), 0)
}

func TestUnreadableLockIsAnErrorUnlessItIsKnownOrEmpty(t *testing.T) {
	x := newBox(t)
	must(t, x.PutLock(lease.Lock{Path: "/srv/gpu.lock"}))
	name := files(t, x.run)[0]
	for _, text := range []string{"{", `{"format":2}`} {
		write(t, x.run, name, text)
		_, err := x.Locks([]string{"/srv/other.lock"})
		if err == nil || !strings.Contains(err.Error(), name) {
			t.Fatalf("for %s, got %v", text, err)
		}
		equal(t, x.locks("/srv/gpu.lock"), nil)
	}
	write(t, x.run, name, "")
	equal(t, x.locks(), nil)
}
