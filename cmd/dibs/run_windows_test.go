//go:build wine

package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestFourAgentsStartOneCoordinatorAndTakeTurns(t *testing.T) {
	b := newBox(t)
	agents := []string{"a", "b", "c", "d"}
	var runs []*process
	for _, name := range agents {
		runs = append(runs, b.run(name))
	}
	b.await("three of them wait", func() bool { return len(strings.Fields(b.queue())) == 3 && b.order() != "" })
	b.end(agents...)
	for i, name := range agents {
		runs[i].exits(0)
		b.startsAlone(name)
	}
	equal(t, "the number of starts", strings.Count(b.read("home/logs/coordinator.log"), "msg=serving"), 1)
	equal(t, "the number of holds in the history", len(b.history()), len(agents))
	lifelines, err := os.ReadDir(b.path("home/run/lifelines"))
	must(t, err)
	equal(t, "the lifelines that are left", len(lifelines), 0)
}

func TestIdentityIsTheWholeCreationFileTime(t *testing.T) {
	var created, unused windows.Filetime
	must(t, windows.GetProcessTimes(windows.CurrentProcess(), &created, &unused, &unused, &unused))
	self, err := holder.Identify(lease.PID(os.Getpid()))
	must(t, err)
	equal(t, "the start", self.Start, uint64(created.HighDateTime)<<32|uint64(created.LowDateTime))
	equal(t, "the verdict", holder.Judge(self).Verdict, lease.Alive)
	self.Start--
	equal(t, "the verdict on one that started 100 ns earlier", holder.Judge(self).Verdict, lease.Dead)
}

func TestExitCodeKeepsAllItsBits(t *testing.T) {
	b := newBox(t)
	// 259 is also "still active", and the last is an access violation.
	for _, code := range []int{3, 259, 0xC0000005} {
		name := fmt.Sprint("exit", code)
		b.end(name, "job-"+name)
		b.run(name, "--", "-exit", fmt.Sprint(code)).exits(code)
		b.dibs(code, "wait", b.submit("job-"+name, "--", "-exit", fmt.Sprint(code)))
	}
	b.dibs(0, "check", "--lane", "other")
}

// atKeyboard runs commands on a console where Ctrl-C is pressed once the file key is written.
func (b *box) atKeyboard(key string) *box {
	other := b.with("TEST_KEY=" + key)
	other.prefix = []string{"keyboard"}
	return other
}

func TestCtrlCReachesTheCommandOnceAndEndsAWait(t *testing.T) {
	b := newBox(t)
	wrapper, _ := b.atKeyboard("first-key").hold("first", "--", "-stubborn", "-exit", "5")
	b.write("first-key", "")
	b.await("the command has it", func() bool { return b.read("jobs/first.signals") != "" })

	waiter := b.atKeyboard("next-key").enqueue("next")
	b.write("next-key", "")
	waiter.exits(130)
	equal(t, "the queue", b.queue(), "")

	b.end("first")
	wrapper.exits(5)
	equal(t, "the signals", b.read("jobs/first.signals"), "interrupt\n")
	b.notStarted("next")
}

func TestTimeLimitAndKillLeftoversEndTheWholeTree(t *testing.T) {
	b := newBox(t)
	wrapper, _ := b.hold("first", "--timeout", "5s", "--", "-stubborn", "-child", "hidden")
	child := b.started("first-child")
	wrapper.exits(124).says("time limit")
	equal(t, "the child", holder.Judge(child.Process).Verdict, lease.Dead)

	b.run("second", "--kill-leftovers", "--", "-child", "hidden", "-leave").exits(0)
	equal(t, "the leftover", holder.Judge(b.started("second-child").Process).Verdict, lease.Dead)
	b.dibs(0, "check", "--lane", "other")
}

const lateOrphan = "@job %1 gate\r\n@job %1 first -child hidden -leave\r\n"

