//go:build wine

package runs

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestFourAgentsStartOneCoordinatorAndTakeTurns(t *testing.T) {
	b := harness.NewBox(t)
	agents := []string{"a", "b", "c", "d"}
	var runs []*harness.Process
	for _, name := range agents {
		runs = append(runs, b.Run(name))
	}
	b.Await("three of them wait", func() bool { return len(strings.Fields(b.Queue())) == 3 && b.Order() != "" })
	b.End(agents...)
	for i, name := range agents {
		runs[i].Exits(0)
		b.StartsAlone(name)
	}
	harness.Equal(t, "the number of starts", strings.Count(b.Read("home/logs/coordinator.log"), "msg=serving"), 1)
	harness.Equal(t, "the number of holds in the history", len(b.History()), len(agents))
	lifelines, err := os.ReadDir(b.Path("home/run/lifelines"))
	harness.Must(t, err)
	harness.Equal(t, "the lifelines that are left", len(lifelines), 0)
}

func TestIdentityIsTheWholeCreationFileTime(t *testing.T) {
	var created, unused windows.Filetime
	harness.Must(t, windows.GetProcessTimes(windows.CurrentProcess(), &created, &unused, &unused, &unused))
	self, err := holder.Identify(lease.PID(os.Getpid()))
	harness.Must(t, err)
	harness.Equal(t, "the start", self.Start, uint64(created.HighDateTime)<<32|uint64(created.LowDateTime))
	harness.Equal(t, "the verdict", holder.Judge(self).Verdict, lease.Alive)
	self.Start--
	harness.Equal(t, "the verdict on one that started 100 ns earlier", holder.Judge(self).Verdict, lease.Dead)
}

func TestExitCodeKeepsAllItsBits(t *testing.T) {
	b := harness.NewBox(t)
	// 259 is also "still active", and the last is an access violation.
	for _, code := range []int{3, 259, 0xC0000005} {
		name := fmt.Sprint("exit", code)
		b.End(name, "job-"+name)
		b.Run(name, "--", "-exit", fmt.Sprint(code)).Exits(code)
		b.Dibs(code, "wait", b.Submit("job-"+name, "--", "-exit", fmt.Sprint(code)))
	}
	b.Dibs(0, "check", "--lane", "other")
}

// atKeyboard runs commands on a console where Ctrl-C is pressed once the file key is written.
func atKeyboard(b *harness.Box, key string) *harness.Box {
	other := b.With("TEST_KEY=" + key)
	other.Prefix = []string{"keyboard"}
	return other
}

func TestCtrlCReachesTheCommandOnceAndEndsAWait(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, _ := atKeyboard(b, "first-key").Hold("first", "--", "-stubborn", "-exit", "5")
	b.Write("first-key", "")
	b.Await("the command has it", func() bool { return b.Read("jobs/first.signals") != "" })

	waiter := atKeyboard(b, "next-key").Enqueue("next")
	b.Write("next-key", "")
	waiter.Exits(130)
	harness.Equal(t, "the queue", b.Queue(), "")

	b.End("first")
	wrapper.Exits(5)
	harness.Equal(t, "the signals", b.Read("jobs/first.signals"), "interrupt\n")
	b.NotStarted("next")
}

func TestTimeLimitAndKillLeftoversEndTheWholeTree(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, _ := b.Hold("first", "--timeout", "5s", "--", "-stubborn", "-child", "hidden")
	child := b.Started("first-child")
	wrapper.Exits(124).Says("time limit")
	harness.Equal(t, "the child", holder.Judge(child.Process).Verdict, lease.Dead)

	b.Run("second", "--kill-leftovers", "--", "-child", "hidden", "-leave").Exits(0)
	harness.Equal(t, "the leftover", holder.Judge(b.Started("second-child").Process).Verdict, lease.Dead)
	b.Dibs(0, "check", "--lane", "other")
}

const lateOrphan = "@job %1 gate\r\n@job %1 first -child hidden -leave\r\n"

// This is taskkill /IM dibs.exe. The child comes afterwards, with no environment and no parent, so only the Job Object knows it.
func TestJobObjectOutlastsEveryDibsProcessAndKillsNothing(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("late.bat", lateOrphan)
	wrapper := b.Start("run", "--", `.\late.bat`, b.Jobs)
	gate := b.Started("gate")
	keeper, err := holder.Identify(*b.Card(0).Holders[0].PID)
	harness.Must(t, err)
	b.Kill(b.Coordinator(), wrapper.Identity, keeper)
	b.End("gate")
	b.Started("first-child")
	b.AwaitDeath(gate.Parent)

	b.Enqueue("next").Says("alive")
	b.End("first-child")
	b.StartsAlone("next")
}

func TestAdoptedLauncherIsFollowedByAJobObject(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("launch.bat", lateOrphan)
	launcher := b.Spawn(b.Command("cmd", "/c", "launch.bat", b.Jobs))
	b.Started("gate")
	b.Reserve("--pid", fmt.Sprint(launcher.Identity.PID))
	b.End("gate")
	launcher.Exits(0)
	b.Enqueue("next")
	b.Await("the child is seen to have outlived it", func() bool { return strings.Contains(b.Card(0).Holders[0].Reason, "outlived") })
	b.End("first-child")
	b.StartsAlone("next")
}

