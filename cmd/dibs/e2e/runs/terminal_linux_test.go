package runs

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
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
	box  *harness.Box
	keys *os.File
	name string
	seen int
}

func openTerminal(b *harness.Box) *terminal {
	b.T.Helper()
	shell := b.With("PS1=prompt> ", "TERM=vt100", "JOBS="+b.Jobs).Command("sh", "-i")
	keys, err := pty.Start(shell)
	harness.Must(b.T, err)
	name, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/0", shell.Process.Pid))
	harness.Must(b.T, err)
	screen, err := os.Create(b.Path("screen"))
	harness.Must(b.T, err)
	go func() { _, _ = io.Copy(screen, keys) }()
	b.T.Cleanup(func() { _, _ = keys.Close(), screen.Close() })
	term := &terminal{box: b, keys: keys, name: name}
	term.expect("prompt> ")
	return term
}

func (term *terminal) press(keys string) {
	_, err := term.keys.WriteString(keys)
	harness.Must(term.box.T, err)
}

// hangUp closes the terminal, as a lost connection does.
func (term *terminal) hangUp() {
	harness.Must(term.box.T, term.keys.Close())
	// The close takes effect once the read in flight has returned, which an echo brings about.
	tty, err := os.OpenFile(term.name, os.O_WRONLY|syscall.O_NOCTTY, 0)
	if err == nil {
		_, _ = tty.WriteString("\n")
		_ = tty.Close()
	}
}

// expect waits for text after what has been expected so far.
func (term *terminal) expect(text string) {
	term.box.T.Helper()
	defer func() {
		if term.box.T.Failed() {
			term.box.T.Logf("the screen:\n%s", term.box.Read("screen"))
		}
	}()
	term.box.Await("the screen shows "+text, func() bool {
		at := strings.Index(term.box.Read("screen")[term.seen:], text)
		if at >= 0 {
			term.seen += at + len(text)
		}
		return at >= 0
	})
}

func (term *terminal) expectExit(code string) {
	term.box.T.Helper()
	term.expect("prompt> ")
	term.press("echo code=$?\n")
	term.expect("code=" + code + "\r\n")
	term.expect("prompt> ")
}

func TestCommandReadsTheTerminal(t *testing.T) {
	term := openTerminal(harness.NewBox(t))
	term.press(`dibs run -- sh -c 'test -t 0 && test -t 1 && echo name$((1+1))? && read a </dev/tty && echo "hello $a"; exit 3'` + "\n")
	term.expect("name2?")
	term.press("ana\n")
	term.expect("hello ana")
	term.expectExit("3")
}

func TestCtrlCReachesTheCommandOnce(t *testing.T) {
	b := harness.NewBox(t)
	term := openTerminal(b)
	term.press("dibs run -- job $JOBS first -stubborn\n")
	job := b.Started("first")
	term.press(ctrlC)
	b.Await("it has the signal", func() bool { return b.Read("jobs/first.signals") != "" })
	// HUP takes the path that a second INT would have taken, so it arrives after it.
	b.Signal(holder.Lineage(job.Parent.PID)[1], syscall.SIGHUP)
	b.Await("it has the second signal", func() bool { return strings.Contains(b.Read("jobs/first.signals"), "hangup") })
	harness.Equal(t, "the signals", b.Read("jobs/first.signals"), "interrupt\nhangup\n")
	b.End("first")
	term.expectExit("0")

	term.press("dibs run -- job $JOBS second\n")
	b.Started("second")
	term.press(ctrlC)
	term.expectExit("130")
	leavesNothing(b)
}

func TestCtrlZSuspendsTheJobAndKeepsItsCard(t *testing.T) {
	b := harness.NewBox(t)
	term := openTerminal(b)
	term.press("dibs run -- job $JOBS first\n")
	job := b.Started("first")
	term.press(ctrlZ)
	term.expect("prompt> ")
	b.Await("the command is stopped", func() bool { return holder.Stopped(job.Process) })
	harness.Equal(t, "the state", b.Card(0).State, lease.CardHeld)
	term.press("fg\n")
	b.End("first")
	term.expectExit("0")
}

