//go:build linux || (windows && wine)

package harness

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
	// Patience bounds every wait. It decides nothing unless a test is failing.
	Patience = 60 * time.Second
	// ShortTTL is for tests that outlast leases. The default here is an hour, so that nothing passes thanks to an expiry.
	ShortTTL = "DIBS_LEASE_TTL=2s"
	// ThreeLifetimes is that many times ShortTTL.
	ThreeLifetimes = 6 * time.Second
)

// Box is a DIBS_HOME with real dibs processes in it.
type Box struct {
	T          testing.TB
	Dir        string
	Home, Jobs string
	Env        []string
	// Prefix goes before each command, to run it as another user or in a namespace.
	Prefix []string
	user   *credential
	// Program is another name for job.
	Program string
}

// NewBox makes a box with one declared card. env overrides its variables.
func NewBox(t testing.TB, env ...string) *Box {
	t.Helper()
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	heedSignals()
	dir, err := os.MkdirTemp("", "dibs-test-")
	Must(t, err)
	b := &Box{T: t, Dir: dir, Home: filepath.Join(dir, "home"), Jobs: filepath.Join(dir, "jobs")}
	for _, open := range []string{b.Home, b.Jobs, dir} {
		Must(t, errors.Join(os.MkdirAll(open, 0o777), os.Chmod(open, 0o777)))
	}
	b.Env = append([]string{"PATH=" + os.Getenv("PATH"), "DIBS_HOME=" + b.Home, "DIBS_BOX=atlas", "DIBS_CARDS=1", "DIBS_LEASE_TTL=1h", "TEST_BOX=" + dir}, env...)
	for _, name := range []string{"GOCOVERDIR", "GORACE", "SystemRoot"} {
		if value := os.Getenv(name); value != "" {
			b.Env = append(b.Env, name+"="+value)
		}
	}
	t.Cleanup(func() {
		log := b.Read("home/logs/coordinator.log")
		if t.Failed() || strings.Contains(log, "DATA RACE") {
			t.Errorf("the coordinator's log:\n%s", log)
		}
		Must(t, errors.Join(EndProcesses(dir), os.RemoveAll(dir)))
	})
	return b
}

// EndProcesses kills what a test started, and waits until it is gone.
func EndProcesses(dir string) error {
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		left := ProcessesOf(dir)
		if len(left) == 0 {
			return nil
		}
		for _, p := range left {
			_ = holder.Signal(p, syscall.SIGKILL)
		}
	}
	return fmt.Errorf("processes of %s outlived the test", dir)
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal ends the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// Contains ends the test unless text has each of parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// With returns the same box as seen with more variables.
func (b *Box) With(env ...string) *Box {
	other := *b
	other.Env = slices.Concat(b.Env, env)
	return &other
}

// Path is that of a file in the test's folder.
func (b *Box) Path(name string) string { return filepath.Join(b.Dir, name) }

// Read returns a file of the test's folder, or nothing if it is missing.
func (b *Box) Read(name string) string {
	data, _ := os.ReadFile(b.Path(name))
	return string(data)
}

// Write replaces a file in one step.
func (b *Box) Write(name, content string) {
	b.T.Helper()
	Must(b.T, os.MkdirAll(filepath.Dir(b.Path(name)), 0o777))
	// Under the fork lock, no child can inherit the open file, which would keep a script from being run.
	syscall.ForkLock.RLock()
	err := os.WriteFile(b.Path(name)+".draft", []byte(content), 0o755)
	syscall.ForkLock.RUnlock()
	Must(b.T, err)
	// On Windows a file cannot be replaced while it is being read.
	b.Await(name+" is replaced", func() bool { return os.Rename(b.Path(name)+".draft", b.Path(name)) == nil })
}

// Await ends the test unless condition comes true within Patience.
func (b *Box) Await(what string, condition func() bool) {
	b.T.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.T.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Throughout checks an invariant again and again, for a span that the scenario calls for.
func (b *Box) Throughout(span time.Duration, check func()) {
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		check()
	}
	check()
}

// Command prepares a program to run in the box's folder, with its variables and as its user.
func (b *Box) Command(argv ...string) *exec.Cmd {
	argv = slices.Concat(b.Prefix, argv)
	command := exec.Command(argv[0], argv[1:]...)
	command.Env, command.Dir = b.Env, b.Dir
	command.SysProcAttr = apart(b.user)
	return command
}

