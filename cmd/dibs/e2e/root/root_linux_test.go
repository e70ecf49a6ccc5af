//go:build root

// These tests need root, to act as other users and to make namespaces and mounts.
// Each mount is made in a mount namespace of the test's own.

package root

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

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// after runs each command in a new mount namespace, once setUp has run there.
func after(b *harness.Box, setUp string) *harness.Box {
	return b.Under("unshare", "--mount", "sh", "-c", setUp+` && exec "$@"`, "sh")
}

// inside runs every command in one lasting set of new namespaces.
func inside(b *harness.Box, setUp string, flags ...string) *harness.Box {
	b.T.Helper()
	anchor := b.Spawn(b.Command(slices.Concat([]string{"unshare", "--mount"}, flags, []string{"sh", "-c", setUp + " && echo ready >&2 && while :; do sleep 1; done"})...)).Says("ready")
	prefix := []string{"nsenter", fmt.Sprintf("--mount=/proc/%d/ns/mnt", anchor.Identity.PID)}
	if slices.Contains(flags, "--pid") {
		prefix = append(prefix, fmt.Sprintf("--pid=/proc/%d/ns/pid_for_children", anchor.Identity.PID))
	}
	return b.Under(prefix...)
}

// find returns a process as it is seen from outside every namespace.
func find(b *harness.Box, argument string) lease.Process {
	b.T.Helper()
	for _, p := range harness.ProcessesOf(b.Dir) {
		if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID)); strings.Contains(string(args), argument) {
			return p
		}
	}
	b.T.Fatalf("no process has the argument %q", argument)
	return lease.Process{}
}

func keeper(b *harness.Box) lease.Process { return find(b, "/dibs\x00keep\x00") }

func TestSecondUserSharesTheQueueAndCannotTouchAnothersHold(t *testing.T) {
	b := harness.NewSharedBox(t, "USER=root", "LOGNAME=root")
	anas, bobs := b.As(harness.Ana), b.As(harness.Bob)
	id := anas.Reserve("--for", "1h")
	harness.Equal(t, "the user", bobs.Card(0).Holders[0].User, harness.Ana)
	bobs.Enqueue("bobs").Says("lane " + harness.Ana)

	bobs.Dibs(harness.ExitNotAllowed, "release", id).Says("belongs to lane " + harness.Ana)
	bobs.Dibs(harness.ExitNotAllowed, "release", id, "--force", "--reason", "mine now")
	bobs.Dibs(harness.ExitNotAllowed, "extend", id, "--for", "1h")
	bobs.Dibs(0, "release", "--lane", harness.Ana).Says("no reservation")
	bobs.Dibs(harness.ExitNotNow, "run", "--lane", harness.Ana, "--no-wait", "--", "true")
	bobs.Dibs(harness.ExitNotNow, "check", "--lane", harness.Ana)
	bobs.Dibs(harness.ExitNotAllowed, "run", "--priority", "1", "--", "true")
	bobs.Dibs(harness.ExitNotAllowed, "reserve", "--pid", fmt.Sprint(os.Getpid()))
	bobs.Dibs(harness.ExitNotAllowed, "stop")
	b.Dibs(harness.ExitNotAllowed, "release", id).Says("--force --reason")
	b.StillWaits("bobs")

	b.Dibs(0, "release", id, "--force", "--reason", "ana is on holiday")
	b.Started("bobs")
	harness.Equal(t, "who forced it", *b.History()[0].ForcedBy, "root")
}

func TestAnotherUsersCoordinatorFindsTheLiveWork(t *testing.T) {
	b := boxWide(t, "true")
	anas, bobs := b.With("HOME="+b.Path("home/ana")).As(harness.Ana), b.With("HOME="+b.Path("home/bob")).As(harness.Bob)
	wrapper, job := anas.Hold("anas")
	harness.Contains(t, bobs.Dibs(0, "doctor").Stdout(), "user "+harness.Ana, "/tmp/dibs/dibs.sock", "system service")
	b.Kill(anas.Coordinator(), wrapper.Identity, job.Parent)

	bobs.Enqueue("bobs").Says("held by lane anas (" + harness.Ana)
	harness.Contains(t, bobs.Dibs(0, "doctor").Stdout(), "user "+harness.Bob, b.Path("home/bob/.local/state/dibs"))
	b.End("anas")
	b.StartsAlone("bobs")
}

