//go:build linux || (windows && wine)

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const (
	// patience bounds every wait. It decides nothing unless a test is failing.
	patience = 60 * time.Second
	// shortTTL is for tests that outlast leases. The default here is an hour, so that nothing passes thanks to an expiry.
	shortTTL       = "DIBS_LEASE_TTL=2s"
	threeLifetimes = 6 * time.Second
)

// box is a DIBS_HOME with real dibs processes in it.
type box struct {
	t          testing.TB
	dir        string
	home, jobs string
	env        []string
	// prefix goes before each command, to run it as another user or in a namespace.
	prefix []string
	user   *credential
	// program is another name for job.
	program string
}

// newBox makes a box with one declared card. env overrides its variables.
func newBox(t testing.TB, env ...string) *box {
	t.Helper()
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	heedSignals()
	dir, err := os.MkdirTemp("", "dibs-test-")
	must(t, err)
	b := &box{t: t, dir: dir, home: filepath.Join(dir, "home"), jobs: filepath.Join(dir, "jobs")}
	for _, open := range []string{b.home, b.jobs, dir} {
		must(t, errors.Join(os.MkdirAll(open, 0o777), os.Chmod(open, 0o777)))
	}
	b.env = append([]string{"PATH=" + os.Getenv("PATH"), "DIBS_HOME=" + b.home, "DIBS_BOX=atlas", "DIBS_CARDS=1", "DIBS_LEASE_TTL=1h", "TEST_BOX=" + dir}, env...)
	for _, name := range []string{"GOCOVERDIR", "GORACE", "SystemRoot"} {
		if value := os.Getenv(name); value != "" {
			b.env = append(b.env, name+"="+value)
		}
	}
	t.Cleanup(func() {
		log := b.read("home/logs/coordinator.log")
		if t.Failed() || strings.Contains(log, "DATA RACE") {
			t.Errorf("the coordinator's log:\n%s", log)
		}
		must(t, errors.Join(endProcesses(dir), os.RemoveAll(dir)))
	})
	return b
}

// endProcesses kills what a test started, and waits until it is gone.
func endProcesses(dir string) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		left := processesOf(dir)
		if len(left) == 0 {
			return nil
		}
		for _, p := range left {
			_ = holder.Signal(p, syscall.SIGKILL)
		}
	}
	return fmt.Errorf("processes of %s outlived the test", dir)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// with returns the same box as seen with more variables.
func (b *box) with(env ...string) *box {
	other := *b
	other.env = slices.Concat(b.env, env)
	return &other
}

func (b *box) path(name string) string { return filepath.Join(b.dir, name) }

func (b *box) read(name string) string {
	data, _ := os.ReadFile(b.path(name))
	return string(data)
}

// write replaces a file in one step.
func (b *box) write(name, content string) {
	b.t.Helper()
	must(b.t, os.MkdirAll(filepath.Dir(b.path(name)), 0o777))
	// Under the fork lock, no child can inherit the open file, which would keep a script from being run.
	syscall.ForkLock.RLock()
	err := os.WriteFile(b.path(name)+".draft", []byte(content), 0o755)
	syscall.ForkLock.RUnlock()
	must(b.t, err)
	// On Windows a file cannot be replaced while it is being read.
	b.await(name+" is replaced", func() bool { return os.Rename(b.path(name)+".draft", b.path(name)) == nil })
}

func (b *box) await(what string, condition func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// throughout checks an invariant again and again, for a span that the scenario calls for.
func (b *box) throughout(span time.Duration, check func()) {
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		check()
	}
	check()
}

func (b *box) command(argv ...string) *exec.Cmd {
	argv = slices.Concat(b.prefix, argv)
	command := exec.Command(argv[0], argv[1:]...)
	command.Env, command.Dir = b.env, b.dir
	command.SysProcAttr = apart(b.user)
	return command
}

// process is a command in the background.
type process struct {
	box      *box
	identity lease.Process
	out, err string
	done     chan struct{}
	code     int
}

func (b *box) spawn(command *exec.Cmd) *process {
	b.t.Helper()
	stdout, err1 := os.CreateTemp(b.dir, "stdout")
	stderr, err2 := os.CreateTemp(b.dir, "stderr")
	must(b.t, errors.Join(err1, err2))
	defer stdout.Close()
	defer stderr.Close()
	if command.Stdout == nil {
		command.Stdout, command.Stderr = stdout, stderr
	}
	must(b.t, command.Start())
	p := &process{box: b, out: filepath.Base(stdout.Name()), err: filepath.Base(stderr.Name()), done: make(chan struct{})}
	p.identity, _ = holder.Identify(lease.PID(command.Process.Pid))
	go func() {
		_ = command.Wait()
		p.code = command.ProcessState.ExitCode()
		close(p.done)
	}()
	return p
}

func (b *box) start(args ...string) *process {
	b.t.Helper()
	return b.spawn(b.command(append([]string{"dibs"}, args...)...))
}

// dibs runs a command to its end, and checks its exit code.
func (b *box) dibs(code int, args ...string) *process {
	b.t.Helper()
	return b.start(args...).exits(code)
}

