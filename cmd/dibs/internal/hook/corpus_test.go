//go:build unix

package hook

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"
)

var record = flag.Bool("record", false, "rewrite the lists of known mistakes")

// sample is a model-labelled command.
type sample struct {
	Command string `json:"command"`
	GPU     bool   `json:"gpu"`
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func samples(t testing.TB, set string) (all []sample) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", set+".jsonl"))
	must(t, err)
	for line := range strings.Lines(string(data)) {
		var s sample
		must(t, json.Unmarshal([]byte(line), &s))
		all = append(all, s)
	}
	return all
}

func inProject(t testing.TB, command string) *line {
	t.Helper()
	dir, err := filepath.Abs("testdata/project")
	must(t, err)
	return examine(command, dir, nil, nil)
}

func TestCorpusHasOnlyTheKnownMistakes(t *testing.T) {
	for _, set := range []string{"tuning", "held-out"} {
		var misses, refusals []string
		gpu, all := 0, samples(t, set)
		for _, s := range all {
			refused := inProject(t, s.Command).use != nil
			if s.GPU {
				gpu++
			}
			if s.GPU && !refused {
				misses = append(misses, "miss "+strconv.Quote(s.Command)+"\n")
			}
			if !s.GPU && refused {
				refusals = append(refusals, "false refusal "+strconv.Quote(s.Command)+"\n")
			}
		}
		t.Logf("%s: %d of %d missed, %d of %d falsely refused", set, len(misses), gpu, len(refusals), len(all)-gpu)

		path := filepath.Join("testdata", set+".mistakes")
		mistakes := slices.Concat(misses, refusals)
		if *record {
			must(t, os.WriteFile(path, []byte(strings.Join(mistakes, "")), 0o666))
		}
		known, err := os.ReadFile(path)
		must(t, err)
		for _, mistake := range mistakes {
			if !strings.Contains(string(known), mistake) {
				t.Errorf("%s has a new %s", set, mistake)
			}
		}
	}
}

// FuzzCorrections checks that a corrected command is valid shell, and is not refused in its turn.
func FuzzCorrections(f *testing.F) {
	for _, s := range slices.Concat(samples(f, "tuning"), samples(f, "held-out")) {
		f.Add(s.Command)
	}
	f.Fuzz(func(t *testing.T, command string) {
		l := inProject(t, command)
		if l.use == nil {
			return
		}
		for _, corrected := range []string{l.runForm("dibs run -- "), l.submitForm("dibs submit -- ")} {
			if _, err := syntax.NewParser().Parse(strings.NewReader(corrected), ""); err != nil {
				t.Errorf("%q became %q: %v", command, corrected, err)
			}
			if inProject(t, corrected).use != nil {
				t.Errorf("%q became %q, which is refused too", command, corrected)
			}
		}
	})
}