// This is taskkill /IM dibs.exe. The child comes afterwards, with no environment and no parent, so only the Job Object knows it.
func TestJobObjectOutlastsEveryDibsProcessAndKillsNothing(t *testing.T) {
	b := newBox(t)
	b.write("late.bat", lateOrphan)
	wrapper := b.start("run", "--", `.\late.bat`, b.jobs)
	gate := b.started("gate")
	keeper, err := holder.Identify(*b.card(0).Holders[0].PID)
	must(t, err)
	b.kill(b.coordinator(), wrapper.identity, keeper)
	b.end("gate")
	b.started("first-child")
	b.awaitDeath(gate.Parent)

	b.enqueue("next").says("alive")
	b.end("first-child")
	b.startsAlone("next")
}

func TestAdoptedLauncherIsFollowedByAJobObject(t *testing.T) {
	b := newBox(t)
	b.write("launch.bat", lateOrphan)
	launcher := b.spawn(b.command("cmd", "/c", "launch.bat", b.jobs))
	b.started("gate")
	b.reserve("--pid", fmt.Sprint(launcher.identity.PID))
	b.end("gate")
	launcher.exits(0)
	b.enqueue("next")
	b.await("the child is seen to have outlived it", func() bool { return strings.Contains(b.card(0).Holders[0].Reason, "outlived") })
	b.end("first-child")
	b.startsAlone("next")
}

func TestStdioAndArgumentsAreTheCommands(t *testing.T) {
	b := newBox(t)
	const text = "200 rows \u2011 你好 \U0001F600\r\n\x00\xff"
	command := b.command("dibs", "run", "--", "cat")
	command.Stdin = strings.NewReader(text)
	output, err := command.Output()
	must(t, err)
	equal(t, "the output", string(output), text)

	b.end("words")
	const words = `a "b" c\ %PATH% & ‑`
	equal(t, "an argument", b.run("words", "--", "-say", words).exits(0).stdout(), words+"\n")

	b.write("say it.bat", "@job %1 words -say %2\r\n")
	equal(t, "an argument of a batch file", b.dibs(0, "run", "--", `.\say it.bat`, b.jobs, "x&mkdir injected").stdout(), "x&mkdir injected\n")
	b.dibs(126, "run", "--", `.\say it.bat`, b.jobs, `x"&mkdir injected`).says("batch file")
	b.write("train.ps1", "")
	b.dibs(126, "run", "--", `.\train.ps1`).says("powershell -File")
	b.dibs(127, "run", "--", "echo", "hello").says("cmd /c")
}

// A Python runner dies of printing this hyphen, on a console whose code page lacks it.
func TestConsoleThatLacksACharacterDoesNoHarm(t *testing.T) {
	b := newBox(t)
	const note = "200\u2011rows 你好 \U0001F600"
	b.hold("judge", "--note", note)
	screen := b.spawn(b.command("console", "dibs", "status")).exits(0).stdout()
	contains(t, screen, "held", "200\u2011rows")
	contains(t, b.spawn(b.command("console", "dibs", "run", "--no-wait", "--", "true")).exits(exitNotNow).stdout(), "lane judge")
	equal(t, "the note", b.card(0).Holders[0].Note, note)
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
	b := newBox(t, "DIBS_CARDS=2", "DIBS_LANE=ana’s 'own' lane")
	contains(t, b.reserve("--for", "1h", "--env"), "$env:CUDA_VISIBLE_DEVICES = '0'\n", "$env:DIBS_LANE = 'ana’’s ''own'' lane'")
	contains(t, b.with("MSYSTEM=MINGW64").reserve("--for", "1h", "--env"), "export CUDA_VISIBLE_DEVICES=1\n")
}

func TestRuntimeIsAskedThroughTheShell(t *testing.T) {
	b := newBox(t)
	b.write("loaded models.txt", "llama3\r\n")
	contains(t, b.with(`DIBS_RUNTIME_COMMAND=type "`+b.path("loaded models.txt")+`"`).dibs(0, "doctor").stdout(), "llama3")
}

func TestThreeWindowsBoxesFormALab(t *testing.T) {
	atlas, borg, cray := newLab(t)
	_, job := borg.hold("first", "--box", "atlas")
	equal(t, "the cards and devices", job.Cards+" "+job.Devices, "atlas/0 -1")
	atlas.enqueue("next")
	equal(t, "the holder", cray.awaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "first")
	atlas.end("first")
	atlas.startsAlone("next")
}
