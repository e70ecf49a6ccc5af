package runs

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestRunAndItsKeeperSkipTheInitialisersThatTheyDoNotNeed(t *testing.T) {
	b := harness.NewBox(t)
	b.Status()
	// The runtime writes each word of its trace by itself, and the two processes write at once. This kind of socket keeps the writes apart.
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	harness.Must(t, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), "trace"), os.NewFile(uintptr(pair[1]), "stderr")
	defer ours.Close()
	command := b.With("GODEBUG=inittrace=1").Command("dibs", "run", "--", "true")
	command.Stdout, command.Stderr = theirs, theirs
	run := b.Spawn(command)
	harness.Must(t, theirs.Close())
	written, word := map[string]int{}, make([]byte, 1024)
	for n, err := ours.Read(word); err == nil; n, err = ours.Read(word) {
		written[string(word[:n])]++
	}
	run.Exits(0)
	for name, processes := range map[string]int{"os": 2, "net": 1, "go.etcd.io/etcd/server/v3/etcdserver": 0} {
		harness.Equal(t, "the number of processes that initialise "+name, written[name], processes)
	}
}

func TestRunThatStartsNothingLeavesNoKeeper(t *testing.T) {
	b := harness.NewBox(t, "DIBS_AUTOSTART=false")
	for code, args := range map[int][]string{0: {"--help"}, harness.ExitUsage: {"--gpus", "-1", "true"}, 127: {"no-such-program"}, harness.ExitCannotDecide: {"true"}} {
		b.Dibs(code, append([]string{"run"}, args...)...)
		harness.Equal(t, fmt.Sprint("the number of processes after ", args), len(harness.ProcessesOf(b.Dir)), 0)
	}
}

func TestCommandGetsItsArgumentsWhereverTheFlagsStand(t *testing.T) {
	b := harness.NewBox(t)
	show := []string{"printf", "[%s]", "run", "--", "", "--lane", "\xff"}
	for _, flags := range [][]string{{"run"}, {"run", "--lane", "run", "--"}, {"--json", "run", "--"}, {"--lane", "x", "run"}} {
		harness.Equal(t, fmt.Sprint("the output after ", flags), b.Dibs(0, slices.Concat(flags, show)...).Stdout(), "[run][--][][--lane][\xff]")
	}
	b.Dibs(harness.ExitUsage, "--no-wait", "echo", "run", "true").Says("after the word run")
}