func TestHidepidNeverMakesALiveHolderDead(t *testing.T) {
	b := harness.NewSharedBox(t)
	blind := after(b, "mount -t proc -o hidepid=2 proc /proc").As(harness.Ana)
	harness.Contains(t, blind.Dibs(0, "doctor").Stdout(), "hidepid")
	wrapper, job := b.As(harness.Bob).Hold("first", "--", "-child", "hidden")
	child := b.Started("first-child")
	b.Await("the keeper has seen the child", func() bool {
		return strings.Contains(b.Read("home/run/lifelines/"+string(job.Hold)), fmt.Sprintf(`"pid":%d,`, child.Process.PID))
	})
	b.Enqueue("next")
	b.As(harness.Bob).RefusesRelease(job.Hold)

	// What is left has no lifeline, and its marks cannot be read. Signal 0 still finds it.
	b.Kill(wrapper.Identity, job.Parent, job.Process)
	b.AwaitState(0, lease.CardUndecidable)
	b.StillWaits("next")
	b.End("first-child")
	b.StartsAlone("next")
}

func TestClientInAnotherPidNamespace(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"own proc": {"--pid", "--fork", "--mount-proc"}, "outer proc": {"--pid", "--fork"}} {
		t.Run(name, func(t *testing.T) {
			b := harness.NewSharedBox(t)
			sandbox := inside(b, "true", flags...)

			// It cannot see the holder's pid, and must not take its card.
			outer, _ := b.Hold("outer")
			sandbox.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("alive")
			b.End("outer")
			outer.Exits(0)

			_, job := sandbox.Hold("first")
			keeper := keeper(b)
			harness.Equal(t, "the pid in the status", *b.Card(0).Holders[0].PID, keeper.PID)
			b.Enqueue("next")
			b.Kill(holder.Lineage(keeper.PID)[1], keeper)
			b.RefusesRelease(job.Hold)
			b.End("first")
			b.Started("next")
		})
	}
}

func TestCoordinatorThatCannotSeeItsClientGoesByTheLifeline(t *testing.T) {
	b := harness.NewSharedBox(t)
	inside(b, "true", "--pid", "--fork", "--mount-proc").Dibs(0, "serve", "--detach")
	b.Dibs(harness.ExitUsage, "reserve", "--pid", fmt.Sprint(os.Getpid())).Says("cannot watch")
	wrapper, job := b.Hold("first")
	next := b.Enqueue("next", "--", "-child", "hidden")
	b.Kill(wrapper.Identity, job.Parent)
	b.RefusesRelease(job.Hold)
	b.End("first")
	b.StartsAlone("next")

	// A process that dropped the lifeline can be neither seen nor ruled out.
	job = b.Started("next")
	b.Await("the keeper has seen the child", func() bool { return strings.Contains(b.Read("home/run/lifelines/"+string(job.Hold)), `"loose":true`) })
	b.Kill(next.Identity, job.Parent, job.Process)
	b.AwaitState(0, lease.CardUndecidable)
}

// A time namespace moves the boot time and the start times in /proc, as a step of the clock moves what is derived from them.
func TestShiftedClockNeverMakesALiveHolderDead(t *testing.T) {
	b := harness.NewSharedBox(t)
	shifted := b.Under("unshare", "--time", "--boottime", "86400", "--fork")
	b.Status()
	wrapper, job := shifted.Hold("first")
	b.RefusesRelease(job.Hold)

	b.Dibs(0, "stop")
	shifted.Dibs(0, "serve", "--detach")
	b.RefusesRelease(job.Hold)
	b.Run("next").Says("waiting")
	b.End("first")
	wrapper.Exits(0)
	b.Started("next")
}

func TestSteppedWallClockNeverMakesALiveHolderDead(t *testing.T) {
	b := harness.NewSharedBox(t)
	_, job := b.Hold("first")
	b.Dibs(0, "stop")
	// btime is all that a step of the clock changes in /proc.
	after(b, `sed 's/^btime .*/btime 1000000000/' /proc/stat >stat && mount --bind stat /proc/stat`).Dibs(0, "serve", "--detach")
	b.RefusesRelease(job.Hold)
	harness.Equal(t, "the reason", b.Card(0).Holders[0].Reason, fmt.Sprintf("pid %d is running", job.Parent.PID))
}

