package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const (
	ctrlC = "\x03"
	ctrlD = "\x04"
	ctrlZ = "\x1a"
)

// terminal is an interactive shell, with job control, on a pseudo-terminal.
type terminal struct {
	box  *box
	keys *os.File
	name string
	seen int
}

func (b *box) openTerminal() *terminal {
	b.t.Helper()
	shell := b.with("PS1=prompt> ", "TERM=vt100", "JOBS="+b.jobs).command("sh", "-i")
	keys, err := pty.Start(shell)
	must(b.t, err)
	name, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/0", shell.Process.Pid))
	must(b.t, err)
	screen, err := os.Create(b.path("screen"))
	must(b.t, err)
	go func() { _, _ = io.Copy(screen, keys) }()
	b.t.Cleanup(func() { _, _ = keys.Close(), screen.Close() })
	term := &terminal{box: b, keys: keys, name: name}
	term.expect("prompt> ")
	return term
}

func (term *terminal) press(keys string) {
	_, err := term.keys.WriteString(keys)
	must(term.box.t, err)
}

// hangUp closes the terminal, as a lost connection does.
func (term *terminal) hangUp() {
	must(term.box.t, term.keys.Close())
	// The close takes effect once the read in flight has returned, which an echo brings about.
	tty, err := os.OpenFile(term.name, os.O_WRONLY|syscall.O_NOCTTY, 0)
	if err == nil {
		_, _ = tty.WriteString("\n")
		_ = tty.Close()
	}
}

// expect waits for text after what has been expected so far.
func (term *terminal) expect(text string) {
	term.box.t.Helper()
	defer func() {
		if term.box.t.Failed() {
			term.box.t.Logf("the screen:\n%s", term.box.read("screen"))
		}
	}()
	term.box.await("the screen shows "+text, func() bool {
		at := strings.Index(term.box.read("screen")[term.seen:], text)
		if at >= 0 {
			term.seen += at + len(text)
		}
		return at >= 0
	})
}

func (term *terminal) expectExit(code string) {
	term.box.t.Helper()
	term.expect("prompt> ")
	term.press("echo code=$?\n")
	term.expect("code=" + code + "\r\n")
	term.expect("prompt> ")
}

func TestCommandReadsTheTerminal(t *testing.T) {
	term := newBox(t).openTerminal()
	term.press(`dibs run -- sh -c 'test -t 0 && test -t 1 && echo name$((1+1))? && read a </dev/tty && echo "hello $a"; exit 3'` + "\n")
	term.expect("name2?")
	term.press("ana\n")
	term.expect("hello ana")
	term.expectExit("3")
}

func TestCtrlCReachesTheCommandOnce(t *testing.T) {
	b := newBox(t)
	term := b.openTerminal()
	term.press("dibs run -- job $JOBS first -stubborn\n")
	job := b.started("first")
	term.press(ctrlC)
	b.await("it has the signal", func() bool { return b.read("jobs/first.signals") != "" })
	// HUP takes the path that a second INT would have taken, so it arrives after it.
	b.signal(holder.Lineage(job.Parent.PID)[1], syscall.SIGHUP)
	b.await("it has the second signal", func() bool { return strings.Contains(b.read("jobs/first.signals"), "hangup") })
	equal(t, "the signals", b.read("jobs/first.signals"), "interrupt\nhangup\n")
	b.end("first")
	term.expectExit("0")

	term.press("dibs run -- job $JOBS second\n")
	b.started("second")
	term.press(ctrlC)
	term.expectExit("130")
	b.leavesNothing()
}

func TestCtrlZSuspendsTheJobAndKeepsItsCard(t *testing.T) {
	b := newBox(t)
	term := b.openTerminal()
	term.press("dibs run -- job $JOBS first\n")
	job := b.started("first")
	term.press(ctrlZ)
	term.expect("prompt> ")
	b.await("the command is stopped", func() bool { return holder.Stopped(job.Process) })
	equal(t, "the state", b.card(0).State, lease.CardHeld)
	term.press("fg\n")
	b.end("first")
	term.expectExit("0")
}