func TestCommandThatSuspendsItselfGivesThePromptBack(t *testing.T) {
	term := openTerminal(harness.NewBox(t))
	term.press(`dibs run -- sh -c 'kill -TSTP $$; exit 5'` + "\n")
	term.expect("prompt> ")
	term.press("fg\n")
	term.expectExit("5")
}

func TestCtrlZAndCtrlCWhileWaiting(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	term := openTerminal(b)
	term.press("dibs run -- true\n")
	term.expect("waiting, number 1")
	term.press(ctrlC)
	term.expectExit("130")
	harness.Equal(t, "the queue", b.Queue(), "")

	term.press("dibs run --lane paused -- job $JOBS paused\n")
	term.expect("waiting, number 1")
	term.press(ctrlZ)
	term.expect("prompt> ")
	b.End("first")
	b.AwaitState(0, lease.CardFree)
	b.StillWaits("paused")
	term.press("fg\n")
	b.StartsAlone("paused")
}

func TestColourOnlyOnATerminalAndNeverWithNoColor(t *testing.T) {
	b := harness.NewBox(t)
	harness.Contains(t, b.Dibs(0, "status").Stdout(), "  free\n")
	term := openTerminal(b)
	term.press("dibs status; NO_COLOR=1 dibs status; dibs status --watch\n")
	term.expect("\x1b[32mfree\x1b[0m")
	term.expect("  free\r\n")
	term.expect("\x1b[H")
	b.Hold("first")
	term.expect("held")
	term.press(ctrlC)
	term.expect("prompt> ")
	term.press(ctrlD)
}

func TestCtrlCEndsAScriptOfRuns(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("only bash carries on after a command that merely exits")
	}
	b := harness.NewBox(t)
	term := openTerminal(b)
	term.press(`bash -c 'for name in a b; do dibs run -- job $JOBS $name; done'` + "\n")
	b.Started("a")
	term.press(ctrlC)
	term.expectExit("130")
	b.NotStarted("b")
}

func TestInterruptSentToAForegroundWrapperIsPassedOn(t *testing.T) {
	b := harness.NewBox(t)
	term := openTerminal(b)
	term.press("dibs run -- job $JOBS first\n")
	job := b.Started("first")
	awaitWitness(b)
	b.Signal(holder.Lineage(job.Parent.PID)[1], syscall.SIGINT)
	term.expectExit("130")
}

func TestClosingTheTerminalSparesWorkThatHasLeftIt(t *testing.T) {
	harness.Needs(t, "bash", "setsid")
	t.Parallel()
	for name, start := range map[string]string{"from a shell": "bash --norc -i\ndibs", "as the terminal's own command": "exec dibs"} {
		t.Run(name, func(t *testing.T) {
			b := harness.NewBox(t, "HISTFILE=/dev/null")
			term := openTerminal(b)
			term.press(start + " run -- bash --norc -i\n")
			b.AwaitState(0, lease.CardHeld)
			term.press("setsid job $JOBS apart -stubborn & job $JOBS disowned -stubborn & disown; job $JOBS front\n")
			b.Started("apart")
			b.Started("disowned")
			front := b.Started("front")
			term.hangUp()
			b.AwaitDeath(front.Process)
			b.AwaitDeath(front.Parent)
			b.Enqueue("next")
			b.StillWaits("next")
			harness.Equal(t, "the signals", b.Read("jobs/apart.signals")+b.Read("jobs/disowned.signals"), "")
			b.End("apart", "disowned")
			b.StartsAlone("next")
		})
	}
}

func TestHangupSentToTheWrapperStillReachesTheWholeTree(t *testing.T) {
	b := harness.NewBox(t)
	term := openTerminal(b)
	term.press("dibs run -- job $JOBS first -child setsid\n")
	child := b.Started("first-child")
	awaitWitness(b)
	b.Signal(holder.Lineage(b.Started("first").Parent.PID)[1], syscall.SIGHUP)
	b.AwaitDeath(child.Process)
}

func TestReservationsOwnerIsRemindedInTheirTerminal(t *testing.T) {
	b := harness.NewBox(t)
	term := openTerminal(b)
	term.press("id=$(dibs reserve --for 6s)\n")
	term.expect("reserved atlas/0")
	term.expect("of atlas/0 ends at")
	term.expect("to keep it:  dibs extend ")
}
