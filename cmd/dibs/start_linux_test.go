package main

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
)

func TestRunAndItsKeeperSkipTheInitialisersThatTheyDoNotNeed(t *testing.T) {
	b := newBox(t)
	b.status()
	// The runtime writes each word of its trace by itself, and the two processes write at once. This kind of socket keeps the writes apart.
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), "trace"), os.NewFile(uintptr(pair[1]), "stderr")
	defer ours.Close()
	command := b.with("GODEBUG=inittrace=1").command("dibs", "run", "--", "true")
	command.Stdout, command.Stderr = theirs, theirs
	run := b.spawn(command)
	must(t, theirs.Close())
	written, word := map[string]int{}, make([]byte, 1024)
	for n, err := ours.Read(word); err == nil; n, err = ours.Read(word) {
		written[string(word[:n])]++
	}
	run.exits(0)
	for name, processes := range map[string]int{"os": 2, "net": 1, "go.etcd.io/etcd/server/v3/etcdserver": 0} {
		equal(t, "the number of processes that initialise "+name, written[name], processes)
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