func TestRecycledPidIsDead(t *testing.T) {
	b := inside(harness.NewSharedBox(t), "true", "--pid", "--fork", "--mount-proc")
	b.Spawn(b.Command("sh", "-ec", `
		sleep 600 & old=$!
		dibs reserve --pid $old
		dibs stop
		kill $old; wait $old || true
		until [ "$new" = $old ]; do
			echo $((old - 1)) >/proc/sys/kernel/ns_last_pid
			sleep 600 & new=$!
		done
		dibs check --lane other`)).Exits(0)
	harness.Contains(t, b.History()[0].Reason, "now belongs to another process")
}

func TestHoldsOfAnEarlierBootAreDead(t *testing.T) {
	b := harness.NewSharedBox(t, "DIBS_CARDS=2")
	// The process is still there, as a new one with the same pid and start ticks could be.
	b.Reserve("--pid", fmt.Sprint(b.Outsider("server").Process.PID))
	wrapper, job := b.Hold("first")
	b.Kill(b.Coordinator(), wrapper.Identity, job.Parent, job.Process)

	b.Write("boot_id", "00000000-0000-4000-8000-000000000000\n")
	rebooted := after(b, "mount --bind boot_id /proc/sys/kernel/random/boot_id")
	rebooted.Dibs(0, "run", "--gpus", "2", "--no-wait", "--", "true")
	for _, ended := range rebooted.History()[:2] {
		harness.Contains(t, ended.Reason, "the box has restarted")
	}
}

func TestStoreOpensAfterAChangeOfHostNameAndAddress(t *testing.T) {
	b := harness.NewSharedBox(t, "DIBS_BOX=")
	named := func(name string) *harness.Box {
		return b.Under("unshare", "--uts", "--net", "sh", "-c", "echo "+name+` >/proc/sys/kernel/hostname && exec "$@"`, "sh")
	}
	id := named("atlas.lab.example").Reserve("--for", "1h")
	b.Dibs(0, "stop")
	card := named("zeus").Card(0)
	harness.Equal(t, "the card and its hold", card.ID+" "+string(card.Holders[0].Hold), "atlas/0 "+id)
}

func TestFullDiskStartsNothingAndLosesNothing(t *testing.T) {
	b := harness.NewSharedBox(t, "DIBS_CARDS=2")
	b = inside(b, "mount -t tmpfs -o size=300m none "+b.Home)
	shell := func(script string) { b.Spawn(b.Command("sh", "-c", script, b.Home)).Exits(0) }
	b.Hold("first")
	shell(`cat /dev/zero >"$0/filler"; true`)

	b.Run("next").Exits(harness.ExitFailed).Says("no space left on device", "free some space")
	b.Dibs(harness.ExitFailed, "reserve", "--for", "1h").Says("no space left on device", "free some space")
	b.Dibs(0, "stop")
	shell(`cat /dev/zero >>"$0/filler"; true`)
	// Whether a new coordinator can start depends on what the old one freed. The run cannot.
	b.AwaitDeath(b.Run("next").Says("no space left on device", "free some space").Identity)
	b.NotStarted("next")

	shell(`rm "$0/filler"`)
	_, job := b.Hold("next")
	harness.Equal(t, "the card", job.Cards, "atlas/1")
}

func TestStoreWriteThatFailsIsReportedByTheNextCommand(t *testing.T) {
	b := harness.NewSharedBox(t, "DIBS_CARDS=2")
	b = inside(b, fmt.Sprintf("mkdir %[1]s && mount -t tmpfs -o size=300m none %[1]s", b.Path("home/data")))
	b.Hold("first")
	coordinator := b.Coordinator()
	b.Spawn(b.Command("sh", "-c", `cat /dev/zero >"$0/filler"; true`, b.Path("home/data"))).Exits(0)
	// The log has its space already. The database has not, and etcd exits when it cannot grow.
	b.Await("etcd fails", func() bool {
		run := b.With(harness.NoAutostart).Command("dibs", "run", "--note", strings.Repeat("x", 4000), "--", "true")
		run.Stdout, run.Stderr = io.Discard, io.Discard
		return run.Run() != nil
	})
	b.AwaitDeath(coordinator)
	b.With(harness.NoAutostart).Dibs(harness.ExitCannotDecide, "status").Says("the last one failed", syscall.ENOSPC.Error())

	b.Spawn(b.Command("rm", b.Path("home/data/filler"))).Exits(0)
	b.Dibs(harness.ExitNotNow, "check", "--gpu", "0").Says("the last one failed", "held by lane first")
}

