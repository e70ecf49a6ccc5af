//go:build wine

package harness

import (
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	_ "unsafe" // for go:linkname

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

// systemPrograms are the few that Windows lacks.
func systemPrograms() map[string]func() {
	return map[string]func(){"true": func() {}, "cat": cat}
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

// PoliteSignal is what a job notes when it is asked to end.
const PoliteSignal = "interrupt"

var notedSignals = []os.Signal{os.Interrupt}

// Go passes on no handle but the standard ones.
func dropDescriptors() {}

func heedSignals() {}

type credential struct{}

// apart gives a process a console of its own.
func apart(*credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
}

// ProcessesOf finds a test's processes by its own variable, or by its folder among the arguments.
func ProcessesOf(dir string) (found []lease.Process) {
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

// ChildKinds are the values of job's -child that a keeper can follow here.
// A Job Object tells no kind of child from another, so the hardest stands for all.
var ChildKinds = []string{"hidden"}

// WrapperLearnsTheCode says whether a run still gets its command's exit code after its keeper is killed.
const WrapperLearnsTheCode = true
