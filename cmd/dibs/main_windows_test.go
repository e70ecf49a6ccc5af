//go:build wine

package main

import (
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	_ "unsafe"

	"github.com/rogpeppe/go-internal/testscript"
	sysprocess "github.com/shirou/gopsutil/v4/process"
	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Wine 8 fails the call that Go deletes folders with, and not in the way that makes Go fall back. This needs -ldflags=-checklinkname=0.
//
//go:linkname deleteTheOldWay internal/syscall/windows.TestDeleteatFallback
var deleteTheOldWay bool

func init() { deleteTheOldWay = true }

// TestMain puts this binary on the PATH as the real dibs, as a job for it to run, and as the few programs that Windows lacks.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"dibs": main, "job": jobMain, "true": func() {}, "cat": cat, "keyboard": keyboardMain, "console": consoleMain})
}

func cat() {
	file := os.Stdin
	if len(os.Args) > 1 {
		file, _ = os.Open(os.Args[1])
	}
	if _, err := io.Copy(os.Stdout, file); err != nil {
		log.Fatal(err)
	}
}

// keyboardMain runs a command on its console, and presses Ctrl-C there when the file in TEST_KEY appears.
func keyboardMain() {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	command := exec.Command(os.Args[1], os.Args[2:]...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	go func() {
		for !exists(os.Getenv("TEST_KEY")) {
			time.Sleep(5 * time.Millisecond)
		}
		if err := windows.GenerateConsoleCtrlEvent(windows.CTRL_C_EVENT, 0); err != nil {
			log.Fatal(err)
		}
	}()
	_ = command.Run()
	os.Exit(command.ProcessState.ExitCode())
}

// politeSignal is what a job notes when it is asked to end.
const politeSignal = "interrupt"

var notedSignals = []os.Signal{os.Interrupt}

// Go passes on no handle but the standard ones.
func dropDescriptors() {}

func heedSignals() {}

type credential struct{}

// apart gives a process a console of its own.
func apart(*credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
}

// processesOf finds a test's processes by its own variable, or by its folder among the arguments.
func processesOf(dir string) (found []lease.Process) {
	pids, _ := holder.PIDs()
	for _, pid := range pids {
		p := &sysprocess.Process{Pid: int32(pid)}
		env, _ := p.Environ()
		line, _ := p.Cmdline()
		if !slices.Contains(env, "TEST_BOX="+dir) && !strings.Contains(line, filepath.Join(dir, "jobs")) {
			continue
		}
		if identity, err := holder.Identify(pid); err == nil {
			found = append(found, identity)
		}
	}
	return found
}

// A Job Object tells no kind of child from another, so the hardest stands for all.
var childKinds = []string{"hidden"}

const wrapperLearnsTheCode = true