func (p *process) stdout() string { return p.box.read(p.out) }
func (p *process) stderr() string { return p.box.read(p.err) }

func (p *process) exits(code int) *process {
	p.box.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.box.t.Fatalf("the command did not exit; it said:\n%s", p.stderr())
	}
	if p.code != code {
		p.box.t.Fatalf("the exit code is %d, want %d; the command said:\n%s%s", p.code, code, p.stdout(), p.stderr())
	}
	return p
}

func (p *process) says(parts ...string) *process {
	p.box.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		ended := holder.Judge(p.identity).Verdict != lease.Alive
		if ended || !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(p.stderr(), part) }) {
			break
		}
	}
	contains(p.box.t, p.stderr(), parts...)
	return p
}

// kill sends KILL to each process in turn, and waits until it is dead.
func (b *box) kill(processes ...lease.Process) {
	b.t.Helper()
	for _, p := range processes {
		_ = holder.Signal(p, syscall.SIGKILL)
		b.awaitDeath(p)
	}
}

func (b *box) awaitDeath(p lease.Process) {
	b.t.Helper()
	b.await(fmt.Sprintf("pid %d is dead", p.PID), func() bool { return holder.Judge(p).Verdict == lease.Dead })
}

func decode[Report any](p *process) (report Report) {
	p.box.t.Helper()
	must(p.box.t, json.Unmarshal([]byte(p.stdout()), &report))
	return report
}

func (b *box) status() protocol.Status {
	b.t.Helper()
	return decode[protocol.Status](b.dibs(0, "status", "--json"))
}

func (b *box) card(i int) protocol.Card {
	b.t.Helper()
	return b.status().Cards[i]
}

func (b *box) history() []protocol.Ended {
	b.t.Helper()
	return decode[protocol.History](b.dibs(0, "history", "--json")).Holds
}

func (b *box) coordinator() lease.Process {
	b.t.Helper()
	p, err := holder.Identify(*b.status().Boxes[0].PID)
	must(b.t, err)
	return p
}

func (b *box) awaitState(i int, state lease.CardState) {
	b.t.Helper()
	b.await(fmt.Sprintf("card %d is %s", i, state), func() bool { return b.card(i).State == state })
}

// queue lists the lanes that wait, in order.
func (b *box) queue() string {
	b.t.Helper()
	var lanes []string
	for _, q := range b.status().Queue {
		lanes = append(lanes, q.Lane)
	}
	return strings.Join(lanes, " ")
}

func (b *box) reserve(args ...string) string {
	b.t.Helper()
	return strings.TrimSpace(b.dibs(0, append([]string{"reserve"}, args...)...).stdout())
}

// run starts a job in the lane of its name. flags are for dibs, up to a "--", and then for the job.
func (b *box) run(name string, flags ...string) *process {
	b.t.Helper()
	var jobFlags []string
	if i := slices.Index(flags, "--"); i >= 0 {
		flags, jobFlags = flags[:i], flags[i+1:]
	}
	return b.start(slices.Concat([]string{"run", "--lane", name}, flags, []string{"--", cmp.Or(b.program, "job"), b.jobs, name}, jobFlags)...)
}

// enqueue starts a job, and waits until it is told to wait.
func (b *box) enqueue(name string, flags ...string) *process {
	b.t.Helper()
	return b.run(name, flags...).says("waiting, number")
}

// hold starts a job, and waits until it runs.
func (b *box) hold(name string, flags ...string) (*process, jobFacts) {
	b.t.Helper()
	return b.run(name, flags...), b.started(name)
}

// outsider starts a job by hand.
func (b *box) outsider(name string, flags ...string) jobFacts {
	b.t.Helper()
	b.spawn(b.command(append([]string{"job", b.jobs, name}, flags...)...))
	return b.started(name)
}

func (b *box) started(name string) (facts jobFacts) {
	b.t.Helper()
	// On Windows a file cannot be opened while it is being renamed.
	b.await(name+" has started", func() bool { return json.Unmarshal([]byte(b.read("jobs/"+name+".started")), &facts) == nil })
	return facts
}

func (b *box) startsAlone(name string) {
	b.t.Helper()
	if beside := b.started(name).Beside; len(beside) > 0 {
		b.t.Fatalf("%s started beside %v", name, beside)
	}
}

func (b *box) notStarted(name string) {
	b.t.Helper()
	if exists(filepath.Join(b.jobs, name+".started")) {
		b.t.Fatalf("%s has started", name)
	}
}

// stillWaits asks for the status, which makes every grant that is due, and checks that the job was not among them.
func (b *box) stillWaits(name string) {
	b.t.Helper()
	b.await(name+" is in the queue", func() bool {
		b.notStarted(name)
		return slices.Contains(strings.Fields(b.queue()), name)
	})
}

func (b *box) end(names ...string) {
	for _, name := range names {
		appendLine(filepath.Join(b.jobs, name+".end"), "")
	}
}

func (b *box) order() string { return strings.Join(strings.Fields(b.read("jobs/order")), " ") }