func TestStdioAndArgumentsAreTheCommands(t *testing.T) {
	b := harness.NewBox(t)
	const text = "200 rows \u2011 你好 \U0001F600\r\n\x00\xff"
	command := b.Command("dibs", "run", "--", "cat")
	command.Stdin = strings.NewReader(text)
	output, err := command.Output()
	harness.Must(t, err)
	harness.Equal(t, "the output", string(output), text)

	b.End("words")
	const words = `a "b" c\ %PATH% & ‑`
	harness.Equal(t, "an argument", b.Run("words", "--", "-say", words).Exits(0).Stdout(), words+"\n")

	b.Write("say it.bat", "@job %1 words -say %2\r\n")
	harness.Equal(t, "an argument of a batch file", b.Dibs(0, "run", "--", `.\say it.bat`, b.Jobs, "x&mkdir injected").Stdout(), "x&mkdir injected\n")
	b.Dibs(126, "run", "--", `.\say it.bat`, b.Jobs, `x"&mkdir injected`).Says("batch file")
	b.Write("train.ps1", "")
	b.Dibs(126, "run", "--", `.\train.ps1`).Says("powershell -File")
	b.Dibs(127, "run", "--", "echo", "hello").Says("cmd /c")
}

// A Python runner dies of printing this hyphen, on a console whose code page lacks it.
func TestConsoleThatLacksACharacterDoesNoHarm(t *testing.T) {
	b := harness.NewBox(t)
	const note = "200\u2011rows 你好 \U0001F600"
	b.Hold("judge", "--note", note)
	screen := b.Spawn(b.Command("console", "dibs", "status")).Exits(0).Stdout()
	harness.Contains(t, screen, "held", "200\u2011rows")
	harness.Contains(t, b.Spawn(b.Command("console", "dibs", "run", "--no-wait", "--", "true")).Exits(harness.ExitNotNow).Stdout(), "lane judge")
	harness.Equal(t, "the note", b.Card(0).Holders[0].Note, note)
}

// consoleMain runs a command on its console, in code page 437, and prints what is then on the screen.
func consoleMain() {
	screen, err := os.OpenFile("CONOUT$", os.O_RDWR, 0)
	if err := errors.Join(err, windows.SetConsoleOutputCP(437)); err != nil {
		log.Fatal(err)
	}
	command := exec.Command(os.Args[1], os.Args[2:]...)
	command.Stdout, command.Stderr = screen, screen
	_ = command.Run()
	var read uint32
	text := make([]uint16, 2000)
	_, _, _ = windows.NewLazySystemDLL("kernel32.dll").NewProc("ReadConsoleOutputCharacterW").
		Call(screen.Fd(), uintptr(unsafe.Pointer(&text[0])), uintptr(len(text)), 0, uintptr(unsafe.Pointer(&read)))
	fmt.Println(windows.UTF16ToString(text[:read]))
	os.Exit(command.ProcessState.ExitCode())
}

func TestReservationIsExportedForTheCallersShell(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_LANE=ana’s 'own' lane")
	harness.Contains(t, b.Reserve("--for", "1h", "--env"), "$env:CUDA_VISIBLE_DEVICES = '0'\n", "$env:DIBS_LANE = 'ana’’s ''own'' lane'")
	harness.Contains(t, b.With("MSYSTEM=MINGW64").Reserve("--for", "1h", "--env"), "export CUDA_VISIBLE_DEVICES=1\n")
}

func TestRuntimeIsAskedThroughTheShell(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("loaded models.txt", "llama3\r\n")
	harness.Contains(t, b.With(`DIBS_RUNTIME_COMMAND=type "`+b.Path("loaded models.txt")+`"`).Dibs(0, "doctor").Stdout(), "llama3")
}

func TestThreeWindowsBoxesFormALab(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t)
	_, job := borg.Hold("first", "--box", "atlas")
	harness.Equal(t, "the cards and devices", job.Cards+" "+job.Devices, "atlas/0 -1")
	atlas.Enqueue("next")
	harness.Equal(t, "the holder", cray.AwaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "first")
	atlas.End("first")
	atlas.StartsAlone("next")
}

// keyboardMain runs a command on its console, and presses Ctrl-C there when the file in TEST_KEY appears.
func keyboardMain() {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	command := exec.Command(os.Args[1], os.Args[2:]...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	go func() {
		for !harness.Exists(os.Getenv("TEST_KEY")) {
			time.Sleep(5 * time.Millisecond)
		}
		if err := windows.GenerateConsoleCtrlEvent(windows.CTRL_C_EVENT, 0); err != nil {
			log.Fatal(err)
		}
	}()
	_ = command.Run()
	os.Exit(command.ProcessState.ExitCode())
}