func TestUserCannotBorrowTheCoordinatorsRightsThroughALock(t *testing.T) {
	t.Parallel()
	for _, coordinator := range []string{"0", harness.Ana} {
		t.Run("coordinator of user "+coordinator, func(t *testing.T) {
			b := harness.NewSharedBox(t)
			host, bobs := b.As(coordinator), b.As(harness.Bob)
			host.Spawn(host.Command("sh", "-ec", `
				echo lane=secret-word >secret
				mkdir private; echo lane=secret-word >private/open; chmod 644 private/open
				mkdir -m 755 readonly`)).Exits(0)
			bobs.Spawn(bobs.Command("sh", "-ec", "mkdir -m 755 bobs; ln -s ../secret bobs/link; ln -s ../readonly bobs/folder")).Exits(0)
			host.Status()

			// Bob names the files himself, and plants a link where the coordinator's own user looks.
			for _, path := range []string{"secret", "private/open"} {
				bobs.Dibs(0, "legacy", "import", path).Says("undecidable", "permission denied")
			}
			host.Dibs(0, "legacy", "import", "bobs/link").Says("undecidable", "another user's")
			bobs.Dibs(0, "legacy", "import", "readonly/gpu.lock")
			bobs.Dibs(harness.ExitFailed, "legacy", "cutover", "readonly/gpu.lock").Says("permission denied")
			host.Dibs(0, "legacy", "import", "bobs/folder/other.lock")
			host.Dibs(harness.ExitNotNow, "legacy", "cutover", "bobs/folder/other.lock")
			bobs.Dibs(harness.ExitNotAllowed, "legacy", "forget", "bobs/link")

			// He rewrites the journal, which is open to all, to name another owner and to skip the cutover's check.
			host.Dibs(0, "stop")
			bobs.Spawn(bobs.Command("sh", "-c", `sed -i 's/"id":"`+harness.Bob+`"/"id":"0"/; s/observe/own/; s/"revision":[0-9]*/"revision":99/' home/run/journal/*.lock`)).Exits(0)
			host.Dibs(0, "serve", "--detach")
			for _, lock := range bobs.Status().Legacy {
				if lock.Hold != nil {
					b.Dibs(0, "release", string(*lock.Hold), "--force", "--reason", "to get to a grant")
				}
			}
			bobs.Dibs(harness.ExitFailed, "run", "--no-wait", "--", "true").Says("permission denied")

			seen := bobs.Dibs(0, "status", "--json").Stdout() + bobs.Dibs(0, "history", "--json").Stdout()
			harness.Equal(t, "that the secret shows", strings.Contains(seen, "secret-word"), false)
			written, err := os.ReadDir(b.Path("readonly"))
			harness.Must(t, err)
			harness.Equal(t, "what was written", fmt.Sprint(written), "[]")
		})
	}
}

func TestRootCoordinatorWritesALockAsItsImporter(t *testing.T) {
	b := harness.NewSharedBox(t)
	b.Status()
	b.As(harness.Ana).CutOver()
	harness.Equal(t, "the file's owner and mode", b.As(harness.Bob).Dibs(0, "run", "--", "stat", "-c", "%u %a", "gpu.lock").Stdout(), harness.Ana+" 644\n")

	b.Write("gpu.lock", harness.OldLine)
	b.As(harness.Bob).Dibs(harness.ExitNotAllowed, "release", string(b.LegacyHolder().Hold), "--force", "--reason", "mine now")
	b.As(harness.Ana).ForceLine()
}

func TestLegacyLineIsNotDeadAcrossAPidBoundary(t *testing.T) {
	b := harness.NewSharedBox(t)
	line, _ := b.LegacyLane()
	b.Write("gpu.lock", line)
	harness.Equal(t, "the rule in a sandbox", b.Under("unshare", "--pid", "--fork", "--mount-proc").Inspect(harness.ExitCannotDecide).Rule, "pid-boundary")
	after(b, "mount -t proc -o hidepid=2 proc /proc").As(harness.Ana).Inspect(harness.ExitCannotDecide)

	// The other way round: the line is from a container, under a pid that is free out here.
	gone := b.Dibs(0, "version").Identity.PID
	sandbox := inside(b, "true", "--pid", "--fork", "--mount-proc")
	sandbox.Spawn(sandbox.Command("sh", "-c", fmt.Sprintf(`until [ "$!" = %d ]; do echo %d >/proc/sys/kernel/ns_last_pid; sleep 600 & done; echo "pid=$!" >%s`, gone, gone-1, b.Path("gpu.lock")))).Exits(0)
	harness.Contains(t, b.Inspect(harness.ExitCannotDecide).Reason, "in its container")
}