// Process is a command in the background.
type Process struct {
	Box      *Box
	Identity lease.Process
	out, err string
	Done     chan struct{}
	Code     int
}

// Spawn starts a command, and keeps its output in files unless it has somewhere else to go.
func (b *Box) Spawn(command *exec.Cmd) *Process {
	b.T.Helper()
	stdout, err1 := os.CreateTemp(b.Dir, "stdout")
	stderr, err2 := os.CreateTemp(b.Dir, "stderr")
	Must(b.T, errors.Join(err1, err2))
	defer stdout.Close()
	defer stderr.Close()
	if command.Stdout == nil {
		command.Stdout, command.Stderr = stdout, stderr
	}
	Must(b.T, command.Start())
	p := &Process{Box: b, out: filepath.Base(stdout.Name()), err: filepath.Base(stderr.Name()), Done: make(chan struct{})}
	p.Identity, _ = holder.Identify(lease.PID(command.Process.Pid))
	go func() {
		_ = command.Wait()
		p.Code = command.ProcessState.ExitCode()
		close(p.Done)
	}()
	return p
}

// Start runs dibs in the background.
func (b *Box) Start(args ...string) *Process {
	b.T.Helper()
	return b.Spawn(b.Command(append([]string{"dibs"}, args...)...))
}

// Dibs runs a command to its end, and checks its exit code.
func (b *Box) Dibs(code int, args ...string) *Process {
	b.T.Helper()
	return b.Start(args...).Exits(code)
}

// Stdout is what the command has printed so far.
func (p *Process) Stdout() string { return p.Box.Read(p.out) }

// Prose is Stdout on one line, for a test that must not depend on where a page is wrapped.
func (p *Process) Prose() string { return strings.Join(strings.Fields(p.Stdout()), " ") }

// Stderr is what the command has said so far.
func (p *Process) Stderr() string { return p.Box.Read(p.err) }

// Exits waits for the command, and checks its exit code.
func (p *Process) Exits(code int) *Process {
	p.Box.T.Helper()
	select {
	case <-p.Done:
	case <-time.After(Patience):
		p.Box.T.Fatalf("the command did not exit; it said:\n%s", p.Stderr())
	}
	if p.Code != code {
		p.Box.T.Fatalf("the exit code is %d, want %d; the command said:\n%s%s", p.Code, code, p.Stdout(), p.Stderr())
	}
	return p
}

// Says waits until stderr has each of parts.
func (p *Process) Says(parts ...string) *Process {
	p.Box.T.Helper()
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		ended := holder.Judge(p.Identity).Verdict != lease.Alive
		if ended || !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(p.Stderr(), part) }) {
			break
		}
	}
	Contains(p.Box.T, p.Stderr(), parts...)
	return p
}

// Kill sends KILL to each process in turn, and waits until it is dead.
func (b *Box) Kill(processes ...lease.Process) {
	b.T.Helper()
	for _, p := range processes {
		_ = holder.Signal(p, syscall.SIGKILL)
		b.AwaitDeath(p)
	}
}

// AwaitDeath waits until a process is proven dead.
func (b *Box) AwaitDeath(p lease.Process) {
	b.T.Helper()
	b.Await(fmt.Sprintf("pid %d is dead", p.PID), func() bool { return holder.Judge(p).Verdict == lease.Dead })
}

// Decode reads a command's stdout as JSON.
func Decode[Report any](p *Process) (report Report) {
	p.Box.T.Helper()
	Must(p.Box.T, json.Unmarshal([]byte(p.Stdout()), &report))
	return report
}

// Status is the answer of dibs status.
func (b *Box) Status() protocol.Status {
	b.T.Helper()
	return Decode[protocol.Status](b.Dibs(0, "status", "--json"))
}

// Card returns the status of the card at an index.
func (b *Box) Card(i int) protocol.Card {
	b.T.Helper()
	return b.Status().Cards[i]
}

// History lists the holds that have ended.
func (b *Box) History() []protocol.Ended {
	b.T.Helper()
	return Decode[protocol.History](b.Dibs(0, "history", "--json")).Holds
}

