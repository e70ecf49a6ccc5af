package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func TestBoxesKeepTheirWorkWhenTheyFormALab(t *testing.T) {
	atlas := newBox(t, labTTL).sibling("atlas").serve()
	borg := atlas.sibling("borg").serve()
	for _, b := range []*box{atlas, borg} {
		b.dibs(0, "run", "--lane", "past-"+b.name(), "--", "true")
		b.hold("on-" + b.name())
		b.enqueue("next-" + b.name())
	}
	borg.dibs(0, "legacy", "import", "gpu.lock")
	before := atlas.coordinator()

	atlas.found()
	equal(t, "the coordinator", atlas.coordinator(), before)
	atlas.dibs(0, "lab", "init", "--listen", atlas.address())
	atlas.dibs(exitUsage, "lab", "init", "--listen", loopback()).says("already in a lab")
	equal(t, "the roles", borg.join(atlas).roles(), "atlas:voter borg:client")
	contains(t, borg.dibs(0, "lab", "members").stdout(), "survives 0 failures")
	cray := atlas.sibling("cray").join(borg)
	cray.awaitRoles("atlas:voter borg:voter cray:voter")
	contains(t, cray.dibs(0, "lab", "members").stdout(), "survives 1 failure")
	dell := atlas.sibling("dell").join(cray)
	equal(t, "the roles", dell.roles(), "atlas:voter borg:voter cray:voter dell:client")

	equal(t, "the history", dell.past(), "past-atlas past-borg")
	equal(t, "the queue", dell.queue(), "next-atlas next-borg")
	equal(t, "the watched locks of borg and atlas", fmt.Sprint(len(borg.status().Legacy), len(atlas.status().Legacy)), "1 0")
	for _, b := range []*box{atlas, borg} {
		equal(t, "the holder", dell.awaitCard(b.name()+"/0", lease.CardHeld).Holders[0].Lane, "on-"+b.name())
		b.stillWaits("next-" + b.name())
		b.end("on-" + b.name())
		b.started("next-" + b.name())
		equal(t, "the displaced stores", len(b.glob("etcd.displaced-*")), 1)
		private(t, b.data("lab/membership.json"))
		private(t, b.data("lab/box.pem"))
	}
}

func TestOneQueueServesEveryBoxInOrder(t *testing.T) {
	atlas, borg, cray := newLab(t)
	_, job := borg.with("CUDA_VISIBLE_DEVICES=0").hold("first", "--box", "atlas")
	equal(t, "the cards and devices", job.Cards+" "+job.Devices, "atlas/0 ")
	equal(t, "the holder's own card", borg.sees("borg/0").State, lease.CardFree)
	cray.enqueue("second", "--gpu", "atlas/0").says("lane first (", " on borg)")
	atlas.enqueue("third").says("number 2")
	paused := borg.enqueue("paused", "--box", "ATLAS")
	borg.enqueue("fourth", "--box", "atlas").says("number 4")
	gone := cray.enqueue("gone", "--box", "atlas")
	for _, b := range []*box{atlas, borg, cray} {
		equal(t, "the queue", b.queue(), "second third paused fourth gone")
		b.dibs(exitNotNow, "check", "--gpu", "atlas/0").says("lane first")
	}
	cray.dibs(0, "check")
	cray.dibs(0, "check", "--box", "atlas", "--lane", "first")
	cray.dibs(exitNotNow, "run", "--box", "atlas", "--no-wait", "--", "true").says("lane first")

	borg.signal(paused.identity, syscall.SIGSTOP)
	atlas.dibs(0, "release", string(atlas.status().Queue[4].ID))
	gone.exits(exitFailed).says("taken out of the queue")
	atlas.end("first", "second", "third", "fourth")
	atlas.started("fourth")
	cray.awaitCard("atlas/0", lease.CardFree)
	atlas.notStarted("paused")
	borg.signal(paused.identity, syscall.SIGCONT)
	atlas.startsAlone("paused")
	equal(t, "the order", atlas.order(), "first second third fourth paused")
	equal(t, "the first holder's box", cray.history()[0].From, "borg")
}

