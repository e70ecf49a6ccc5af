//go:build planted

package sim_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// edit replaces the one place in a file that has some text.
type edit struct{ file, sound, unsound string }

// TestPlantedBugsAreCaught builds the simulator again with a bug in the coordinator, and expects a check to fail.
func TestPlantedBugsAreCaught(t *testing.T) {
	for _, bug := range []struct {
		name, caught string
		edits        []edit
	}{
		{"an undecidable holder frees its card", "two holders", []edit{
			{"../holds/holds.go", "if h.Granter() == box {", "if h.Granter() == box && m.Held(v, h).Judgement.Verdict != lease.Undecidable {"},
		}},
		{"a restored store is not given the journal's holds", "two holders", []edit{
			{"../holds/recover.go", "case !held && !lacking:", "case !held || !held && !lacking:"},
		}},
		{"a job's start is not looked up on disk", "started twice", []edit{
			{"../jobs/life/ended.go", "return !started && ", "return "},
			{"../jobs/grant_and_end.go", "if started {", "if started && false {"},
		}},
		{"the request of a client that has left stays in the queue", "does not come to rest", []edit{
			{"../holds/reconcile.go", "case m.isAbandoned(&r):", "case false:"},
		}},
		{"a restored store is not given the finished jobs", "has no last record", []edit{
			{"../jobs/jobs.go", "return yield(store.JobRecord(j), nil)", "return false"},
		}},
		{"any holder is taken for a guest", "has not agreed", []edit{
			{"../../../lease/board.go", "if h.Preemptible && b.isGuest(h) {", "if b.isGuest(h) {"},
		}},
		{"a preemption counts as a failure", "a retry", []edit{
			{"../jobs/life/again.go", "case !GaveWay(last):", "case true:"},
		}},
	} {
		t.Run(bug.name, func(t *testing.T) {
			output, err := exec.Command("go", "test", "-vet=off", "-overlay", plant(t, bug.edits), "-run", "TestSchedules", ".", "-failures", "10").CombinedOutput()
			_, found, caught := strings.Cut(string(output), bug.caught)
			if err == nil || !caught {
				t.Fatalf("no check says %q:\n%s", bug.caught, output)
			}
			t.Log(strings.SplitN(found, "\n", 2)[0])
		})
	}
}

// plant returns an overlay for the go command.
func plant(t *testing.T, edits []edit) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	replaced := map[string]string{}
	for _, e := range edits {
		original, err := filepath.Abs(e.file)
		must(err)
		source, err := os.ReadFile(original)
		must(err)
		if places := strings.Count(string(source), e.sound); places != 1 {
			t.Fatalf("%s has %q in %d places", e.file, e.sound, places)
		}
		replaced[original] = filepath.Join(t.TempDir(), "changed.go")
		must(os.WriteFile(replaced[original], []byte(strings.Replace(string(source), e.sound, e.unsound, 1)), 0o600))
	}
	overlay := filepath.Join(t.TempDir(), "overlay.json")
	data, err := json.Marshal(struct{ Replace map[string]string }{replaced})
	must(errors.Join(err, os.WriteFile(overlay, data, 0o600)))
	return overlay
}