// Coordinator returns the process of the box's coordinator.
func (b *Box) Coordinator() lease.Process {
	b.T.Helper()
	p, err := holder.Identify(*b.Status().Boxes[0].PID)
	Must(b.T, err)
	return p
}

// AwaitState waits until the card at an index is in a state.
func (b *Box) AwaitState(i int, state lease.CardState) {
	b.T.Helper()
	b.Await(fmt.Sprintf("card %d is %s", i, state), func() bool { return b.Card(i).State == state })
}

// Queue lists the lanes that wait, in order.
func (b *Box) Queue() string {
	b.T.Helper()
	var lanes []string
	for _, q := range b.Status().Queue {
		lanes = append(lanes, q.Lane)
	}
	return strings.Join(lanes, " ")
}

// Reserve makes a reservation, and returns its id.
func (b *Box) Reserve(args ...string) string {
	b.T.Helper()
	return strings.TrimSpace(b.Dibs(0, append([]string{"reserve"}, args...)...).Stdout())
}

// Run starts a job in the lane of its name. flags are for dibs, up to a "--", and then for the job.
func (b *Box) Run(name string, flags ...string) *Process {
	b.T.Helper()
	var jobFlags []string
	if i := slices.Index(flags, "--"); i >= 0 {
		flags, jobFlags = flags[:i], flags[i+1:]
	}
	return b.Start(slices.Concat([]string{"run", "--lane", name}, flags, []string{"--", cmp.Or(b.Program, "job"), b.Jobs, name}, jobFlags)...)
}

// Enqueue starts a job, and waits until it is told to wait.
func (b *Box) Enqueue(name string, flags ...string) *Process {
	b.T.Helper()
	return b.Run(name, flags...).Says("waiting, number")
}

// Hold starts a job, and waits until it runs.
func (b *Box) Hold(name string, flags ...string) (*Process, JobFacts) {
	b.T.Helper()
	return b.Run(name, flags...), b.Started(name)
}

// Outsider starts a job by hand.
func (b *Box) Outsider(name string, flags ...string) JobFacts {
	b.T.Helper()
	b.Spawn(b.Command(append([]string{"job", b.Jobs, name}, flags...)...))
	return b.Started(name)
}

// Started waits until a job has announced itself.
func (b *Box) Started(name string) (facts JobFacts) {
	b.T.Helper()
	// On Windows a file cannot be opened while it is being renamed.
	b.Await(name+" has started", func() bool { return json.Unmarshal([]byte(b.Read("jobs/"+name+".started")), &facts) == nil })
	return facts
}

// StartsAlone waits for a job, and checks that no other was alive when it started.
func (b *Box) StartsAlone(name string) {
	b.T.Helper()
	if beside := b.Started(name).Beside; len(beside) > 0 {
		b.T.Fatalf("%s started beside %v", name, beside)
	}
}

// NotStarted checks that a job has not announced itself.
func (b *Box) NotStarted(name string) {
	b.T.Helper()
	if Exists(filepath.Join(b.Jobs, name+".started")) {
		b.T.Fatalf("%s has started", name)
	}
}

// StillWaits asks for the status, which makes every grant that is due, and checks that the job was not among them.
func (b *Box) StillWaits(name string) {
	b.T.Helper()
	b.Await(name+" is in the queue", func() bool {
		b.NotStarted(name)
		return slices.Contains(strings.Fields(b.Queue()), name)
	})
}

// End tells jobs to exit.
func (b *Box) End(names ...string) {
	for _, name := range names {
		AppendLine(filepath.Join(b.Jobs, name+".end"), "")
	}
}

// Order lists the jobs as they started.
func (b *Box) Order() string { return strings.Join(strings.Fields(b.Read("jobs/order")), " ") }

// RefusesRelease has the coordinator judge a run afresh, and checks that it is found alive.
func (b *Box) RefusesRelease(id lease.HoldID) {
	b.T.Helper()
	b.Dibs(ExitNotNow, "release", string(id)).Says("whose processes live", "wait: ")
}

// NoAutostart keeps a command from starting a coordinator.
const NoAutostart = "DIBS_AUTOSTART=false"

// The exit codes that the manual promises.
const (
	ExitFailed       = 1
	ExitUsage        = 2
	ExitCannotDecide = 69
	ExitNotNow       = 75
	ExitProtocol     = 76
	ExitNotAllowed   = 77
)
