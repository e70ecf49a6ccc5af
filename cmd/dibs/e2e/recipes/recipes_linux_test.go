//go:build recipes

package recipes

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

var python = flag.String("python", "/usr/bin/python3", "a Python that has Optuna, PyTorch, ipykernel and jupyter_client")

var codeBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$")

// recipe is a box with two cards, whose folder has the files of one section of the page.
type recipe struct {
	*harness.Box
	// script is the section's shell blocks.
	script string
}

func newRecipe(t *testing.T, heading string) recipe {
	t.Helper()
	return recipeOn(harness.NewBox(t, "DIBS_CARDS=2"), heading)
}

// recipeOn writes each block that is not shell to the file that its first line names.
func recipeOn(b *harness.Box, heading string) recipe {
	t := b.T
	t.Helper()
	r := recipe{Box: b.With("HOME="+b.Dir, "PATH="+b.Path("bin")+":"+b.Variable("PATH"))}
	r.Write("bin/python", fmt.Sprintf("#!/bin/sh\nexec '%s' \"$@\"\n", *python))
	r.provide("train.py")

	page, err := os.ReadFile("../../../../docs/recipes.md")
	harness.Must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range codeBlock.FindAllStringSubmatch(section, -1) {
		if language, code := block[1], block[2]; language == "sh" {
			r.script += code
		} else {
			name, _, _ := strings.Cut(strings.TrimPrefix(code, "# "), "\n")
			r.Write(name, code)
		}
	}
	if r.script == "" {
		t.Fatalf("the page has no shell block under %q", heading)
	}
	return r
}

// provide copies a file of testdata to the box's folder.
func (r recipe) provide(name string) {
	r.T.Helper()
	content, err := os.ReadFile("testdata/" + name)
	harness.Must(r.T, err)
	r.Write(name, string(content))
}

// training is what testdata/train.py notes as it starts.
type training struct {
	LR, Seed, Card string
	Alone, Fails   bool
}

func (r recipe) trainings() (all []training) {
	r.T.Helper()
	for line := range strings.Lines(r.Read("trainings")) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		var one training
		harness.Must(r.T, json.Unmarshal([]byte(line), &one))
		all = append(all, one)
	}
	return all
}

// run plays the script, checks its exit code, and checks that the trainings used both cards and had them alone.
// No training ends until two run and more work waits, so a card that was given out twice would show.
func (r recipe) run(code int) *harness.Process {
	r.T.Helper()
	shell := r.Spawn(r.Command("sh", "-ec", r.script))
	r.Await("two trainings run and more work waits", func() bool {
		select {
		case <-shell.Done:
			r.T.Fatalf("the recipe ended early, with %d; it said:\n%s%s", shell.Code, shell.Stdout(), shell.Stderr())
		default:
		}
		return len(r.trainings()) >= 2 && r.Queue() != ""
	})
	r.Write("go", "")
	shell.Exits(code)

	var cards []string
	for _, one := range r.trainings() {
		harness.Equal(r.T, fmt.Sprintf("whether %+v had its card alone", one), one.Alone, true)
		cards = append(cards, one.Card)
	}
	slices.Sort(cards)
	harness.Equal(r.T, "the set of cards", fmt.Sprintf("%q", slices.Compact(cards)), `["0" "1"]`)
	return shell
}

// trained lists the trainings that succeeded as LR/SEED, sorted.
func (r recipe) trained() string {
	var pairs []string
	for _, one := range r.trainings() {
		if !one.Fails {
			pairs = append(pairs, one.LR+"/"+one.Seed)
		}
	}
	slices.Sort(pairs)
	return strings.Join(pairs, " ")
}

func number(t *testing.T, text string) float64 {
	t.Helper()
	n, err := strconv.ParseFloat(text, 64)
	harness.Must(t, err)
	return n
}

func TestGridRetriesOnlyWhatFailed(t *testing.T) {
	r := newRecipe(t, "A parameter grid")
	r.Write("fail-seed-2", "")
	r.run(0)
	harness.Equal(t, "what was trained", r.trained(), "0.001/1 0.001/2 0.01/1 0.01/2 0.1/1 0.1/2")
	trainings := r.trainings()
	harness.Equal(t, "the number of trainings", len(trainings), 7)
	failed := trainings[slices.IndexFunc(trainings, func(one training) bool { return one.Fails })]

	rows, err := csv.NewReader(strings.NewReader(r.Read("results.csv"))).ReadAll()
	harness.Must(t, err)
	harness.Equal(t, "the number of rows, with the heading", len(rows), 7)
	for _, row := range rows[1:] {
		cell := func(column string) string { return row[slices.Index(rows[0], column)] }
		task, attempt := cell("task"), "1"
		if cell("lr") == failed.LR && cell("seed") == failed.Seed {
			attempt = "2"
		}
		harness.Equal(t, "the state of task "+task, cell("state"), "succeeded")
		harness.Equal(t, "the attempt of task "+task, cell("attempt"), attempt)
		log := strings.Fields(r.Read("logs/" + task + ".log"))
		harness.Equal(t, "the loss of task "+task, number(t, log[len(log)-1]), number(t, cell("lr"))+number(t, cell("seed")))
	}
}

func newPipeline(t *testing.T) recipe {
	t.Helper()
	r := newRecipe(t, "A pipeline with a clean-up step")
	r.Sh("touch rows && tar -cf data.tar rows && rm rows")
	return r
}

func TestPipelineReportsAndCleansUp(t *testing.T) {
	r := newPipeline(t)
	r.run(0)
	harness.Equal(t, "the report", r.Read("losses.txt"), "1.01\n2.01\n")
	harness.Equal(t, "whether scratch is left", harness.Exists(r.Path("scratch")), false)
}

func TestPipelineCleansUpAfterAFailure(t *testing.T) {
	r := newPipeline(t)
	r.Write("fail-seed-2", "")
	r.run(harness.ExitFailed)
	// The other training found its data, so the clean-up did not come early.
	harness.Contains(t, r.Read("logs/1.log"), "1.01")
	harness.Contains(t, r.Read("logs/2.log"), "diverged")
	harness.Equal(t, "whether there is a report", harness.Exists(r.Path("losses.txt")), false)
	harness.Equal(t, "whether scratch is left", harness.Exists(r.Path("scratch")), false)
}

func TestOptunaFindsTheBestTrialDespiteAFailure(t *testing.T) {
	r := newRecipe(t, "Optuna")
	r.Write("fail-seed-1", "")
	shell := r.run(0)
	harness.Equal(t, "the number of trials", len(r.trainings()), 8)
	succeeded := slices.DeleteFunc(r.trainings(), func(one training) bool { return one.Fails })
	harness.Equal(t, "the number that succeeded", len(succeeded), 7)
	best := slices.MinFunc(succeeded, func(a, b training) int { return cmp.Compare(number(t, a.LR), number(t, b.LR)) })
	harness.Contains(t, shell.Stdout(), "best lr: "+best.LR+"\n")
}

func TestSnakemakeRunsEachRuleOnce(t *testing.T) {
	r := newRecipe(t, "Snakemake")
	r.run(0)
	harness.Equal(t, "what was trained", r.trained(), "0.01/1 0.01/2 0.01/3 0.01/4")
	harness.Equal(t, "the report", r.Read("losses.txt"), "1.01\n2.01\n3.01\n4.01\n")
}
