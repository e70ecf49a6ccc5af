package store

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Format is the version of the keys below and of their JSON values.
const Format = 1

// Everything that scheduling reads is under livePrefix, which is watched. History and the records of jobs lie outside it.
const (
	formatKey     = "/dibs/format"
	epochKey      = "/dibs/epoch"
	historyPrefix = "/dibs/history/"
	// sheetPrefix has what probes saw of the cards, by time and box.
	sheetPrefix = "/dibs/sheet/"
	// jobPrefix has each job by id: its record or, once that has moved to finishedPrefix, its state and when it ended.
	jobPrefix      = "/dibs/job/"
	finishedPrefix = "/dibs/finished/"
	// taskPrefix takes the place of finishedPrefix for tasks, so that a large array pushes no other job out of the history.
	taskPrefix = "/dibs/task/"
	livePrefix = "/dibs/live/"
	rosterKey  = livePrefix + "roster"
	rationKey  = livePrefix + string(guards) + "/limits"
	// pulseKey is written by every transaction, so its revision says how far a watch must have come to be up to date.
	pulseKey = livePrefix + "pulse"
)

// table is a family of keys under livePrefix.
type table string

const (
	boxes    table = "box"     // by box: Box
	requests table = "request" // by hold: lease.Request
	present  table = "present" // by hold, leased: the waiter is connected
	claims   table = "claim"   // by hold, never leased: lease.Hold, which names the cards
	vouches  table = "vouch"   // by hold, leased: lease.Judgement
	guards   table = "guard"   // by box and card: rewritten by each grant, so that two grants of a card conflict
	forced   table = "forced"  // by hold: the lease.Ending of a forced holder that may still live
	locks    table = "lock"    // by box and path: lease.Lock
	up       table = "up"      // by box, leased: Coordinator
	sights   table = "sight"   // by box: Sight
	drains   table = "drain"   // by box: Drain
	fences   table = "fence"   // by box: rewritten by the first transaction of each of its connections
	notices  table = "notice"  // by time: Notice
	asks     table = "ask"     // by box: rewritten to have it probe its cards
)

func key[ID ~string](t table, id ID) string { return livePrefix + string(t) + "/" + string(id) }

func splitKey(whole string) (t table, id string) {
	name, id, _ := strings.Cut(strings.TrimPrefix(whole, livePrefix), "/")
	return table(name), id
}

func lockKey(l lease.Lock) string { return key(locks, string(l.Box)+":"+l.Path) }

// guardKeys covers a slice's GPU too, so that a GPU and its slice cannot be granted at the same moment.
func guardKeys(card lease.Card) []string {
	keys := []string{key(guards, string(card.Box)+"/"+string(card.Key))}
	if card.Parent != "" {
		keys = append(keys, key(guards, string(card.Box)+"/"+string(card.Parent)))
	}
	return keys
}

func historyKey(at time.Time, id lease.HoldID) string {
	return fmt.Sprintf("%s%020d-%s", historyPrefix, at.UnixNano(), id)
}

func jobKey(id lease.HoldID) string { return jobPrefix + string(id) }

// finishedKey puts the latest first, because etcd reads a whole range to sort it backwards.
func finishedKey(j lease.Job) string {
	prefix := finishedPrefix
	if j.Spec.Task != nil {
		prefix = taskPrefix
	}
	return fmt.Sprintf("%s%019d-%s", prefix, math.MaxInt64-j.Ended.UnixNano(), j.Hold.ID)
}
