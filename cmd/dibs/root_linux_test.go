//go:build root

// These tests need root, to act as other users and to make namespaces and mounts.
// Each mount is made in a mount namespace of the test's own.

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Two ids that need no account.
const ana, bob = "54301", "54302"

// newSharedBox makes a box whose programs any user can run.
func newSharedBox(t *testing.T, env ...string) *box {
	t.Helper()
	return newBox(t, env...).shared()
}

// as runs with a strict umask, which must not shut other users out.
func (b *box) as(user string) *box {
	return b.under("setpriv", "--reuid", user, "--regid", user, "--clear-groups", "sh", "-c", `umask 077; exec "$@"`, "sh")
}

// after runs each command in a new mount namespace, once setUp has run there.
func (b *box) after(setUp string) *box {
	return b.under("unshare", "--mount", "sh", "-c", setUp+` && exec "$@"`, "sh")
}

// inside runs every command in one lasting set of new namespaces.
func (b *box) inside(setUp string, flags ...string) *box {
	b.t.Helper()
	anchor := b.spawn(b.command(slices.Concat([]string{"unshare", "--mount"}, flags, []string{"sh", "-c", setUp + " && echo ready >&2 && while :; do sleep 1; done"})...)).says("ready")
	prefix := []string{"nsenter", fmt.Sprintf("--mount=/proc/%d/ns/mnt", anchor.identity.PID)}
	if slices.Contains(flags, "--pid") {
		prefix = append(prefix, fmt.Sprintf("--pid=/proc/%d/ns/pid_for_children", anchor.identity.PID))
	}
	return b.under(prefix...)
}

// find returns a process as it is seen from outside every namespace.
func (b *box) find(argument string) lease.Process {
	b.t.Helper()
	for _, p := range processesOf(b.dir) {
		if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID)); strings.Contains(string(args), argument) {
			return p
		}
	}
	b.t.Fatalf("no process has the argument %q", argument)
	return lease.Process{}
}

func (b *box) keeper() lease.Process { return b.find("/dibs\x00keep\x00") }

func TestSecondUserSharesTheQueueAndCannotTouchAnothersHold(t *testing.T) {
	b := newSharedBox(t, "USER=root", "LOGNAME=root")
	anas, bobs := b.as(ana), b.as(bob)
	id := anas.reserve("--for", "1h")
	equal(t, "the user", bobs.card(0).Holders[0].User, ana)
	bobs.enqueue("bobs").says("lane " + ana)

	bobs.dibs(exitNotAllowed, "release", id).says("belongs to lane " + ana)
	bobs.dibs(exitNotAllowed, "release", id, "--force", "--reason", "mine now")
	bobs.dibs(exitNotAllowed, "extend", id, "--for", "1h")
	bobs.dibs(0, "release", "--lane", ana).says("no reservation")
	bobs.dibs(exitNotNow, "run", "--lane", ana, "--no-wait", "--", "true")
	bobs.dibs(exitNotNow, "check", "--lane", ana)
	bobs.dibs(exitNotAllowed, "run", "--priority", "1", "--", "true")
	bobs.dibs(exitNotAllowed, "reserve", "--pid", fmt.Sprint(os.Getpid()))
	bobs.dibs(exitNotAllowed, "stop")
	b.dibs(exitNotAllowed, "release", id).says("--force --reason")
	b.stillWaits("bobs")

	b.dibs(0, "release", id, "--force", "--reason", "ana is on holiday")
	b.started("bobs")
	equal(t, "who forced it", *b.history()[0].ForcedBy, "root")
}

func TestAnotherUsersCoordinatorFindsTheLiveWork(t *testing.T) {
	b := boxWide(t, "true")
	anas, bobs := b.with("HOME="+b.path("home/ana")).as(ana), b.with("HOME="+b.path("home/bob")).as(bob)
	wrapper, job := anas.hold("anas")
	contains(t, bobs.dibs(0, "doctor").stdout(), "user "+ana, "/tmp/dibs/dibs.sock", "system service")
	b.kill(anas.coordinator(), wrapper.identity, job.Parent)

	bobs.enqueue("bobs").says("held by lane anas (" + ana)
	contains(t, bobs.dibs(0, "doctor").stdout(), "user "+bob, b.path("home/bob/.local/state/dibs"))
	b.end("anas")
	b.startsAlone("bobs")
}