func TestRemoteCardIsNeverALocalIndex(t *testing.T) {
	_, borg := newPair(t, "DIBS_CARDS=2")
	const show = `echo "${CUDA_VISIBLE_DEVICES-unset},$HIP_VISIBLE_DEVICES,$DIBS_GPUS"`
	equal(t, "a run's variables", borg.dibs(0, "run", "--box", "atlas", "--gpus", "2", "--", "sh", "-c", show).stdout(), ",-1,atlas/0,atlas/1\n")
	equal(t, "a nested run's", borg.dibs(0, "run", "--box", "atlas", "--", "dibs", "run", "--box", "atlas", "--", "sh", "-c", show).stdout(), ",-1,atlas/0\n")
	exports := borg.dibs(0, "reserve", "--gpu", "atlas/1", "--for", "1h", "--env").stdout()
	equal(t, "a reservation's", borg.spawn(borg.command("sh", "-c", exports+show)).exits(0).stdout(), ",-1,atlas/1\n")
	equal(t, "this box's by name", borg.dibs(0, "run", "--box", "borg", "--", "sh", "-c", show).stdout(), "0,,borg/0\n")

	borg.dibs(0, "run", "--gpu", "atlas/1", "--", "true").says("atlas/1 is on another box")
	borg.dibs(exitUsage, "run", "--box", "atlas", "--", "dibs", "run", "--", "true").says("a card of another box could deadlock")
	borg.dibs(exitUsage, "run", "--box", "nowhere", "--", "true").says("the lab has borg, atlas")
	borg.dibs(exitUsage, "run", "--box", "atlas", "--gpus", "3", "--", "true").says("that box has 2")
	borg.dibs(exitUsage, "run", "--gpu", "atlas/0,borg/0", "--", "true").says("must be on one box")
}

func TestReservationSpansBoxes(t *testing.T) {
	atlas, borg := newPair(t)
	id := borg.reserve("--box", "atlas", "--for", "1h")
	before := *atlas.sees("atlas/0").Holders[0].Deadline
	atlas.dibs(0, "extend", id, "--for", "1h")
	equal(t, "the extension", borg.sees("atlas/0").Holders[0].Deadline.Sub(before).String(), "1h0m0s")
	atlas.dibs(0, "run", "--no-wait", "--", "true")
	atlas.dibs(exitNotNow, "run", "--lane", "other", "--no-wait", "--", "true")

	// Released while its own box is away, it must not come back from that box's journal.
	borg.crash()
	atlas.dibs(0, "release")
	borg.serve().awaitCard("atlas/0", lease.CardFree)

	borg.reserve("--box", "atlas", "--for", "1s")
	atlas.dibs(0, "run", "--lane", "after-deadline", "--", "true")
	server := borg.outsider("server")
	borg.reserve("--box", "atlas", "--pid", fmt.Sprint(server.Process.PID))
	atlas.enqueue("after-server")
	atlas.end("server")
	atlas.startsAlone("after-server")
}

func TestOtherBoxesSeeUnmanagedUseAndLegacyLines(t *testing.T) {
	atlas := newProbedBox(t, labTTL).sibling("atlas").found()
	borg := atlas.sibling("borg", "DIBS_CARDS=1").join(atlas)
	borg.awaitCard("atlas/0", lease.CardFree)

	server := atlas.outsider("server")
	atlas.computes("GPU-aaaa", server.Process)
	borg.dibs(exitNotNow, "check", "--gpu", "GPU-aaaa").says("atlas/0 is busy", "on atlas, if you started it")
	borg.dibs(exitNotNow, "run", "--gpu", "atlas/0", "--no-wait", "--", "true").says("9000 MiB")
	atlas.write("tools/apps", "")
	borg.dibs(0, "run", "--gpu", "atlas/0", "--no-wait", "--", "true")
	equal(t, "the memory", *borg.sees("atlas/1").MemoryTotalMiB, 24564)

	atlas.cutOver().write("gpu.lock", oldLine)
	line := borg.awaitCard("atlas/0", lease.CardUndecidable).Holders[0]
	borg.dibs(exitUsage, "release", string(line.Hold), "--force", "--reason", "done").says("a lock file of atlas")
	borg.enqueue("remote", "--box", "atlas").says("locked in")
	atlas.spawn(atlas.command("/bin/rm", "gpu.lock")).exits(0)
	borg.started("remote")
	if written := atlas.read("gpu.lock"); !strings.HasPrefix(written, "lane=remote ") || strings.Contains(written, "pid=") {
		t.Fatalf("the line of a holder on another box is %q", written)
	}
	borg.end("remote")
	atlas.await("the line is gone", func() bool { return atlas.read("gpu.lock") == "" })
}

