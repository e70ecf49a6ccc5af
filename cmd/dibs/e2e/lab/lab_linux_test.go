package lab

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func TestBoxesKeepTheirWorkWhenTheyFormALab(t *testing.T) {
	atlas := harness.NewBox(t, harness.LabTTL).Sibling("atlas").Serve()
	borg := atlas.Sibling("borg").Serve()
	for _, b := range []*harness.Box{atlas, borg} {
		b.Dibs(0, "run", "--lane", "past-"+b.Name(), "--", "true")
		b.Hold("on-" + b.Name())
		b.Enqueue("next-" + b.Name())
	}
	borg.Dibs(0, "legacy", "import", "gpu.lock")
	before := atlas.Coordinator()

	atlas.Found()
	harness.Equal(t, "the coordinator", atlas.Coordinator(), before)
	atlas.Dibs(0, "lab", "init", "--listen", atlas.Address())
	atlas.Dibs(harness.ExitUsage, "lab", "init", "--listen", harness.Loopback()).Says("already in a lab")
	harness.Equal(t, "the roles", borg.Join(atlas).Roles(), "atlas:voter borg:client")
	harness.Contains(t, borg.Dibs(0, "lab", "members").Stdout(), "survives 0 failures")
	cray := atlas.Sibling("cray").Join(borg)
	cray.AwaitRoles("atlas:voter borg:voter cray:voter")
	harness.Contains(t, cray.Dibs(0, "lab", "members").Stdout(), "survives 1 failure")
	dell := atlas.Sibling("dell").Join(cray)
	harness.Equal(t, "the roles", dell.Roles(), "atlas:voter borg:voter cray:voter dell:client")

	harness.Equal(t, "the history", dell.Past(), "past-atlas past-borg")
	harness.Equal(t, "the queue", dell.Queue(), "next-atlas next-borg")
	harness.Equal(t, "the watched locks of borg and atlas", fmt.Sprint(len(borg.Status().Legacy), len(atlas.Status().Legacy)), "1 0")
	for _, b := range []*harness.Box{atlas, borg} {
		harness.Equal(t, "the holder", dell.AwaitCard(b.Name()+"/0", lease.CardHeld).Holders[0].Lane, "on-"+b.Name())
		b.StillWaits("next-" + b.Name())
		b.End("on-" + b.Name())
		b.Started("next-" + b.Name())
		harness.Equal(t, "the displaced stores", len(b.Glob("etcd.displaced-*")), 1)
		harness.Private(t, b.Data("lab/membership.json"))
		harness.Private(t, b.Data("lab/box.pem"))
	}
}

func TestOneQueueServesEveryBoxInOrder(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t)
	_, job := borg.With("CUDA_VISIBLE_DEVICES=0").Hold("first", "--box", "atlas")
	harness.Equal(t, "the cards and devices", job.Cards+" "+job.Devices, "atlas/0 ")
	harness.Equal(t, "the holder's own card", borg.Sees("borg/0").State, lease.CardFree)
	cray.Enqueue("second", "--gpu", "atlas/0").Says("lane first (", " on borg)")
	atlas.Enqueue("third").Says("number 2")
	paused := borg.Enqueue("paused", "--box", "ATLAS")
	borg.Enqueue("fourth", "--box", "atlas").Says("number 4")
	gone := cray.Enqueue("gone", "--box", "atlas")
	for _, b := range []*harness.Box{atlas, borg, cray} {
		harness.Equal(t, "the queue", b.Queue(), "second third paused fourth gone")
		b.Dibs(harness.ExitNotNow, "check", "--gpu", "atlas/0").Says("lane first")
	}
	cray.Dibs(0, "check")
	cray.Dibs(0, "check", "--box", "atlas", "--lane", "first")
	cray.Dibs(harness.ExitNotNow, "run", "--box", "atlas", "--no-wait", "--", "true").Says("lane first")

	borg.Signal(paused.Identity, syscall.SIGSTOP)
	atlas.Dibs(0, "release", string(atlas.Status().Queue[4].ID))
	gone.Exits(harness.ExitFailed).Says("taken out of the queue")
	atlas.End("first", "second", "third", "fourth")
	atlas.Started("fourth")
	cray.AwaitCard("atlas/0", lease.CardFree)
	atlas.NotStarted("paused")
	borg.Signal(paused.Identity, syscall.SIGCONT)
	atlas.StartsAlone("paused")
	harness.Equal(t, "the order", atlas.Order(), "first second third fourth paused")
	harness.Equal(t, "the first holder's box", cray.History()[0].From, "borg")
}

