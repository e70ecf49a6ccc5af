package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// patience bounds every wait. It decides nothing unless a test is failing.
const patience = time.Minute

// untilEnd is a script that runs until the file end appears in its folder, or the folder goes.
const untilEnd = `: >running; while [ -e running ] && [ ! -e end ]; do sleep 0.01; done`

// keptJob is a real keeper, to which the test plays the coordinator. The package's init makes this binary one.
type keptJob struct {
	t       *testing.T
	dir     string
	id      lease.HoldID
	link    *os.File
	process *os.Process
	exited  chan struct{}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func spawnJobKeeper(t *testing.T) *keptJob {
	t.Helper()
	t.Parallel()
	j := &keptJob{t: t, dir: t.TempDir(), id: protocol.NewHoldID(), exited: make(chan struct{})}
	record, lock, err := holder.CreateLifeline(j.dir, j.id)
	must(t, err)
	defer record.Close()
	defer lock.Close()
	result, err := os.Create(j.path("result"))
	must(t, err)
	defer result.Close()
	log, err := os.Create(j.path("log"))
	must(t, err)
	defer log.Close()
	pair, err := holder.SocketPair()
	must(t, err)
	j.link = os.NewFile(uintptr(pair[0]), "ours")
	theirs := os.NewFile(uintptr(pair[1]), "theirs")
	defer theirs.Close()

	self, err := os.Executable()
	must(t, err)
	command := exec.Command(self, holder.JobArgument, string(j.id))
	command.Env = append(os.Environ(), "KEEPERS_OWN=1")
	command.Stdout, command.Stderr = log, log
	command.ExtraFiles = []*os.File{theirs, record, lock, result}
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(t, command.Start())
	j.process = command.Process
	go func() {
		_ = command.Wait() // the tests go by what it leaves on disk, as a coordinator does
		close(j.exited)
	}()
	t.Cleanup(func() {
		j.link.Close()
		j.end()
		j.awaitExit()
	})
	return j
}

func (j *keptJob) path(name string) string { return filepath.Join(j.dir, name) }

func (j *keptJob) read(name string) []byte {
	j.t.Helper()
	data, err := os.ReadFile(j.path(name))
	must(j.t, err)
	return data
}

// order is for a script in the test's folder.
func (j *keptJob) order(script string) holder.Order {
	return holder.Order{
		Hold: j.id, Command: []string{"sh", "-c", script}, Dir: j.dir, Umask: 0o22,
		Environment: [][]byte{[]byte("PATH=" + os.Getenv("PATH"))}, Grace: 50 * time.Millisecond, LogLimit: 1 << 20,
	}
}

// start returns once the keeper has tried to start the command.
func (j *keptJob) start(order holder.Order) {
	j.t.Helper()
	must(j.t, json.NewEncoder(j.link).Encode(order))
	_, err := io.Copy(io.Discard, j.link)
	must(j.t, err)
}

func (j *keptJob) awaitRunning() {
	j.t.Helper()
	await(j.t, "the script runs", func() bool {
		_, err := os.Stat(j.path("running"))
		return !errors.Is(err, os.ErrNotExist)
	})
}

func (j *keptJob) end() { must(j.t, os.WriteFile(j.path("end"), nil, 0o600)) }

func (j *keptJob) result() holder.Result { return holder.ParseResult(j.read("result")) }

func (j *keptJob) awaitExit() holder.Result {
	j.t.Helper()
	select {
	case <-j.exited:
	case <-time.After(patience):
		j.t.Fatalf("the keeper did not exit; the log has:\n%s", j.read("log"))
	}
	return j.result()
}

// exits waits for the keeper, which must have recorded that the job is over, with this code.
func (j *keptJob) exits(code int) holder.Result {
	j.t.Helper()
	result := j.awaitExit()
	if result.ExitCode == nil || *result.ExitCode != code || result.Ended.IsZero() {
		j.t.Fatalf("the result is %s, want an end with code %d", strings.TrimSpace(string(j.read("result"))), code)
	}
	equal(j.t, "that the lifeline is spent", holder.Spent(j.dir, j.id), true)
	return result
}

func (j *keptJob) locked() bool {
	j.t.Helper()
	file, err := os.Open(holder.LifelinePath(j.dir, j.id))
	must(j.t, err)
	defer file.Close()
	locked, err := holder.Locked(file)
	must(j.t, err)
	return locked
}

func TestStartIsOnDiskBeforeTheCommandRuns(t *testing.T) {
	j := spawnJobKeeper(t)
	j.start(j.order("cp result seen; exit 3"))
	j.exits(3)
	seen := holder.ParseResult(j.read("seen"))
	equal(t, "that the command saw its start recorded", seen.Started, true)
	equal(t, "the exit code that it saw", seen.ExitCode, nil)
}

func TestKeeperWithNoOrderRecordsThatNothingStarted(t *testing.T) {
	j := spawnJobKeeper(t)
	must(t, j.link.Close())
	equal(t, "that the job started", j.awaitExit().Started, false)
	equal(t, "that the lifeline is spent", holder.Spent(j.dir, j.id), true)
}

func TestCommandHasTheOrdersEnvironmentAndNotTheKeepers(t *testing.T) {
	j := spawnJobKeeper(t)
	order := j.order(`echo "$KEEPERS_OWN,$ODD,$GIVEN,${REMOVED-unset},$(umask)"`)
	order.Umask = 0o27
	order.Environment = append(order.Environment, []byte("ODD=\xff"), []byte("GIVEN=0"), []byte("REMOVED=1"))
	order.Variables = []lease.Variable{{Name: "GIVEN", Value: "1"}, {Name: "REMOVED"}}
	j.start(order)
	j.exits(0)
	equal(t, "the log", string(j.read("log")), ",\xff,1,unset,0027\n")
}

func TestResultSaysWhyTheCommandCouldNotStart(t *testing.T) {
	j := spawnJobKeeper(t)
	order := j.order("true")
	order.Dir = j.path("gone")
	j.start(order)
	equal(t, "the failure", j.exits(1).Failure, "cannot enter the folder "+order.Dir+": no such file or directory")
}

func TestJobIsNotOverWhileAChildOutlivesItsCommand(t *testing.T) {
	j := spawnJobKeeper(t)
	j.start(j.order("(" + untilEnd + ") & exit 3"))
	await(t, "the command's exit code is on disk", func() bool { return j.result().ExitCode != nil })
	equal(t, "that the job has ended", !j.result().Ended.IsZero(), false)
	equal(t, "that the lifeline is spent", holder.Spent(j.dir, j.id), false)
	j.end()
	j.exits(3)
}

func TestCommandOutlivesAKilledKeeperAndKeepsTheLifeline(t *testing.T) {
	j := spawnJobKeeper(t)
	j.start(j.order(untilEnd))
	j.awaitRunning()
	must(t, j.process.Kill())
	result := j.awaitExit()
	equal(t, "that the job started", result.Started, true)
	equal(t, "the exit code", result.ExitCode, nil)
	equal(t, "that the lifeline is locked", j.locked(), true)
	j.end()
	await(t, "the lifeline is unlocked", func() bool { return !j.locked() })
}

func TestTermIsFollowedByKillAfterTheGrace(t *testing.T) {
	j := spawnJobKeeper(t)
	j.start(j.order(`trap "" TERM; ` + untilEnd))
	j.awaitRunning()
	must(t, j.process.Signal(syscall.SIGTERM))
	result := j.exits(ExitSignal + int(syscall.SIGKILL))
	equal(t, "that the job was told to end", result.Terminated, true)
	equal(t, "that it timed out", result.TimedOut, false)
}

func TestTimeLimitFailsAJobWhoseChildOutlastsIt(t *testing.T) {
	j := spawnJobKeeper(t)
	order := j.order("(" + untilEnd + ") & exit 0")
	order.Timeout = 500 * time.Millisecond
	j.start(order)
	result := j.exits(ExitTimedOut)
	equal(t, "that the job timed out", result.TimedOut, true)
	equal(t, "that it was told to end", result.Terminated, false)
}

func TestKeeperSeesChangesToATreeThatItHadFoundUnchanged(t *testing.T) {
	j := spawnJobKeeper(t)
	script := `mkfifo step0 step1 step2; : >running
		read a <step0; sleep 60 & echo $! >child
		read a <step1; sh -c 'sleep 60 & echo $! >orphan'
		read a <step2; kill $(cat child orphan); wait`
	j.start(j.order(script))
	j.awaitRunning()
	for count, name := range []string{"child", "orphan", ""} {
		await(t, fmt.Sprint("the lifeline has ", count+1, " processes"), func() bool {
			var record holder.Record
			return json.Unmarshal(j.read(string(j.id)), &record) == nil && len(record.Descendants) == count+1
		})
		must(t, os.WriteFile(j.path(fmt.Sprint("step", count)), []byte("\n"), 0o600))
		await(t, "the next has started", func() bool {
			pid, err := os.ReadFile(j.path(name))
			return name == "" || err == nil && strings.Contains(string(j.read(string(j.id))), `"pid":`+strings.TrimSpace(string(pid))+",")
		})
	}
}