func TestSilentBoxKeepsItsHoldsUntilItSpeaks(t *testing.T) {
	atlas, borg, cray := newLab(t, "DIBS_CARDS=2")
	cray.hold("lives", "--gpu", "atlas/0")
	_, dies := cray.hold("dies", "--gpu", "atlas/1")
	cray.hold("local")
	atlas.enqueue("after-lives", "--gpu", "0")
	borg.enqueue("after-dies", "--gpu", "atlas/1")

	frozen := cray.coordinator()
	cray.signal(frozen, syscall.SIGSTOP)
	for _, id := range []string{"atlas/0", "atlas/1", "cray/0", "cray/1"} {
		contains(t, borg.awaitCard(id, lease.CardUndecidable).Reason, "cray is silent")
	}
	equal(t, "the box", borg.status().Boxes[2], protocol.Box{Name: "cray", State: protocol.BoxSilent})
	borg.dibs(exitCannotDecide, "check", "--gpu", "cray/1")
	borg.dibs(exitNotNow, "run", "--box", "cray", "--no-wait", "--", "true").says("cray is silent")
	atlas.end("dies")
	atlas.awaitDeath(dies.Process)
	atlas.throughout(threeLifetimes, func() { atlas.stillWaits("after-lives"); atlas.stillWaits("after-dies") })

	cray.signal(frozen, syscall.SIGCONT)
	atlas.started("after-dies")
	equal(t, "the verdict", borg.awaitCard("atlas/0", lease.CardHeld).Holders[0].Verdict, lease.Alive)
	borg.awaitCard("cray/1", lease.CardFree)
	atlas.stillWaits("after-lives")
}

func TestHolderForcedInSilenceComesBackAsAConflict(t *testing.T) {
	atlas, borg := newPair(t)
	_, local := borg.hold("local")
	_, remote := borg.hold("remote", "--box", "atlas")
	borg.enqueue("behind-local")
	atlas.enqueue("too-soon")
	borg.crash()
	atlas.awaitCard("borg/0", lease.CardUndecidable)
	atlas.enqueue("also-behind", "--box", "borg")
	for _, job := range []jobFacts{local, remote} {
		atlas.dibs(0, "release", string(job.Hold), "--force", "--reason", "borg is dead").says("it was undecidable")
	}
	atlas.started("too-soon")
	atlas.enqueue("behind-remote")

	borg.serve()
	atlas.await("both are conflicts", func() bool { return len(atlas.sees("atlas/0").Holders) == 2 && len(atlas.sees("borg/0").Holders) == 1 })
	equal(t, "the conflict", atlas.sees("borg/0").Holders[0].Conflict, true)
	contains(t, atlas.dibs(0, "status").stdout(), "in conflict: forced out, but still held by lane remote")
	atlas.end("too-soon")
	atlas.await("only the conflict is left", func() bool { return len(atlas.sees("atlas/0").Holders) == 1 })
	for _, name := range []string{"behind-local", "also-behind", "behind-remote"} {
		atlas.stillWaits(name)
	}
	atlas.end("remote")
	atlas.started("behind-remote")
	atlas.dibs(0, "release", string(local.Hold), "--force", "--reason", "again")
	atlas.await("the card is granted again", func() bool { return !strings.Contains(atlas.queue(), " ") })
}