func TestRemoteCardIsNeverALocalIndex(t *testing.T) {
	_, borg := harness.NewPair(t, "DIBS_CARDS=2")
	const show = `echo "${CUDA_VISIBLE_DEVICES-unset},$HIP_VISIBLE_DEVICES,$DIBS_GPUS"`
	harness.Equal(t, "a run's variables", borg.Dibs(0, "run", "--box", "atlas", "--gpus", "2", "--", "sh", "-c", show).Stdout(), ",-1,atlas/0,atlas/1\n")
	harness.Equal(t, "a nested run's", borg.Dibs(0, "run", "--box", "atlas", "--", "dibs", "run", "--box", "atlas", "--", "sh", "-c", show).Stdout(), ",-1,atlas/0\n")
	exports := borg.Dibs(0, "reserve", "--gpu", "atlas/1", "--for", "1h", "--env").Stdout()
	harness.Equal(t, "a reservation's", borg.Spawn(borg.Command("sh", "-c", exports+show)).Exits(0).Stdout(), ",-1,atlas/1\n")
	harness.Equal(t, "this box's by name", borg.Dibs(0, "run", "--box", "borg", "--", "sh", "-c", show).Stdout(), "0,,borg/0\n")

	borg.Dibs(0, "run", "--gpu", "atlas/1", "--", "true").Says("atlas/1 is on another box")
	borg.Dibs(harness.ExitUsage, "run", "--box", "atlas", "--", "dibs", "run", "--", "true").Says("a card of another box could deadlock")
	borg.Dibs(harness.ExitUsage, "run", "--box", "nowhere", "--", "true").Says("the lab has borg, atlas")
	borg.Dibs(harness.ExitUsage, "run", "--box", "atlas", "--gpus", "3", "--", "true").Says("that box has 2")
	borg.Dibs(harness.ExitUsage, "run", "--gpu", "atlas/0,borg/0", "--", "true").Says("must be on one box")
}

func TestReservationSpansBoxes(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	id := borg.Reserve("--box", "atlas", "--for", "1h")
	before := *atlas.Sees("atlas/0").Holders[0].Deadline
	atlas.Dibs(0, "extend", id, "--for", "1h")
	harness.Equal(t, "the extension", borg.Sees("atlas/0").Holders[0].Deadline.Sub(before).String(), "1h0m0s")
	atlas.Dibs(0, "run", "--no-wait", "--", "true")
	atlas.Dibs(harness.ExitNotNow, "run", "--lane", "other", "--no-wait", "--", "true")

	// Released while its own box is away, it must not come back from that box's journal.
	borg.Crash()
	atlas.Dibs(0, "release")
	borg.Serve().AwaitCard("atlas/0", lease.CardFree)

	borg.Reserve("--box", "atlas", "--for", "1s")
	atlas.Dibs(0, "run", "--lane", "after-deadline", "--", "true")
	server := borg.Outsider("server")
	borg.Reserve("--box", "atlas", "--pid", fmt.Sprint(server.Process.PID))
	atlas.Enqueue("after-server")
	atlas.End("server")
	atlas.StartsAlone("after-server")
}

func TestOtherBoxesSeeUnmanagedUseAndLegacyLines(t *testing.T) {
	atlas := harness.NewProbedBox(t, harness.LabTTL).Sibling("atlas").Found()
	borg := atlas.Sibling("borg", "DIBS_CARDS=1").Join(atlas)
	borg.AwaitCard("atlas/0", lease.CardFree)

	server := atlas.Outsider("server")
	atlas.Computes("GPU-aaaa", server.Process)
	borg.Dibs(harness.ExitNotNow, "check", "--gpu", "GPU-aaaa").Says("atlas/0 is busy", "on atlas, if you started it")
	borg.Dibs(harness.ExitNotNow, "run", "--gpu", "atlas/0", "--no-wait", "--", "true").Says("9000 MiB")
	atlas.Write("tools/apps", "")
	borg.Dibs(0, "run", "--gpu", "atlas/0", "--no-wait", "--", "true")
	harness.Equal(t, "the memory", *borg.Sees("atlas/1").MemoryTotalMiB, 24564)

	atlas.CutOver().Write("gpu.lock", harness.OldLine)
	line := borg.AwaitCard("atlas/0", lease.CardUndecidable).Holders[0]
	borg.Dibs(harness.ExitUsage, "release", string(line.Hold), "--force", "--reason", "done").Says("a lock file of atlas")
	borg.Enqueue("remote", "--box", "atlas").Says("locked in")
	atlas.Spawn(atlas.Command("/bin/rm", "gpu.lock")).Exits(0)
	borg.Started("remote")
	if written := atlas.Read("gpu.lock"); !strings.HasPrefix(written, "lane=remote ") || strings.Contains(written, "pid=") {
		t.Fatalf("the line of a holder on another box is %q", written)
	}
	borg.End("remote")
	atlas.Await("the line is gone", func() bool { return atlas.Read("gpu.lock") == "" })
}

