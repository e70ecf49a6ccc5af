package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

// To etcd, a coordinator that is frozen is like one whose disk has stalled: every lease runs out.
func TestFrozenCoordinatorVouchesAgain(t *testing.T) {
	b := newBox(t, shortTTL)
	b.hold("first")
	b.enqueue("next")
	coordinator := b.coordinator()
	b.signal(coordinator, syscall.SIGSTOP)
	b.throughout(threeLifetimes, func() { b.notStarted("next") })
	b.signal(coordinator, syscall.SIGCONT)
	b.awaitState(0, lease.CardHeld)
	b.stillWaits("next")
	b.end("first")
	b.startsAlone("next")
}

func TestLiveWorkIsFoundAfterTheDataFolderIsLost(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"after a crash", "under a running coordinator"} {
		t.Run(when, func(t *testing.T) {
			b := newBox(t, noAutostart, "DIBS_CARDS=2")
			b.dibs(0, "serve", "--detach")
			b.reserve("--for", "1h", "--gpu", "1", "--lane", "reserved")
			b.hold("first", "--note", "five hours")
			b.enqueue("a")
			b.enqueue("b")
			coordinator := b.coordinator()
			if when == "after a crash" {
				b.kill(coordinator)
			}
			must(t, os.RemoveAll(b.path("home/data")))
			b.awaitDeath(coordinator)

			b.dibs(0, "serve", "--detach")
			equal(t, "the queue", b.queue(), "a b")
			equal(t, "the note", b.card(0).Holders[0].Note, "five hours")
			equal(t, "the reservation", b.card(1).Holders[0].Lane, "reserved")
			b.end("first")
			b.startsAlone("a")
		})
	}
}

func TestLiveWorkOutlastsTheRunFolder(t *testing.T) {
	b := newBox(t)
	wrapper, job := b.hold("first")
	coordinator := b.coordinator()
	must(t, os.RemoveAll(b.path("home/run")))
	b.awaitDeath(coordinator)
	b.enqueue("next")
	b.kill(wrapper.identity, job.Parent)
	b.refusesRelease(job.Hold)
	b.end("first")
	b.startsAlone("next")
}

func TestForcedHolderThatProvesAliveIsAConflict(t *testing.T) {
	b := newBox(t)
	b.dibs(0, "stop")
	// A hold from a pid namespace that cannot be seen into, whose lifeline cannot be read yet.
	const id = "0123456789ab"
	b.write("home/run/journal/"+id, fmt.Sprintf(`{"format":1,"hold":{"id":%q,"kind":"run","lane":"boxed","user":{"id":"%d","name":"ana"},
		"holder":{"namespace":"pid:[1]","pid":7},"cards":[{"key":"unprobed-0","index":"0","vendor":"unprobed"}]}}`, id, os.Getuid()))
	b.write("home/run/lifelines/"+id, "")
	b.dibs(exitCannotDecide, "check").says("undecidable", "dibs release "+id+" --force")
	b.dibs(exitNotNow, "release", id).says("may still live")
	b.dibs(exitNotNow, "run", "--wait", "300ms", "--", "true")
	b.dibs(0, "release", id, "--force", "--reason", "surely over")
	b.dibs(0, "check")

	lifeline, err := os.Open(b.path("home/run/lifelines/" + id))
	must(t, err)
	defer lifeline.Close()
	must(t, syscall.Flock(int(lifeline.Fd()), syscall.LOCK_EX))
	b.awaitState(0, lease.CardHeld)
	equal(t, "conflict", b.card(0).Holders[0].Conflict, true)
	b.dibs(0, "release", id, "--force", "--reason", "alive, but harmless")
	b.dibs(0, "stop")
	b.dibs(0, "check")
}

func TestDamagedDataFolderIsExplainedAndKept(t *testing.T) {
	t.Parallel()
	garbage := strings.Repeat("garbage!", 1<<14)
	for name, damage := range map[string]func(b *box){
		"database overwritten": func(b *box) { b.write("home/data/etcd/member/snap/db", garbage) },
		"database cut short":   func(b *box) { must(b.t, os.Truncate(b.path("home/data/etcd/member/snap/db"), 9000)) },
		"log removed":          func(b *box) { must(b.t, os.RemoveAll(b.path("home/data/etcd/member/wal"))) },
		"identity overwritten": func(b *box) { b.write("home/data/box.json", "{") },
		"log overwritten": func(b *box) {
			logs, _ := filepath.Glob(b.path("home/data/etcd/member/wal/*.wal"))
			must(b.t, os.WriteFile(logs[0], []byte(garbage), 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			b.hold("first")
			b.dibs(0, "stop")
			damage(b)
			database := len(b.read("home/data/etcd/member/snap/db"))

			refusal := b.run("next").exits(exitCannotDecide).says("cannot use the store in "+b.path("home/data"), "mv ").stderr()
			b.notStarted("next")
			equal(t, "the size of the database", len(b.read("home/data/etcd/member/snap/db")), database)
			contains(t, b.dibs(exitCannotDecide, "doctor").stdout(), "problem", "cannot use the store")

			// The remedy works as it is printed, and the running job keeps its card.
			b.spawn(b.command("sh", "-c", refusal[strings.LastIndex(refusal, "mv "):])).exits(0)
			b.enqueue("next").says("held by lane first")
		})
	}
}

func TestCoordinatorHasNoNetworkSocket(t *testing.T) {
	b := newBox(t)
	pid := b.coordinator().PID
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	must(t, err)
	unix, err := os.ReadFile("/proc/net/unix")
	must(t, err)
	sockets := 0
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		inode, isSocket := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:[")
		if again, _ := os.Readlink(descriptor); isSocket && again == target {
			sockets++
			contains(t, string(unix), " "+inode)
		}
	}
	equal(t, "that it has a socket at all", sockets > 0, true)
}

func TestForegroundServeStopsOnTerm(t *testing.T) {
	b := newBox(t, noAutostart)
	serve := b.start("serve", "--cards", "3").says("msg=serving")
	equal(t, "the number of cards", len(b.status().Cards), 3)
	b.dibs(exitFailed, "serve").says("already running", "dibs stop")
	b.signal(serve.identity, syscall.SIGTERM)
	serve.exits(0)
}

func TestHomeWithALongOddPathWorks(t *testing.T) {
	b := newBox(t)
	b = b.with("DIBS_HOME=" + strings.Repeat("a name with spaces, 'quotes' and é/", 6))
	contains(t, b.dibs(0, "run", "--", "sh", "-c", "cd /; dibs status").stdout(), "held")
}
