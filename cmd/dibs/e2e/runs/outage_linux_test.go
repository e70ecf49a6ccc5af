package runs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// To etcd, a coordinator that is frozen is like one whose disk has stalled: every lease runs out.
func TestFrozenCoordinatorVouchesAgain(t *testing.T) {
	b := harness.NewBox(t, harness.ShortTTL)
	b.Hold("first")
	b.Enqueue("next")
	coordinator := b.Coordinator()
	b.Signal(coordinator, syscall.SIGSTOP)
	b.Throughout(harness.ThreeLifetimes, func() { b.NotStarted("next") })
	b.Signal(coordinator, syscall.SIGCONT)
	b.AwaitState(0, lease.CardHeld)
	b.StillWaits("next")
	b.End("first")
	b.StartsAlone("next")
}

func TestLiveWorkIsFoundAfterTheDataFolderIsLost(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"after a crash", "under a running coordinator"} {
		t.Run(when, func(t *testing.T) {
			b := harness.NewBox(t, harness.NoAutostart, "DIBS_CARDS=2")
			b.Dibs(0, "serve", "--detach")
			b.Reserve("--for", "1h", "--gpu", "1", "--lane", "reserved")
			b.Hold("first", "--note", "five hours")
			b.Enqueue("a")
			b.Enqueue("b")
			coordinator := b.Coordinator()
			if when == "after a crash" {
				b.Kill(coordinator)
			}
			harness.Must(t, os.RemoveAll(b.Path("home/data")))
			b.AwaitDeath(coordinator)

			b.Dibs(0, "serve", "--detach")
			harness.Equal(t, "the queue", b.Queue(), "a b")
			harness.Equal(t, "the note", b.Card(0).Holders[0].Note, "five hours")
			harness.Equal(t, "the reservation", b.Card(1).Holders[0].Lane, "reserved")
			b.End("first")
			b.StartsAlone("a")
		})
	}
}

func TestLiveWorkOutlastsTheRunFolder(t *testing.T) {
	b := harness.NewBox(t)
	wrapper, job := b.Hold("first")
	coordinator := b.Coordinator()
	harness.Must(t, os.RemoveAll(b.Path("home/run")))
	b.AwaitDeath(coordinator)
	b.Enqueue("next")
	b.Kill(wrapper.Identity, job.Parent)
	b.RefusesRelease(job.Hold)
	b.End("first")
	b.StartsAlone("next")
}

func TestForcedHolderThatProvesAliveIsAConflict(t *testing.T) {
	b := harness.NewBox(t)
	b.Dibs(0, "stop")
	// A hold from a pid namespace that cannot be seen into, whose lifeline cannot be read yet.
	const id = "0123456789ab"
	b.Write("home/run/journal/"+id, fmt.Sprintf(`{"format":1,"hold":{"id":%q,"kind":"run","lane":"boxed","user":{"id":"%d","name":"ana"},
		"holder":{"namespace":"pid:[1]","pid":7},"cards":[{"key":"unprobed-0","index":"0","vendor":"unprobed"}]}}`, id, os.Getuid()))
	b.Write("home/run/lifelines/"+id, "")
	b.Dibs(harness.ExitCannotDecide, "check").Says("undecidable", "dibs release "+id+" --force")
	b.Dibs(harness.ExitNotNow, "release", id).Says("may still live")
	b.Dibs(harness.ExitNotNow, "run", "--wait", "300ms", "--", "true")
	b.Dibs(0, "release", id, "--force", "--reason", "surely over")
	b.Dibs(0, "check")

	lifeline, err := os.Open(b.Path("home/run/lifelines/" + id))
	harness.Must(t, err)
	defer lifeline.Close()
	harness.Must(t, syscall.Flock(int(lifeline.Fd()), syscall.LOCK_EX))
	b.AwaitState(0, lease.CardHeld)
	harness.Equal(t, "conflict", b.Card(0).Holders[0].Conflict, true)
	b.Dibs(0, "release", id, "--force", "--reason", "alive, but harmless")
	b.Dibs(0, "stop")
	b.Dibs(0, "check")
}

func TestDamagedDataFolderIsExplainedAndKept(t *testing.T) {
	t.Parallel()
	garbage := strings.Repeat("garbage!", 1<<14)
	for name, damage := range map[string]func(b *harness.Box){
		"database overwritten": func(b *harness.Box) { b.Write("home/data/etcd/member/snap/db", garbage) },
		"database cut short":   func(b *harness.Box) { harness.Must(b.T, os.Truncate(b.Path("home/data/etcd/member/snap/db"), 9000)) },
		"log removed":          func(b *harness.Box) { harness.Must(b.T, os.RemoveAll(b.Path("home/data/etcd/member/wal"))) },
		"identity overwritten": func(b *harness.Box) { b.Write("home/data/box.json", "{") },
		"log overwritten": func(b *harness.Box) {
			logs, _ := filepath.Glob(b.Path("home/data/etcd/member/wal/*.wal"))
			harness.Must(b.T, os.WriteFile(logs[0], []byte(garbage), 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := harness.NewBox(t)
			b.Hold("first")
			b.Dibs(0, "stop")
			damage(b)
			database := len(b.Read("home/data/etcd/member/snap/db"))

			refusal := b.Run("next").Exits(harness.ExitCannotDecide).Says("cannot use the store in "+b.Path("home/data"), "mv ").Stderr()
			b.NotStarted("next")
			harness.Equal(t, "the size of the database", len(b.Read("home/data/etcd/member/snap/db")), database)
			harness.Contains(t, b.Dibs(harness.ExitCannotDecide, "doctor").Stdout(), "problem", "cannot use the store")

			// The remedy works as it is printed, and the running job keeps its card.
			b.Spawn(b.Command("sh", "-c", refusal[strings.LastIndex(refusal, "mv "):])).Exits(0)
			b.Enqueue("next").Says("held by lane first")
		})
	}
}

func TestCoordinatorHasNoNetworkSocket(t *testing.T) {
	b := harness.NewBox(t)
	pid := b.Coordinator().PID
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	harness.Must(t, err)
	unix, err := os.ReadFile("/proc/net/unix")
	harness.Must(t, err)
	sockets := 0
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		inode, isSocket := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:[")
		if again, _ := os.Readlink(descriptor); isSocket && again == target {
			sockets++
			harness.Contains(t, string(unix), " "+inode)
		}
	}
	harness.Equal(t, "that it has a socket at all", sockets > 0, true)
}

func TestForegroundServeStopsOnTerm(t *testing.T) {
	b := harness.NewBox(t, harness.NoAutostart)
	serve := b.Start("serve", "--cards", "3").Says("msg=serving")
	harness.Equal(t, "the number of cards", len(b.Status().Cards), 3)
	b.Dibs(harness.ExitFailed, "serve").Says("already running", "dibs stop")
	b.Signal(serve.Identity, syscall.SIGTERM)
	serve.Exits(0)
}

func TestHomeWithALongOddPathWorks(t *testing.T) {
	b := harness.NewBox(t)
	b = b.With("DIBS_HOME=" + strings.Repeat("a name with spaces, 'quotes' and é/", 6))
	harness.Contains(t, b.Dibs(0, "run", "--", "sh", "-c", "cd /; dibs status").Stdout(), "held")
}
