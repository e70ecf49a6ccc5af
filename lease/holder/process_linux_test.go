package holder_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs a process that is reaped only when the test ends, so that a kill leaves a zombie.
func start(t *testing.T, command *exec.Cmd) lease.Process {
	t.Helper()
	must(t, command.Start())
	t.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	p, err := holder.Identify(lease.PID(command.Process.Pid))
	must(t, err)
	return p
}

func kill(t *testing.T, p lease.Process) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if must(t, holder.Signal(p, syscall.SIGKILL)); !holder.AwaitExit(ctx, p) {
		t.Fatal("the exit was not seen")
	}
}

func TestJudge(t *testing.T) {
	// The name has what a careless reader of /proc/PID/stat trips on.
	odd := filepath.Join(t.TempDir(), "a) Z 1 (b")
	sleep, err := exec.LookPath("sleep")
	must(t, err)
	must(t, os.Symlink(sleep, odd))
	live := start(t, &exec.Cmd{Path: odd, Args: []string{"sleep", "600"}})
	zombie := start(t, exec.Command("sleep", "600"))
	kill(t, zombie)
	reaped := exec.Command("sleep", "600")
	gone := start(t, reaped)
	_, _ = reaped.Process.Kill(), reaped.Wait()

	changed := func(p lease.Process, change func(*lease.Process)) lease.Process { change(&p); return p }
	for _, c := range []struct {
		name    string
		process lease.Process
		want    lease.Verdict
	}{
		{"running", live, lease.Alive},
		{"a zombie", zombie, lease.Dead},
		{"gone", gone, lease.Dead},
		{"its pid recycled", changed(live, func(p *lease.Process) { p.Start-- }), lease.Dead},
		{"of an earlier boot", changed(live, func(p *lease.Process) { p.Boot = "earlier" }), lease.Dead},
		{"with no start recorded", changed(live, func(p *lease.Process) { p.Start = 0 }), lease.Undecidable},
		{"with no boot recorded", changed(gone, func(p *lease.Process) { p.Boot = "" }), lease.Undecidable},
		{"of another namespace", changed(gone, func(p *lease.Process) { p.Namespace = "pid:[1]" }), lease.Undecidable},
		{"with a negative pid", changed(live, func(p *lease.Process) { p.PID = -1 }), lease.Undecidable},
		{"nothing", lease.Process{}, lease.Undecidable},
	} {
		if got := holder.Judge(c.process); got.Verdict != c.want || got.Reason == "" {
			t.Errorf("a process that is %s is %v, want %v", c.name, got, c.want)
		}
	}
}

func TestSignalSparesAProcessThatRecycledThePid(t *testing.T) {
	live := start(t, exec.Command("sleep", "600"))
	earlier := live
	earlier.Start--
	if err := holder.Signal(earlier, syscall.SIGKILL); err == nil || holder.Judge(live).Verdict != lease.Alive {
		t.Fatalf("the signal was sent: %v", err)
	}
}

func TestEachWitnessAloneKeepsARunWhoseKeeperIsDead(t *testing.T) {
	const id = "00112233aabb"
	for name, witness := range map[string]func(t *testing.T, record, lock *os.File) lease.Process{
		"the lifeline's lock": func(t *testing.T, _, lock *os.File) lease.Process {
			command := exec.Command("sleep", "600")
			command.ExtraFiles = []*os.File{lock}
			return start(t, command)
		},
		"the record": func(t *testing.T, record, _ *os.File) lease.Process {
			p := start(t, exec.Command("sleep", "600"))
			must(t, holder.Record{Descendants: []lease.Process{p}}.Write(record))
			return p
		},
		"the variable": func(t *testing.T, _, _ *os.File) lease.Process {
			command := exec.Command("sleep", "600")
			command.Env = []string{lease.HoldVariable + "=" + id}
			p := start(t, command)
			// The new program's environment shows in /proc a moment after Start returns.
			for deadline := time.Now().Add(time.Minute); !holder.Marked(p.PID, id) && time.Now().Before(deadline); {
				time.Sleep(time.Millisecond)
			}
			return p
		},
		"the limit": func(t *testing.T, _, _ *os.File) lease.Process {
			must(t, holder.Mark(id, id))
			defer func() { must(t, holder.Unmark()) }()
			return start(t, exec.Command("sleep", "600"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			keeper := start(t, exec.Command("sleep", "600"))
			record, lock, err := holder.CreateLifeline(dir, id)
			must(t, err)
			defer record.Close()
			survivor := witness(t, record, lock)
			must(t, lock.Close())
			kill(t, keeper)

			request := lease.Request{ID: id, Kind: lease.Run, Holder: keeper, User: lease.User{ID: lease.UserID(strconv.Itoa(os.Getuid()))}}
			watch := holder.NewWatch(lease.Hold{Request: request}, dir, nil)
			if finding := watch.Examine(); finding.Verdict != lease.Alive {
				t.Fatalf("with a survivor, the run is %v", finding.Judgement)
			}
			kill(t, survivor)
			if finding := watch.Examine(); finding.Verdict != lease.Dead {
				t.Fatalf("with none, the run is %v", finding.Judgement)
			}
			must(t, os.WriteFile(record.Name(), []byte("{"), 0o644))
			if finding := watch.Examine(); finding.Verdict != lease.Undecidable {
				t.Fatalf("with a damaged lifeline, the run is %v", finding.Judgement)
			}
		})
	}
}

func TestDescribeGivesALongNameWholeAndReadsOurOwnProc(t *testing.T) {
	t.Setenv("HOST_PROC", t.TempDir())
	shell, err1 := exec.LookPath("sh")
	self, err2 := user.Current()
	must(t, errors.Join(err1, err2))
	for _, name := range []string{"short", "fifteen-letters", "a name of over (fifteen) letters"} {
		link := filepath.Join(t.TempDir(), name)
		must(t, os.Symlink(shell, link))
		command := exec.Command(link)
		_, err := command.StdinPipe() // which it waits on
		must(t, err)
		p := start(t, command)
		// The name and the arguments are set a moment after the spawn returns.
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			facts, err := holder.Describe(p.PID)
			if must(t, err); facts.Name == name && facts.User == self.Username && time.Since(facts.Since).Abs() < time.Minute {
				break
			} else if time.Now().After(deadline) {
				t.Fatalf("%q of %s is described as %+v", name, self.Username, facts)
			}
		}
	}
}
