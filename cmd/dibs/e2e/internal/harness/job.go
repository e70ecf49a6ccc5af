//go:build linux || (windows && wine)

package harness

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// JobFacts is what a job writes to NAME.started.
type JobFacts struct {
	Process, Parent lease.Process
	Hold            lease.HoldID
	Cards, Devices  string
	// Beside names the other jobs that were alive when it started.
	Beside []string
}

// jobMain announces itself in a folder, and runs until NAME.end appears there or the folder goes.
func jobMain() {
	flags := flag.NewFlagSet("job", flag.ExitOnError)
	child := flags.String("child", "", "start NAME-child: plain, stubborn, setsid, or hidden (setsid, no descriptors, no environment)")
	leave := flags.Bool("leave", false, "exit as soon as the child has started")
	stubborn := flags.Bool("stubborn", false, "note signals in NAME.signals, and carry on")
	code := flags.Int("exit", 0, "the exit code")
	last := flags.String("say", "", "a line to print at the end")
	first := flags.String("dibs", "", "dibs commands to run first, with commas between them")
	dir, name := os.Args[1], os.Args[2]
	_ = flags.Parse(os.Args[3:])
	path := filepath.Join(dir, name)

	signals := make(chan os.Signal, 16)
	if *stubborn {
		signal.Notify(signals, notedSignals...)
	}
	for command := range strings.FieldsFuncSeq(*first, func(r rune) bool { return r == ',' }) {
		if err := exec.Command("dibs", strings.Fields(command)...).Run(); err != nil {
			log.Fatal(err)
		}
	}
	announce(dir, name)
	if *child != "" {
		startChild(dir, name+"-child", *child)
	}
	for Exists(dir) && !Exists(path+".end") && (!*leave || !Exists(path+"-child.started")) {
		select {
		case sig := <-signals:
			AppendLine(path+".signals", sig.String())
		case <-time.After(5 * time.Millisecond):
		}
	}
	if *last != "" {
		fmt.Println(*last)
	}
	os.Exit(*code)
}

func announce(dir, name string) {
	facts := JobFacts{Hold: lease.HoldID(os.Getenv("DIBS_HOLD")), Cards: os.Getenv("DIBS_GPUS"), Devices: os.Getenv("CUDA_VISIBLE_DEVICES")}
	facts.Process, _ = holder.Identify(lease.PID(os.Getpid()))
	facts.Parent, _ = holder.Identify(lease.PID(os.Getppid()))
	others, _ := filepath.Glob(filepath.Join(dir, "*.started"))
	for _, other := range others {
		if holder.Judge(ReadFacts(other).Process).Verdict == lease.Alive {
			facts.Beside = append(facts.Beside, filepath.Base(other))
		}
	}
	data, _ := json.Marshal(facts)
	path := filepath.Join(dir, name)
	AppendLine(filepath.Join(dir, "order"), name)
	AppendLine(path+".draft", string(data))
	if err := os.Rename(path+".draft", path+".started"); err != nil {
		log.Fatal(err)
	}
}

func startChild(dir, name, kind string) {
	self, _ := os.Executable()
	child := exec.Command(self, dir, name, fmt.Sprint("-stubborn=", kind == "stubborn"))
	if kind == "setsid" || kind == "hidden" {
		child.SysProcAttr = apart(nil)
	}
	if kind == "hidden" {
		child.Env = []string{}
		dropDescriptors()
	}
	if err := child.Start(); err != nil {
		log.Fatal(err)
	}
}

// ReadFacts returns the zero JobFacts for a job that has not started.
func ReadFacts(path string) (facts JobFacts) {
	data, _ := os.ReadFile(path)
	_ = json.Unmarshal(data, &facts)
	return facts
}

// Exists reports whether there is a file at path.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// AppendLine adds a line to a file that every user can read.
func AppendLine(path, line string) {
	if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err == nil {
		_, _ = file.WriteString(line + "\n")
		_, _ = file.Chmod(0o666), file.Close() // jobs of other users read it, whatever the umask
	}
}