func TestSilentBoxKeepsItsHoldsUntilItSpeaks(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t, "DIBS_CARDS=2")
	cray.Hold("lives", "--gpu", "atlas/0")
	_, dies := cray.Hold("dies", "--gpu", "atlas/1")
	cray.Hold("local")
	atlas.Enqueue("after-lives", "--gpu", "0")
	borg.Enqueue("after-dies", "--gpu", "atlas/1")

	frozen := cray.Coordinator()
	cray.Signal(frozen, syscall.SIGSTOP)
	for _, id := range []string{"atlas/0", "atlas/1", "cray/0", "cray/1"} {
		harness.Contains(t, borg.AwaitCard(id, lease.CardUndecidable).Reason, "cray is silent")
	}
	harness.Equal(t, "the box", borg.Status().Boxes[2], protocol.Box{Name: "cray", State: protocol.BoxSilent})
	borg.Dibs(harness.ExitCannotDecide, "check", "--gpu", "cray/1")
	borg.Dibs(harness.ExitNotNow, "run", "--box", "cray", "--no-wait", "--", "true").Says("cray is silent")
	atlas.End("dies")
	atlas.AwaitDeath(dies.Process)
	atlas.Throughout(harness.ThreeLifetimes, func() { atlas.StillWaits("after-lives"); atlas.StillWaits("after-dies") })

	cray.Signal(frozen, syscall.SIGCONT)
	atlas.Started("after-dies")
	harness.Equal(t, "the verdict", borg.AwaitCard("atlas/0", lease.CardHeld).Holders[0].Verdict, lease.Alive)
	borg.AwaitCard("cray/1", lease.CardFree)
	atlas.StillWaits("after-lives")
}

func TestHolderForcedInSilenceComesBackAsAConflict(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	_, local := borg.Hold("local")
	_, remote := borg.Hold("remote", "--box", "atlas")
	borg.Enqueue("behind-local")
	atlas.Enqueue("too-soon")
	borg.Crash()
	atlas.AwaitCard("borg/0", lease.CardUndecidable)
	atlas.Enqueue("also-behind", "--box", "borg")
	for _, job := range []harness.JobFacts{local, remote} {
		atlas.Dibs(0, "release", string(job.Hold), "--force", "--reason", "borg is dead").Says("it was undecidable")
	}
	atlas.Started("too-soon")
	atlas.Enqueue("behind-remote")

	borg.Serve()
	atlas.Await("both are conflicts", func() bool { return len(atlas.Sees("atlas/0").Holders) == 2 && len(atlas.Sees("borg/0").Holders) == 1 })
	harness.Equal(t, "the conflict", atlas.Sees("borg/0").Holders[0].Conflict, true)
	harness.Contains(t, atlas.Dibs(0, "status").Prose(), "in conflict: forced out, but still held by lane remote")
	atlas.End("too-soon")
	atlas.Await("only the conflict is left", func() bool { return len(atlas.Sees("atlas/0").Holders) == 1 })
	for _, name := range []string{"behind-local", "also-behind", "behind-remote"} {
		atlas.StillWaits(name)
	}
	atlas.End("remote")
	atlas.Started("behind-remote")
	atlas.Dibs(0, "release", string(local.Hold), "--force", "--reason", "again")
	atlas.Await("the card is granted again", func() bool { return !strings.Contains(atlas.Queue(), " ") })
}

