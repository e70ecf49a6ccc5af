package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestRunAndItsKeeperSkipTheInitialisersThatTheyDoNotNeed(t *testing.T) {
	b := newBox(t)
	b.status()
	trace := b.with("GODEBUG=inittrace=1").dibs(0, "run", "--", "true").stderr()
	for name, processes := range map[string]int{"os": 2, "net": 1, "go.etcd.io/etcd/server/v3/etcdserver": 0} {
		equal(t, "the number of processes that initialise "+name, strings.Count(trace, "init "+name+" @"), processes)
	}
}

func TestRunThatStartsNothingLeavesNoKeeper(t *testing.T) {
	b := newBox(t, "DIBS_AUTOSTART=false")
	for code, args := range map[int][]string{0: {"--help"}, exitUsage: {"--gpus", "0", "true"}, 127: {"no-such-program"}, exitCannotDecide: {"true"}} {
		b.dibs(code, append([]string{"run"}, args...)...)
		equal(t, fmt.Sprint("the number of processes after ", args), len(processesOf(b.dir)), 0)
	}
}

func TestCommandGetsItsArgumentsWhereverTheFlagsStand(t *testing.T) {
	b := newBox(t)
	show := []string{"printf", "[%s]", "run", "--", "", "--lane", "\xff"}
	for _, flags := range [][]string{{"run"}, {"run", "--lane", "run", "--"}, {"--json", "run", "--"}, {"--lane", "x", "run"}} {
		equal(t, fmt.Sprint("the output after ", flags), b.dibs(0, slices.Concat(flags, show)...).stdout(), "[run][--][][--lane][\xff]")
	}
	b.dibs(exitUsage, "--no-wait", "echo", "run", "true").says("after the word run")
}
