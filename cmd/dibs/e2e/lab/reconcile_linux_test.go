package lab

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// In each of these, a box's journal and the store disagree.

func TestGrantThatWasLostWithAnExpiryIsNotMadeAfterAnExtension(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_LEASE_TTL=1h")
	voter, granter := atlas.Coordinator(), borg.Coordinator()
	id := borg.Reserve("--for", "1h", "--lane", "first")
	atlas.Enqueue("next", "--box", "borg")
	borg.StillWaits("next")

	// The deadline is moved to where it falls just after the store has frozen.
	etcd := atlas.Etcd(atlas.Credentials())
	found, err := etcd.Get(t.Context(), "/dibs/live/claim/"+id)
	harness.Must(t, err)
	var h lease.Hold
	harness.Must(t, json.Unmarshal(found.Kvs[0].Value, &h))
	h.Deadline = time.Now().Add(time.Second)
	value, _ := json.Marshal(h)
	_, err = etcd.Put(t.Context(), "/dibs/live/claim/"+id, string(value))
	harness.Must(t, err)
	borg.Await("the deadline is near", func() bool { return time.Until(h.Deadline) < 300*time.Millisecond })
	atlas.Signal(voter, syscall.SIGSTOP)
	borg.Await("it has given up", func() bool {
		return strings.Contains(borg.Read("home-borg/logs/coordinator.log"), "cannot reach the store")
	})
	borg.Signal(granter, syscall.SIGSTOP)
	atlas.Kill(voter)
	extension := atlas.Serve().Start("extend", id, "--for", "2h")
	<-extension.Done
	borg.Signal(granter, syscall.SIGCONT)
	if extension.Code != 0 {
		// On a slow machine the expiry committed before the freeze.
		atlas.Started("next")
		return
	}
	harness.Equal(t, "the holders", len(borg.AwaitCard("borg/0", lease.CardHeld).Holders), 1)
	borg.StillWaits("next")
}

func TestRestoredForceDoesNotFreeTheConflictThatCameOfIt(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	_, job := borg.Hold("remote", "--box", "atlas")
	borg.Crash()
	atlas.AwaitCard("atlas/0", lease.CardUndecidable)
	atlas.Dibs(0, "release", string(job.Hold), "--force", "--reason", "it looked dead")
	atlas.Dibs(0, "lab", "backup", "lab.dibs")
	borg.Serve()
	atlas.Await("the conflict is in the journal", func() bool {
		return strings.Contains(atlas.Read("home-atlas/run/journal/"+string(job.Hold)), `"conflict":true`)
	})
	atlas.Enqueue("next")
	atlas.Dibs(0, "lab", "restore", "lab.dibs")
	atlas.StillWaits("next")
	atlas.End("remote")
	atlas.StartsAlone("next")
}

func TestReleaseMadeWithoutAQuorumOutlastsARestore(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	atlas.Dibs(0, "lab", "backup", "lab.dibs")
	id := atlas.Reserve("--box", "borg", "--for", "30d", "--lane", "reserved")
	borg.Crash()
	atlas.Dibs(0, "stop")
	harness.Must(t, os.RemoveAll(atlas.Glob("lab/member-*")[0]))
	atlas.Serve().Dibs(0, "release", id).Says("on this box's disk")
	atlas.Dibs(0, "lab", "restore", "lab.dibs")
	borg.Serve().Dibs(0, "run", "--lane", "next", "--", "true")
	harness.Equal(t, "the history", borg.Past(), "next reserved")
}

func TestBoxWithNoVoteLeavesTheHistoryAlone(t *testing.T) {
	atlas := harness.NewBox(t, harness.LabTTL).Sibling("atlas").Found()
	for range 3 {
		atlas.Dibs(0, "run", "--lane", "old", "--", "true")
	}
	etcd := atlas.Etcd(atlas.Credentials())
	for range 2000 {
		_, err := etcd.Put(t.Context(), "/dibs/live/pulse", "")
		harness.Must(t, err)
	}
	laptop := atlas.Sibling("laptop", "DIBS_HISTORY_KEEP=1").Join(atlas, "--never-vote")
	laptop.Throughout(2*time.Second, func() { harness.Equal(t, "the history", laptop.Past(), "old old old") })
}