func TestGrantsResumeAfterTheLeaderIsLost(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t)
	leader, others := harness.LeaderOf(atlas, borg, cray)
	client := leader.Sibling("dell").Join(leader)
	client.Hold("before", "--box", others[0].Name())
	others[1].Enqueue("after", "--box", others[0].Name())
	leader.Crash()
	client.End("before")
	client.StartsAlone("after")
	client.Dibs(0, "run", "--", "true")
	lab := client.Members()
	harness.Equal(t, "the failures left", *lab.Survives, 0)
	harness.Contains(t, strings.Join(lab.Notices, ""), "bring the missing voter back")
}

func TestWithoutAQuorumWorkGoesOnAndNothingIsGranted(t *testing.T) {
	atlas, borg, cray := harness.NewLab(t, "DIBS_CARDS=4")
	long, _ := atlas.Hold("long", "--gpu", "0")
	short, _ := atlas.Hold("short", "--gpu", "1")
	reserved := atlas.Reserve("--gpu", "2", "--for", "1h", "--lane", "by-hand")
	borg.Hold("elsewhere")
	atlas.Enqueue("early", "--gpu", "1")
	borg.Crash()
	cray.Crash()

	for _, args := range [][]string{
		{"run", "--no-wait", "--", "true"}, {"reserve", "--for", "1h", "--wait", "1s"}, {"check"}, {"history"}, {"lab", "invite"},
		{"extend", reserved, "--for", "1h"}, {"release", reserved, "--force", "--reason", "why not"}, {"legacy", "import", "gpu.lock"},
	} {
		atlas.Dibs(harness.ExitCannotDecide, args...).Says("no quorum", "borg (", "cray (", "dibs lab recover")
	}
	atlas.Dibs(harness.ExitFailed, "doctor")
	atlas.Run("late", "--gpu", "2").Says("waiting: the lab has no quorum")
	atlas.End("short")
	short.Exits(0)
	atlas.Dibs(0, "release", "--lane", "by-hand").Says("takes effect as soon as")

	// Nothing is forgotten by a restart in the meantime.
	atlas.Dibs(0, "stop")
	status := atlas.Serve().Status()
	if status.Stale == nil || status.Stale.AgeSeconds == nil {
		t.Fatalf("the status is not marked with its age: %+v", status)
	}
	harness.Contains(t, atlas.Dibs(0, "status").Stdout(), "last known state, from ", "elsewhere", "long")
	harness.Equal(t, "the verdicts here and there", fmt.Sprint(status.Cards[0].Holders[0].Verdict, status.Cards[4].Holders[0].Verdict), "alive undecidable")
	harness.Equal(t, "the jobs that have started", atlas.Order(), "long short elsewhere")

	borg.Serve()
	atlas.Started("early")
	atlas.Started("late")
	harness.Equal(t, "the history", borg.Past(), "by-hand short")
	harness.Equal(t, "the card that nobody waited long enough for", borg.Sees("atlas/3").State, lease.CardFree)
	atlas.End("long")
	long.Exits(0)
}

func TestReservationThatItsClientNeverHeardOfIsGivenBack(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_LEASE_TTL=1h")
	atlas.Hold("first")
	waiter := borg.Start("reserve", "--box", "atlas", "--for", "1d", "--lane", "unheard").Says("waiting")
	borg.Crash()
	borg.Kill(waiter.Identity)
	atlas.End("first")
	atlas.Await("it is granted", func() bool { return strings.Contains(atlas.Sees("atlas/0").Reason, "unheard") })
	borg.Serve()
	atlas.AwaitCard("atlas/0", lease.CardFree)
	harness.Contains(t, atlas.History()[1].Reason, "before it heard")
}

func TestReserveThatOutlivesItsCoordinatorNamesWhatMayBeLeft(t *testing.T) {
	atlas := harness.NewBox(t).Sibling("atlas").Serve()
	atlas.Hold("first")
	interrupted := atlas.Start("reserve", "--for", "1d").Says("waiting")
	impatient := atlas.Start("reserve", "--for", "1d", "--wait", "8s").Says("waiting")
	queue := atlas.Status().Queue
	harness.Equal(t, "the waiters", len(queue), 2)
	atlas.Crash()
	impatient.Exits(harness.ExitCannotDecide).Says("dibs release " + string(queue[1].ID))
	atlas.Signal(interrupted.Identity, syscall.SIGINT)
	interrupted.Says("dibs release " + string(queue[0].ID))
	unsent := atlas.Dibs(harness.ExitCannotDecide, "reserve", "--for", "1d")
	harness.Equal(t, "a remedy for a request that was never sent", strings.Contains(unsent.Stderr(), "dibs release"), false)
}
