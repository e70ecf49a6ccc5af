package lab

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/lease/store"
)

// Every write of the lab waits for the leader's disk, and every call for the disk of the voter that serves it.
// So each voter times its own, and the lab keeps away from one that is slow.

const (
	timeDiskEvery = 4 * time.Second
	// slowSync is many times what a hard disk takes.
	slowSync = 250 * time.Millisecond
)

// diskTimer measures how long a small write takes to be durable.
type diskTimer struct {
	// last is the last measure, or zero. began is when the write that is under way did, or nil.
	last  atomic.Int64
	began atomic.Pointer[time.Time]
}

// lag counts a write that hangs too.
func (t *diskTimer) lag() time.Duration {
	const hung = 10 * slowSync
	if began := t.began.Load(); began != nil && time.Since(*began) > hung {
		return time.Since(*began)
	}
	return time.Duration(t.last.Load())
}

// measure takes the quickest of a few, because any disk is slow for a moment.
func (t *diskTimer) measure(path string) {
	defer t.began.Store(nil)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return // etcd meets a disk that fails, and says so
	}
	defer file.Close()
	quickest := time.Duration(math.MaxInt64)
	for tries := 0; tries < 3 && quickest > slowSync; tries++ {
		began := time.Now()
		t.began.Store(&began)
		if _, err := file.WriteAt([]byte{'\n'}, 0); err != nil || file.Sync() != nil {
			return
		}
		quickest = min(quickest, time.Since(began))
	}
	t.last.Store(int64(max(quickest, 1)))
}

func (l *Link) timeDisk(context.Context) {
	if l.member.Load() != nil {
		l.disk.measure(filepath.Join(l.Folders.Lab(), "disk-timer"))
	}
}

func slowDisk(lag time.Duration) string {
	return fmt.Sprintf("its disk takes %v to sync a write; the lead goes to a quicker voter, if there is one", lag.Round(10*time.Millisecond))
}

// quickVoter returns another that has timed its disk, and found it sound.
func (l *Link) quickVoter(calls []call) (store.Member, bool) {
	i := slices.IndexFunc(calls, func(c call) bool {
		return c.err == nil && c.Box != l.Identity().ID && c.answer.Copy && !c.NeverVote && !c.Leaving && c.answer.Lag > 0 && c.answer.Lag < slowSync/2
	})
	if i < 0 {
		return store.Member{}, false
	}
	return calls[i].Member, true
}

func (l *Link) callVoters(ctx context.Context) []call {
	return l.callRoll(ctx, slices.DeleteFunc(slices.Clone(l.membership.Load().Roster.Members), func(m store.Member) bool { return !m.Seat.Votes }))
}

// yieldLead is a leader's chore.
func (l *Link) yieldLead(ctx context.Context) {
	member, lag := l.member.Load(), l.disk.lag()
	if member == nil || !member.Leads() || lag <= slowSync {
		return
	}
	if successor, found := l.quickVoter(l.callVoters(ctx)); found {
		l.Log.Warn("this box's disk is slow, so it gives up the lead", "sync", lag, "to", successor.Name)
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		_ = member.HandOver(ctx, successor.Seat.ID) // the next round tries again
	}
}

// shunSlowVoter is for a box that uses another's etcd. It connects anew, which takes a moment.
func (l *Link) shunSlowVoter(ctx context.Context) {
	conn, err := l.online()
	if err != nil || conn.voter.Box == "" {
		return
	}
	if l.callRoll(ctx, []store.Member{conn.voter})[0].answer.Lag <= slowSync {
		return
	}
	if quick, found := l.quickVoter(l.callVoters(ctx)); found {
		l.Log.Warn("the voter that serves this box has a slow disk, so it turns to another", "slow", conn.voter.Name, "to", quick.Name)
		l.preferred.Store(&quick.Box)
		conn.Close()
	}
}
