package lab

import (
	"slices"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// fullBench is the number of voters in a lab that has enough boxes. Two would survive no failure, and have twice as many.
const fullBench = 3

// cluster is what the leader knows when it chooses the voters.
type cluster struct {
	// members have seats that agree with etcd's own list.
	members []store.Member
	leader  lease.BoxID
	// reachable boxes answer on their ports. started ones have a member that has joined the cluster.
	reachable, started func(lease.BoxID) bool
	// recent boxes have answered a short while ago, if not now.
	recent func(lease.BoxID) bool
}

// counts reports whether the leader may plan with a box. A busy one misses a greeting now and then,
// most of all while its member starts, and the learners must not begin again each time.
func (c cluster) counts(m store.Member) bool {
	return c.reachable(m.Box) || !m.Seat.Votes && c.recent(m.Box)
}

// act is one kind of change to the cluster.
type act int

const (
	rest act = iota
	addLearner
	promote
	unseat
	handOver
)

// move is one change. etcd takes them one at a time.
type move struct {
	act act
	to  store.Member
}

// wanted chooses the voters. A silent one keeps its seat: it is most likely just rebooting.
func (c cluster) wanted() []store.Member {
	rank := func(m store.Member) int {
		return slices.Index([]bool{m.Box == c.leader, m.Seat.Votes && c.reachable(m.Box), m.Seat.Name != "" && !m.Seat.Votes, m.Seat.Votes, c.reachable(m.Box), true}, true)
	}
	candidates := slices.DeleteFunc(slices.Clone(c.members), func(m store.Member) bool {
		return m.NeverVote || m.Leaving || !m.Seat.Votes && !c.counts(m)
	})
	slices.SortStableFunc(candidates, func(a, b store.Member) int { return rank(a) - rank(b) })
	if len(candidates) >= fullBench {
		// Voters go first here, so that none is traded for a learner.
		slices.SortStableFunc(candidates, func(a, b store.Member) int { return order(b.Seat.Votes) - order(a.Seat.Votes) })
		return candidates[:fullBench]
	}
	candidates = slices.DeleteFunc(candidates, func(m store.Member) bool { return !c.counts(m) })
	return candidates[:min(len(candidates), 1)]
}

func order(b bool) int {
	if b {
		return 1
	}
	return 0
}

// next returns the move that brings the cluster nearer to the wanted voters.
func (c cluster) next() move {
	wanted := c.wanted()
	isWanted := func(m store.Member) bool { return slices.Contains(wanted, m) }
	successor := slices.IndexFunc(wanted, func(m store.Member) bool { return m.Seat.Votes && c.reachable(m.Box) })
	// Silent voters go before those that answer, because the cluster needs the others to agree to it.
	spare := []func(store.Member) bool{
		func(m store.Member) bool { return !m.Seat.Votes },
		func(m store.Member) bool { return successor >= 0 && !c.reachable(m.Box) },
		func(m store.Member) bool { return successor >= 0 && m.Box != c.leader },
	}
	for _, goes := range spare {
		if i := slices.IndexFunc(c.members, func(m store.Member) bool { return m.Seat.Name != "" && !isWanted(m) && goes(m) }); i >= 0 {
			return move{unseat, c.members[i]}
		}
	}
	if successor >= 0 && !slices.ContainsFunc(wanted, func(m store.Member) bool { return m.Box == c.leader }) {
		return move{handOver, wanted[successor]}
	}
	// A box that has just gone quiet keeps the seats as they are. It may be gone, so nothing more is built on it.
	if slices.ContainsFunc(wanted, func(m store.Member) bool { return !m.Seat.Votes && !c.reachable(m.Box) }) {
		return move{}
	}
	if i := slices.IndexFunc(wanted, func(m store.Member) bool { return m.Seat.Name == "" }); i >= 0 {
		return move{addLearner, wanted[i]}
	}
	// No learner is promoted until all have joined, so the cluster passes through two voters in a moment.
	if slices.ContainsFunc(wanted, func(m store.Member) bool { return !c.started(m.Box) }) {
		return move{}
	}
	if i := slices.IndexFunc(wanted, func(m store.Member) bool { return !m.Seat.Votes }); i >= 0 {
		return move{promote, wanted[i]}
	}
	return move{}
}

// settled reports whether these boxes have the voters that they would have if all of them answered.
func settled(members []store.Member) bool {
	var willing, voters int
	for _, m := range members {
		unwilling := m.NeverVote || m.Leaving
		if m.Seat.Name != "" && (unwilling || !m.Seat.Votes) {
			return false
		}
		willing, voters = willing+order(!unwilling), voters+order(m.Seat.Votes)
	}
	return voters == fullBench && willing >= fullBench || voters == 1 && willing < fullBench
}