func TestWindowsLineIsUndecidableInWSL(t *testing.T) {
	b := harness.NewSharedBox(t)
	b.Write("osrelease", "6.6.87.2-microsoft-standard-WSL2\n")
	wsl := after(b, "mount --bind osrelease /proc/sys/kernel/osrelease")
	b.Write("gpu.lock", "pid=4194999 started=134331088210000000\n")
	harness.Equal(t, "the rule", wsl.Inspect(harness.ExitCannotDecide).Rule, "pid-boundary")
	b.Write("gpu.lock", fmt.Sprintf("pid=%d born=2020-01-01T00:00:00Z\n", os.Getpid()))
	b.AgeLock(24 * time.Hour)
	harness.Equal(t, "the rule", wsl.Inspect(harness.ExitCannotDecide).Rule, "clock-in-doubt")
	harness.Equal(t, "the rule outside WSL", b.Inspect(0).Rule, "recycled")
}

func TestCutoverNamesADeadLineThatCannotBeRemoved(t *testing.T) {
	b := harness.NewSharedBox(t)
	b.Write("sticky/gpu.lock", "lane=a pid=4194999\n")
	harness.Must(t, os.Chmod(b.Path("sticky"), 0o777|os.ModeSticky))
	b.As(harness.Ana).Dibs(0, "legacy", "import", "sticky/gpu.lock")
	b.As(harness.Ana).Dibs(harness.ExitFailed, "legacy", "cutover", "sticky/gpu.lock").Says("only its owner can remove it")
}

func TestOnlyAnAdministratorChangesTheLab(t *testing.T) {
	atlas := harness.NewSharedBox(t, harness.LabTTL).Sibling("atlas")
	harness.Must(t, errors.Join(os.Mkdir(atlas.Home, 0o777), os.Chmod(atlas.Home, 0o777)))
	anas, bobs := atlas.As(harness.Ana).Found(), atlas.As(harness.Bob)
	borg := atlas.Sibling("borg").Join(anas)
	anas.Dibs(0, "lab", "backup", "lab.dibs")
	for _, args := range [][]string{
		{"init", "--listen", harness.Loopback()}, {"invite"}, {"join", anas.Invite(), "--listen", harness.Loopback()}, {"set", "--never-vote"}, {"rename", "mine"},
		{"leave"}, {"remove", "borg"}, {"backup", "stolen.dibs"}, {"restore", "lab.dibs"}, {"recover"},
	} {
		bobs.Dibs(harness.ExitNotAllowed, append([]string{"lab"}, args...)...).Says("may administer the lab")
	}
	harness.Equal(t, "the roles", bobs.Roles(), "atlas:voter borg:client")

	// Bob's coordinator is in no lab, and must not take borg's job for one of this box.
	borg.Hold("remote", "--box", "atlas")
	anas.Dibs(0, "stop")
	harness.Contains(t, bobs.Serve().Dibs(0, "status").Prose(), "serves the box alone", "as "+harness.Ana)
	bobs.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("lane remote", "undecidable")
	bobs.Dibs(0, "stop")
	// A reboot takes the shared journal, and bob cannot read ana's.
	harness.Must(t, os.RemoveAll(anas.Home+"/run"))
	harness.Must(t, os.RemoveAll(anas.Home+"/data-"+harness.Bob))
	bobs.Serve().Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("has not run since the box booted", "as "+harness.Ana)
	bobs.Dibs(0, "stop")
	anas.Serve()
	borg.End("remote")
	bobs.Dibs(0, "run", "--", "true")
}

func TestCloneOfAMemberFreesNoneOfItsCards(t *testing.T) {
	atlas := harness.NewBox(t, "DIBS_LEASE_TTL=1h").Sibling("atlas").Found()
	borg := atlas.Sibling("borg").Join(atlas)
	borg.Hold("original")
	clone := borg.Sibling("clone")
	harness.Must(t, os.CopyFS(clone.Data(""), os.DirFS(borg.Data(""))))
	atlas.Write("boot_id", "00000000-0000-4000-8000-000000000000\n")
	clone = after(clone, "mount --bind boot_id /proc/sys/kernel/random/boot_id")
	clone.Serve().Dibs(harness.ExitCannotDecide, "check").Says("still speaks as borg")
	harness.Equal(t, "the holder", atlas.Sees("borg/0").Holders[0].Verdict, lease.Alive)
}