func TestGrantsResumeAfterTheLeaderIsLost(t *testing.T) {
	atlas, borg, cray := newLab(t)
	leader, others := leaderOf(atlas, borg, cray)
	client := leader.sibling("dell").join(leader)
	client.hold("before", "--box", others[0].name())
	others[1].enqueue("after", "--box", others[0].name())
	leader.crash()
	client.end("before")
	client.startsAlone("after")
	client.dibs(0, "run", "--", "true")
	lab := client.members()
	equal(t, "the failures left", *lab.Survives, 0)
	contains(t, strings.Join(lab.Notices, ""), "bring the missing voter back")
}

func TestWithoutAQuorumWorkGoesOnAndNothingIsGranted(t *testing.T) {
	atlas, borg, cray := newLab(t, "DIBS_CARDS=4")
	long, _ := atlas.hold("long", "--gpu", "0")
	short, _ := atlas.hold("short", "--gpu", "1")
	reserved := atlas.reserve("--gpu", "2", "--for", "1h", "--lane", "by-hand")
	borg.hold("elsewhere")
	atlas.enqueue("early", "--gpu", "1")
	borg.crash()
	cray.crash()

	for _, args := range [][]string{
		{"run", "--no-wait", "--", "true"}, {"reserve", "--for", "1h", "--wait", "1s"}, {"check"}, {"history"}, {"lab", "invite"},
		{"extend", reserved, "--for", "1h"}, {"release", reserved, "--force", "--reason", "why not"}, {"legacy", "import", "gpu.lock"},
	} {
		atlas.dibs(exitCannotDecide, args...).says("no quorum", "borg (", "cray (", "dibs lab recover")
	}
	atlas.dibs(exitFailed, "doctor")
	atlas.run("late", "--gpu", "2").says("waiting: the lab has no quorum")
	atlas.end("short")
	short.exits(0)
	atlas.dibs(0, "release", "--lane", "by-hand").says("takes effect as soon as")

	// Nothing is forgotten by a restart in the meantime.
	atlas.dibs(0, "stop")
	status := atlas.serve().status()
	if status.Stale == nil || status.Stale.AgeSeconds == nil {
		t.Fatalf("the status is not marked with its age: %+v", status)
	}
	contains(t, atlas.dibs(0, "status").stdout(), "last known state, from ", "elsewhere", "long")
	equal(t, "the verdicts here and there", fmt.Sprint(status.Cards[0].Holders[0].Verdict, status.Cards[4].Holders[0].Verdict), "alive undecidable")
	equal(t, "the jobs that have started", atlas.order(), "long short elsewhere")

	borg.serve()
	atlas.started("early")
	atlas.started("late")
	equal(t, "the history", borg.past(), "by-hand short")
	equal(t, "the card that nobody waited long enough for", borg.sees("atlas/3").State, lease.CardFree)
	atlas.end("long")
	long.exits(0)
}

func TestReservationThatItsClientNeverHeardOfIsGivenBack(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_LEASE_TTL=1h")
	atlas.hold("first")
	waiter := borg.start("reserve", "--box", "atlas", "--for", "1d", "--lane", "unheard").says("waiting")
	borg.crash()
	borg.kill(waiter.identity)
	atlas.end("first")
	atlas.await("it is granted", func() bool { return strings.Contains(atlas.sees("atlas/0").Reason, "unheard") })
	borg.serve()
	atlas.awaitCard("atlas/0", lease.CardFree)
	contains(t, atlas.history()[1].Reason, "before it heard")
}

func TestReserveThatOutlivesItsCoordinatorNamesWhatMayBeLeft(t *testing.T) {
	atlas := newBox(t).sibling("atlas").serve()
	atlas.hold("first")
	interrupted := atlas.start("reserve", "--for", "1d").says("waiting")
	impatient := atlas.start("reserve", "--for", "1d", "--wait", "8s").says("waiting")
	queue := atlas.status().Queue
	equal(t, "the waiters", len(queue), 2)
	atlas.crash()
	impatient.exits(exitCannotDecide).says("dibs release " + string(queue[1].ID))
	atlas.signal(interrupted.identity, syscall.SIGINT)
	interrupted.says("dibs release " + string(queue[0].ID))
	unsent := atlas.dibs(exitCannotDecide, "reserve", "--for", "1d")
	equal(t, "a remedy for a request that was never sent", strings.Contains(unsent.stderr(), "dibs release"), false)
}