func TestHidepidNeverMakesALiveHolderDead(t *testing.T) {
	b := newSharedBox(t)
	blind := b.after("mount -t proc -o hidepid=2 proc /proc").as(ana)
	contains(t, blind.dibs(0, "doctor").stdout(), "hidepid")
	wrapper, job := b.as(bob).hold("first", "--", "-child", "hidden")
	child := b.started("first-child")
	b.await("the keeper has seen the child", func() bool {
		return strings.Contains(b.read("home/run/lifelines/"+string(job.Hold)), fmt.Sprintf(`"pid":%d,`, child.Process.PID))
	})
	b.enqueue("next")
	b.as(bob).refusesRelease(job.Hold)

	// What is left has no lifeline, and its marks cannot be read. Signal 0 still finds it.
	b.kill(wrapper.identity, job.Parent, job.Process)
	b.awaitState(0, lease.CardUndecidable)
	b.stillWaits("next")
	b.end("first-child")
	b.startsAlone("next")
}

func TestClientInAnotherPidNamespace(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"own proc": {"--pid", "--fork", "--mount-proc"}, "outer proc": {"--pid", "--fork"}} {
		t.Run(name, func(t *testing.T) {
			b := newSharedBox(t)
			sandbox := b.inside("true", flags...)

			// It cannot see the holder's pid, and must not take its card.
			outer, _ := b.hold("outer")
			sandbox.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("alive")
			b.end("outer")
			outer.exits(0)

			_, job := sandbox.hold("first")
			keeper := b.keeper()
			equal(t, "the pid in the status", *b.card(0).Holders[0].PID, keeper.PID)
			b.enqueue("next")
			b.kill(holder.Lineage(keeper.PID)[1], keeper)
			b.refusesRelease(job.Hold)
			b.end("first")
			b.started("next")
		})
	}
}

func TestCoordinatorThatCannotSeeItsClientGoesByTheLifeline(t *testing.T) {
	b := newSharedBox(t)
	b.inside("true", "--pid", "--fork", "--mount-proc").dibs(0, "serve", "--detach")
	b.dibs(exitUsage, "reserve", "--pid", fmt.Sprint(os.Getpid())).says("cannot watch")
	wrapper, job := b.hold("first")
	next := b.enqueue("next", "--", "-child", "hidden")
	b.kill(wrapper.identity, job.Parent)
	b.refusesRelease(job.Hold)
	b.end("first")
	b.startsAlone("next")

	// A process that dropped the lifeline can be neither seen nor ruled out.
	job = b.started("next")
	b.await("the keeper has seen the child", func() bool { return strings.Contains(b.read("home/run/lifelines/"+string(job.Hold)), `"loose":true`) })
	b.kill(next.identity, job.Parent, job.Process)
	b.awaitState(0, lease.CardUndecidable)
}

// A time namespace moves the boot time and the start times in /proc, as a step of the clock moves what is derived from them.
func TestShiftedClockNeverMakesALiveHolderDead(t *testing.T) {
	b := newSharedBox(t)
	shifted := b.under("unshare", "--time", "--boottime", "86400", "--fork")
	b.status()
	wrapper, job := shifted.hold("first")
	b.refusesRelease(job.Hold)

	b.dibs(0, "stop")
	shifted.dibs(0, "serve", "--detach")
	b.refusesRelease(job.Hold)
	b.run("next").says("waiting")
	b.end("first")
	wrapper.exits(0)
	b.started("next")
}

func TestSteppedWallClockNeverMakesALiveHolderDead(t *testing.T) {
	b := newSharedBox(t)
	_, job := b.hold("first")
	b.dibs(0, "stop")
	// btime is all that a step of the clock changes in /proc.
	b.after(`sed 's/^btime .*/btime 1000000000/' /proc/stat >stat && mount --bind stat /proc/stat`).dibs(0, "serve", "--detach")
	b.refusesRelease(job.Hold)
	equal(t, "the reason", b.card(0).Holders[0].Reason, fmt.Sprintf("pid %d is running", job.Parent.PID))
}