func TestCommandThatSuspendsItselfGivesThePromptBack(t *testing.T) {
	term := newBox(t).openTerminal()
	term.press(`dibs run -- sh -c 'kill -TSTP $$; exit 5'` + "\n")
	term.expect("prompt> ")
	term.press("fg\n")
	term.expectExit("5")
}

func TestCtrlZAndCtrlCWhileWaiting(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	term := b.openTerminal()
	term.press("dibs run -- true\n")
	term.expect("waiting, number 1")
	term.press(ctrlC)
	term.expectExit("130")
	equal(t, "the queue", b.queue(), "")

	term.press("dibs run --lane paused -- job $JOBS paused\n")
	term.expect("waiting, number 1")
	term.press(ctrlZ)
	term.expect("prompt> ")
	b.end("first")
	b.awaitState(0, lease.CardFree)
	b.stillWaits("paused")
	term.press("fg\n")
	b.startsAlone("paused")
}

func TestColourOnlyOnATerminalAndNeverWithNoColor(t *testing.T) {
	b := newBox(t)
	contains(t, b.dibs(0, "status").stdout(), "  free\n")
	term := b.openTerminal()
	term.press("dibs status; NO_COLOR=1 dibs status; dibs status --watch\n")
	term.expect("\x1b[32mfree\x1b[0m")
	term.expect("  free\r\n")
	term.expect("\x1b[H")
	b.hold("first")
	term.expect("held")
	term.press(ctrlC)
	term.expect("prompt> ")
	term.press(ctrlD)
}

func TestCtrlCEndsAScriptOfRuns(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("only bash carries on after a command that merely exits")
	}
	b := newBox(t)
	term := b.openTerminal()
	term.press(`bash -c 'for name in a b; do dibs run -- job $JOBS $name; done'` + "\n")
	b.started("a")
	term.press(ctrlC)
	term.expectExit("130")
	b.notStarted("b")
}

func TestInterruptSentToAForegroundWrapperIsPassedOn(t *testing.T) {
	b := newBox(t)
	term := b.openTerminal()
	term.press("dibs run -- job $JOBS first\n")
	job := b.started("first")
	b.awaitWitness()
	b.signal(holder.Lineage(job.Parent.PID)[1], syscall.SIGINT)
	term.expectExit("130")
}

func TestClosingTheTerminalSparesWorkThatHasLeftIt(t *testing.T) {
	needs(t, "bash", "setsid")
	t.Parallel()
	for name, start := range map[string]string{"from a shell": "bash --norc -i\ndibs", "as the terminal's own command": "exec dibs"} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t, "HISTFILE=/dev/null")
			term := b.openTerminal()
			term.press(start + " run -- bash --norc -i\n")
			b.awaitState(0, lease.CardHeld)
			term.press("setsid job $JOBS apart -stubborn & job $JOBS disowned -stubborn & disown; job $JOBS front\n")
			b.started("apart")
			b.started("disowned")
			front := b.started("front")
			term.hangUp()
			b.awaitDeath(front.Process)
			b.awaitDeath(front.Parent)
			b.enqueue("next")
			b.stillWaits("next")
			equal(t, "the signals", b.read("jobs/apart.signals")+b.read("jobs/disowned.signals"), "")
			b.end("apart", "disowned")
			b.startsAlone("next")
		})
	}
}

func TestHangupSentToTheWrapperStillReachesTheWholeTree(t *testing.T) {
	b := newBox(t)
	term := b.openTerminal()
	term.press("dibs run -- job $JOBS first -child setsid\n")
	child := b.started("first-child")
	b.awaitWitness()
	b.signal(holder.Lineage(b.started("first").Parent.PID)[1], syscall.SIGHUP)
	b.awaitDeath(child.Process)
}
