package main

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// In each of these, a box's journal and the store disagree.

func TestGrantThatWasLostWithAnExpiryIsNotMadeAfterAnExtension(t *testing.T) {
	atlas, borg := newPair(t, "DIBS_LEASE_TTL=1h")
	voter, granter := atlas.coordinator(), borg.coordinator()
	id := borg.reserve("--for", "1h", "--lane", "first")
	atlas.enqueue("next", "--box", "borg")
	borg.stillWaits("next")

	// The deadline is moved to where it falls just after the store has frozen.
	etcd := atlas.etcd(atlas.credentials())
	found, err := etcd.Get(t.Context(), "/dibs/live/claim/"+id)
	must(t, err)
	var h lease.Hold
	must(t, json.Unmarshal(found.Kvs[0].Value, &h))
	h.Deadline = time.Now().Add(time.Second)
	value, _ := json.Marshal(h)
	_, err = etcd.Put(t.Context(), "/dibs/live/claim/"+id, string(value))
	must(t, err)
	borg.await("the deadline is near", func() bool { return time.Until(h.Deadline) < 300*time.Millisecond })
	atlas.signal(voter, syscall.SIGSTOP)
	borg.await("it has given up", func() bool {
		return strings.Contains(borg.read("home-borg/logs/coordinator.log"), "cannot reach the store")
	})
	borg.signal(granter, syscall.SIGSTOP)
	atlas.kill(voter)
	extension := atlas.serve().start("extend", id, "--for", "2h")
	<-extension.done
	borg.signal(granter, syscall.SIGCONT)
	if extension.code != 0 {
		// On a slow machine the expiry committed before the freeze.
		atlas.started("next")
		return
	}
	equal(t, "the holders", len(borg.awaitCard("borg/0", lease.CardHeld).Holders), 1)
	borg.stillWaits("next")
}

func TestRestoredForceDoesNotFreeTheConflictThatCameOfIt(t *testing.T) {
	atlas, borg := newPair(t)
	_, job := borg.hold("remote", "--box", "atlas")
	borg.crash()
	atlas.awaitCard("atlas/0", lease.CardUndecidable)
	atlas.dibs(0, "release", string(job.Hold), "--force", "--reason", "it looked dead")
	atlas.dibs(0, "lab", "backup", "lab.dibs")
	borg.serve()
	atlas.await("the conflict is in the journal", func() bool {
		return strings.Contains(atlas.read("home-atlas/run/journal/"+string(job.Hold)), `"conflict":true`)
	})
	atlas.enqueue("next")
	atlas.dibs(0, "lab", "restore", "lab.dibs")
	atlas.stillWaits("next")
	atlas.end("remote")
	atlas.startsAlone("next")
}

func TestReleaseMadeWithoutAQuorumOutlastsARestore(t *testing.T) {
	atlas, borg := newPair(t)
	atlas.dibs(0, "lab", "backup", "lab.dibs")
	id := atlas.reserve("--box", "borg", "--for", "30d", "--lane", "reserved")
	borg.crash()
	atlas.dibs(0, "stop")
	must(t, os.RemoveAll(atlas.glob("lab/member-*")[0]))
	atlas.serve().dibs(0, "release", id).says("on this box's disk")
	atlas.dibs(0, "lab", "restore", "lab.dibs")
	borg.serve().dibs(0, "run", "--lane", "next", "--", "true")
	equal(t, "the history", borg.past(), "next reserved")
}

func TestBoxWithNoVoteLeavesTheHistoryAlone(t *testing.T) {
	atlas := newBox(t, labTTL).sibling("atlas").found()
	for range 3 {
		atlas.dibs(0, "run", "--lane", "old", "--", "true")
	}
	etcd := atlas.etcd(atlas.credentials())
	for range 2000 {
		_, err := etcd.Put(t.Context(), "/dibs/live/pulse", "")
		must(t, err)
	}
	laptop := atlas.sibling("laptop", "DIBS_HISTORY_KEEP=1").join(atlas, "--never-vote")
	laptop.throughout(2*time.Second, func() { equal(t, "the history", laptop.past(), "old old old") })
}