func TestRecycledPidIsDead(t *testing.T) {
	b := newSharedBox(t).inside("true", "--pid", "--fork", "--mount-proc")
	b.spawn(b.command("sh", "-ec", `
		sleep 600 & old=$!
		dibs reserve --pid $old
		dibs stop
		kill $old; wait $old || true
		until [ "$new" = $old ]; do
			echo $((old - 1)) >/proc/sys/kernel/ns_last_pid
			sleep 600 & new=$!
		done
		dibs check --lane other`)).exits(0)
	contains(t, b.history()[0].Reason, "now belongs to another process")
}

func TestHoldsOfAnEarlierBootAreDead(t *testing.T) {
	b := newSharedBox(t, "DIBS_CARDS=2")
	// The process is still there, as a new one with the same pid and start ticks could be.
	b.reserve("--pid", fmt.Sprint(b.outsider("server").Process.PID))
	wrapper, job := b.hold("first")
	b.kill(b.coordinator(), wrapper.identity, job.Parent, job.Process)

	b.write("boot_id", "00000000-0000-4000-8000-000000000000\n")
	rebooted := b.after("mount --bind boot_id /proc/sys/kernel/random/boot_id")
	rebooted.dibs(0, "run", "--gpus", "2", "--no-wait", "--", "true")
	for _, ended := range rebooted.history()[:2] {
		contains(t, ended.Reason, "the box has restarted")
	}
}

func TestStoreOpensAfterAChangeOfHostNameAndAddress(t *testing.T) {
	b := newSharedBox(t, "DIBS_BOX=")
	named := func(name string) *box {
		return b.under("unshare", "--uts", "--net", "sh", "-c", "echo "+name+` >/proc/sys/kernel/hostname && exec "$@"`, "sh")
	}
	id := named("atlas.lab.example").reserve("--for", "1h")
	b.dibs(0, "stop")
	card := named("zeus").card(0)
	equal(t, "the card and its hold", card.ID+" "+string(card.Holders[0].Hold), "atlas/0 "+id)
}

func TestFullDiskStartsNothingAndLosesNothing(t *testing.T) {
	b := newSharedBox(t, "DIBS_CARDS=2")
	b = b.inside("mount -t tmpfs -o size=300m none " + b.home)
	shell := func(script string) { b.spawn(b.command("sh", "-c", script, b.home)).exits(0) }
	b.hold("first")
	shell(`cat /dev/zero >"$0/filler"; true`)

	b.run("next").exits(exitFailed).says("no space left on device", "free some space")
	b.dibs(exitFailed, "reserve", "--for", "1h").says("no space left on device", "free some space")
	b.dibs(0, "stop")
	shell(`cat /dev/zero >>"$0/filler"; true`)
	// Whether a new coordinator can start depends on what the old one freed. The run cannot.
	b.awaitDeath(b.run("next").says("no space left on device", "free some space").identity)
	b.notStarted("next")

	shell(`rm "$0/filler"`)
	_, job := b.hold("next")
	equal(t, "the card", job.Cards, "atlas/1")
}

func TestStoreWriteThatFailsIsReportedByTheNextCommand(t *testing.T) {
	b := newSharedBox(t, "DIBS_CARDS=2")
	b = b.inside(fmt.Sprintf("mkdir %[1]s && mount -t tmpfs -o size=300m none %[1]s", b.path("home/data")))
	b.hold("first")
	coordinator := b.coordinator()
	b.spawn(b.command("sh", "-c", `cat /dev/zero >"$0/filler"; true`, b.path("home/data"))).exits(0)
	// The log has its space already. The database has not, and etcd exits when it cannot grow.
	b.await("etcd fails", func() bool {
		run := b.with(noAutostart).command("dibs", "run", "--note", strings.Repeat("x", 4000), "--", "true")
		run.Stdout, run.Stderr = io.Discard, io.Discard
		return run.Run() != nil
	})
	b.awaitDeath(coordinator)
	b.with(noAutostart).dibs(exitCannotDecide, "status").says("the last one failed", syscall.ENOSPC.Error())

	b.spawn(b.command("rm", b.path("home/data/filler"))).exits(0)
	b.dibs(exitNotNow, "check", "--gpu", "0").says("the last one failed", "held by lane first")
}

