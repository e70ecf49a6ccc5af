package guide

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func TestEverySectionHasATest(t *testing.T) {
	headings := regexp.MustCompile("(?m)^## .*").FindAllString(readPage(t), -1)
	harness.Equal(t, "the list of sections", strings.Join(headings, " "),
		"## The first five minutes ## A shared server ## A lab ## Agents ## From Python and Jupyter ## When something is stuck")
}

func TestFirstFiveMinutes(t *testing.T) {
	b := newBox(t)
	page := newSection(t, "The first five minutes")
	harness.Contains(t, b.Sh(page.next()), "atlas/0", "free")
	for _, way := range []string{"a run", "a job", "a reservation"} {
		t.Log(way)
		harness.Contains(t, b.Sh(page.next()), "python train.py on [0]")
		b.AwaitState(0, lease.CardFree)
	}
	harness.Equal(t, "the number of holds that have ended", len(b.History()), 3)
}

func TestSharedServer(t *testing.T) {
	b := newBox(t)
	page := newSection(t, "A shared server")

	install := page.next()
	harness.Equal(t, "whether the stand-in for sudo gets the command", strings.HasPrefix(install, "sudo "), true)
	harness.Contains(t, b.Sh(install), "dibs service install [flags]")

	harness.Contains(t, b.Sh(page.next()), "python eval.py on [0]")
	b.AwaitState(0, lease.CardFree)
	harness.Equal(t, "the lane in the history", b.Past(), "judge")

	output := b.Sh(page.next())
	harness.Contains(t, output, "python train.py on [0,1]")
	harness.Equal(t, "the number of runs on one card", strings.Count(output, "python eval.py on ["), 3)
}

func TestLab(t *testing.T) {
	b := newBox(t)
	page := newSection(t, "A lab")
	atlas := b.Sibling("atlas", "DIBS_AUTOSTART=true")
	borg := b.Sibling("borg", "DIBS_AUTOSTART=true")

	// on runs a block on the box that its first line names, and returns its stdout.
	on := func(box *harness.Box, block string) string {
		t.Helper()
		harness.Contains(t, block, "# on "+box.Name()+"\n")
		if strings.Contains(block, "--listen") {
			harness.Contains(t, block, "--listen "+box.Address())
		}
		return box.Spawn(box.Command("sh", "-ec", block)).Exits(0).Stdout()
	}

	words := strings.Fields(on(atlas, page.next("10.0.0.1:7420", atlas.Address())))
	token := words[len(words)-1]
	harness.Contains(t, on(borg, page.next("TOKEN", token, "10.0.0.2:7420", borg.Address())), "atlas", "borg")
	atlas.AwaitCard("borg/0", lease.CardFree)

	on(atlas, page.next())
	harness.Contains(t, borg.Dibs(0, "jobs").Stdout(), "succeeded")
}

func TestAgents(t *testing.T) {
	b := newBox(t)
	page := newSection(t, "Agents")
	harness.Contains(t, b.Sh(page.next()), ".mcp.json", "(hook)", "lanes.guard is on")

	agent := b.With("CLAUDECODE=1", "DIBS_LANE=agent")
	train := page.next()
	for range 2 {
		harness.Contains(t, agent.Sh(train), "python train.py on [0]")
	}
	b.AwaitState(0, lease.CardFree)
	harness.Equal(t, "the lanes that have trained", b.Past(), "agent")
}

func TestPythonAndJupyter(t *testing.T) {
	harness.Needs(t, "python3")
	python, err := exec.LookPath("python3")
	harness.Must(t, err)
	b := newBox(t)
	page := newSection(t, "From Python and Jupyter")
	b.Write("bin/python", fmt.Sprintf("#!/bin/sh\nexec '%s' \"$@\"\n", python))
	b.Write("train.py", "import os, sys\nprint(*sys.argv[1:], 'on', os.environ['DIBS_GPUS'])\n")

	b.Write("steps.py", page.next())
	harness.Contains(t, b.Sh(page.next()), "--seed 1 on atlas/", "--seed 2 on atlas/", "atlas/1 free")
	harness.Contains(t, b.Sh(page.next()), "jupyter lab on [0]")
}

func TestWhenSomethingIsStuck(t *testing.T) {
	b := newBox(t)
	page := newSection(t, "When something is stuck")
	hold := func(card int) string { return string(b.Card(card).Holders[0].Hold) }

	// One card is held by a run, and the other by what a run has left behind.
	b.Hold("judge", "--gpu", "0")
	b.Dibs(0, "run", "--gpu", "1", "--", "sh", "-c", "sleep 600 &").Says("sleep")
	job := b.SubmitLine("true", "--gpu", "1")
	harness.Contains(t, b.Sh(page.next("JOB", job)), "judge", "queued")

	b.Sh(page.next("HOLD", hold(1)))
	b.Dibs(0, "wait", job)

	b.Sh(page.next("HOLD", hold(0)))
	b.AwaitState(0, lease.CardFree)
	harness.Contains(t, b.Dibs(0, "history", "--json").Stdout(), "forced", "borg is switched off")

	b.Hold("bench", "--gpu", "1")
	before, coordinator := hold(1), b.Coordinator()
	b.Sh(page.next())
	b.AwaitDeath(coordinator)
	harness.Equal(t, "the hold after a stop", hold(1), before)
}