func TestUserCannotBorrowTheCoordinatorsRightsThroughALock(t *testing.T) {
	t.Parallel()
	for _, coordinator := range []string{"0", ana} {
		t.Run("coordinator of user "+coordinator, func(t *testing.T) {
			b := newSharedBox(t)
			host, bobs := b.as(coordinator), b.as(bob)
			host.spawn(host.command("sh", "-ec", `
				echo lane=secret-word >secret
				mkdir private; echo lane=secret-word >private/open; chmod 644 private/open
				mkdir -m 755 readonly`)).exits(0)
			bobs.spawn(bobs.command("sh", "-ec", "mkdir -m 755 bobs; ln -s ../secret bobs/link; ln -s ../readonly bobs/folder")).exits(0)
			host.status()

			// Bob names the files himself, and plants a link where the coordinator's own user looks.
			for _, path := range []string{"secret", "private/open"} {
				bobs.dibs(0, "legacy", "import", path).says("undecidable", "permission denied")
			}
			host.dibs(0, "legacy", "import", "bobs/link").says("undecidable", "another user's")
			bobs.dibs(0, "legacy", "import", "readonly/gpu.lock")
			bobs.dibs(exitFailed, "legacy", "cutover", "readonly/gpu.lock").says("permission denied")
			host.dibs(0, "legacy", "import", "bobs/folder/other.lock")
			host.dibs(exitNotNow, "legacy", "cutover", "bobs/folder/other.lock")
			bobs.dibs(exitNotAllowed, "legacy", "forget", "bobs/link")

			// He rewrites the journal, which is open to all, to name another owner and to skip the cutover's check.
			host.dibs(0, "stop")
			bobs.spawn(bobs.command("sh", "-c", `sed -i 's/"id":"`+bob+`"/"id":"0"/; s/observe/own/; s/"revision":[0-9]*/"revision":99/' home/run/journal/*.lock`)).exits(0)
			host.dibs(0, "serve", "--detach")
			for _, lock := range bobs.status().Legacy {
				if lock.Hold != nil {
					b.dibs(0, "release", string(*lock.Hold), "--force", "--reason", "to get to a grant")
				}
			}
			bobs.dibs(exitFailed, "run", "--no-wait", "--", "true").says("permission denied")

			seen := bobs.dibs(0, "status", "--json").stdout() + bobs.dibs(0, "history", "--json").stdout()
			equal(t, "that the secret shows", strings.Contains(seen, "secret-word"), false)
			written, err := os.ReadDir(b.path("readonly"))
			must(t, err)
			equal(t, "what was written", fmt.Sprint(written), "[]")
		})
	}
}

func TestRootCoordinatorWritesALockAsItsImporter(t *testing.T) {
	b := newSharedBox(t)
	b.status()
	b.as(ana).cutOver()
	equal(t, "the file's owner and mode", b.as(bob).dibs(0, "run", "--", "stat", "-c", "%u %a", "gpu.lock").stdout(), ana+" 644\n")

	b.write("gpu.lock", oldLine)
	b.as(bob).dibs(exitNotAllowed, "release", string(b.legacyHolder().Hold), "--force", "--reason", "mine now")
	b.as(ana).forceLine()
}

func TestLegacyLineIsNotDeadAcrossAPidBoundary(t *testing.T) {
	b := newSharedBox(t)
	line, _ := b.harness()
	b.write("gpu.lock", line)
	equal(t, "the rule in a sandbox", b.under("unshare", "--pid", "--fork", "--mount-proc").inspect(exitCannotDecide).Rule, "pid-boundary")
	b.after("mount -t proc -o hidepid=2 proc /proc").as(ana).inspect(exitCannotDecide)

	// The other way round: the line is from a container, under a pid that is free out here.
	gone := b.dibs(0, "version").identity.PID
	sandbox := b.inside("true", "--pid", "--fork", "--mount-proc")
	sandbox.spawn(sandbox.command("sh", "-c", fmt.Sprintf(`until [ "$!" = %d ]; do echo %d >/proc/sys/kernel/ns_last_pid; sleep 600 & done; echo "pid=$!" >%s`, gone, gone-1, b.path("gpu.lock")))).exits(0)
	contains(t, b.inspect(exitCannotDecide).Reason, "in its container")
}

func TestWindowsLineIsUndecidableInWSL(t *testing.T) {
	b := newSharedBox(t)
	b.write("osrelease", "6.6.87.2-microsoft-standard-WSL2\n")
	wsl := b.after("mount --bind osrelease /proc/sys/kernel/osrelease")
	b.write("gpu.lock", "pid=4194999 started=134331088210000000\n")
	equal(t, "the rule", wsl.inspect(exitCannotDecide).Rule, "pid-boundary")
	b.write("gpu.lock", fmt.Sprintf("pid=%d born=2020-01-01T00:00:00Z\n", os.Getpid()))
	b.ageLock(24 * time.Hour)
	equal(t, "the rule", wsl.inspect(exitCannotDecide).Rule, "clock-in-doubt")
	equal(t, "the rule outside WSL", b.inspect(0).Rule, "recycled")
}

func TestCutoverNamesADeadLineThatCannotBeRemoved(t *testing.T) {
	b := newSharedBox(t)
	b.write("sticky/gpu.lock", "lane=a pid=4194999\n")
	must(t, os.Chmod(b.path("sticky"), 0o777|os.ModeSticky))
	b.as(ana).dibs(0, "legacy", "import", "sticky/gpu.lock")
	b.as(ana).dibs(exitFailed, "legacy", "cutover", "sticky/gpu.lock").says("only its owner can remove it")
}

func TestOnlyAnAdministratorChangesTheLab(t *testing.T) {
	atlas := newSharedBox(t, labTTL).sibling("atlas")
	must(t, errors.Join(os.Mkdir(atlas.home, 0o777), os.Chmod(atlas.home, 0o777)))
	anas, bobs := atlas.as(ana).found(), atlas.as(bob)
	borg := atlas.sibling("borg").join(anas)
	anas.dibs(0, "lab", "backup", "lab.dibs")
	for _, args := range [][]string{
		{"init", "--listen", loopback()}, {"invite"}, {"join", anas.invite(), "--listen", loopback()}, {"set", "--never-vote"}, {"rename", "mine"},
		{"leave"}, {"remove", "borg"}, {"backup", "stolen.dibs"}, {"restore", "lab.dibs"}, {"recover"},
	} {
		bobs.dibs(exitNotAllowed, append([]string{"lab"}, args...)...).says("may administer the lab")
	}
	equal(t, "the roles", bobs.roles(), "atlas:voter borg:client")

	// Bob's coordinator is in no lab, and must not take borg's job for one of this box.
	borg.hold("remote", "--box", "atlas")
	anas.dibs(0, "stop")
	contains(t, bobs.serve().dibs(0, "status").stdout(), "serves the box alone", "as "+ana)
	bobs.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("lane remote", "undecidable")
	bobs.dibs(0, "stop")
	// A reboot takes the shared journal, and bob cannot read ana's.
	must(t, os.RemoveAll(anas.home+"/run"))
	must(t, os.RemoveAll(anas.home+"/data-"+bob))
	bobs.serve().dibs(exitNotNow, "run", "--no-wait", "--", "true").says("has not run since the box booted", "as "+ana)
	bobs.dibs(0, "stop")
	anas.serve()
	borg.end("remote")
	bobs.dibs(0, "run", "--", "true")
}

func TestCloneOfAMemberFreesNoneOfItsCards(t *testing.T) {
	atlas := newBox(t, "DIBS_LEASE_TTL=1h").sibling("atlas").found()
	borg := atlas.sibling("borg").join(atlas)
	borg.hold("original")
	clone := borg.sibling("clone")
	must(t, os.CopyFS(clone.data(""), os.DirFS(borg.data(""))))
	atlas.write("boot_id", "00000000-0000-4000-8000-000000000000\n")
	clone = clone.after("mount --bind boot_id /proc/sys/kernel/random/boot_id")
	clone.serve().dibs(exitCannotDecide, "check").says("still speaks as borg")
	equal(t, "the holder", atlas.sees("borg/0").Holders[0].Verdict, lease.Alive)
}
