package lab

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000")
	os.Exit(m.Run())
}

// model is a lab in which each move takes effect at once.
type model struct {
	cluster
	silent map[lease.BoxID]bool
}

func (m *model) count(keep func(store.Member) bool) int {
	return len(slices.DeleteFunc(slices.Clone(m.members), func(member store.Member) bool { return !keep(member) }))
}

func (m *model) voters() int {
	return m.count(func(member store.Member) bool { return member.Seat.Votes })
}

func (m *model) answering() int {
	return m.count(func(member store.Member) bool { return member.Seat.Votes && !m.silent[member.Box] })
}

func (m *model) hasQuorum() bool { return m.answering() > m.voters()/2 }

// steer makes moves until there are none. It stops at one that etcd would refuse because it costs the quorum.
func (m *model) steer(t *rapid.T) (rested bool) {
	for range 20 {
		next := m.next()
		if next.act == rest {
			return true
		}
		member := store.Roster{Members: m.members}.Member(next.to.Box)
		before := *member
		switch next.act {
		case addLearner:
			member.Seat.Name = string(member.Box)
		case promote:
			member.Seat.Votes = true
		case unseat:
			member.Seat = store.Seat{}
		default:
			m.leader = member.Box
		}
		if next.act != unseat && (m.silent[member.Box] || member.NeverVote || member.Leaving) {
			t.Fatalf("move %d is to %+v", next.act, *member)
		}
		if next.act == unseat && member.Box == m.leader || m.voters() == 0 {
			t.Fatal("the leader unseated itself")
		}
		if !m.hasQuorum() {
			*member = before
			return false
		}
	}
	t.Fatal("the moves never end")
	return false
}

func TestVotersSettleAtOneOrThree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{silent: map[lease.BoxID]bool{}}
		m.members, m.leader = []store.Member{{Box: "0", Seat: store.Seat{Name: "0", Votes: true}}}, "0"
		m.reachable = func(box lease.BoxID) bool { return !m.silent[box] }
		m.started, m.recent = m.reachable, m.reachable
		anyone := func(t *rapid.T) *store.Member { return &m.members[rapid.IntRange(0, len(m.members)-1).Draw(t, "box")] }
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				m.members = append(m.members, store.Member{Box: lease.BoxID(fmt.Sprint(len(m.members))), NeverVote: rapid.Bool().Draw(t, "never")})
			},
			"leave": func(t *rapid.T) { member := anyone(t); member.Leaving = !member.Leaving },
			"silence": func(t *rapid.T) {
				box := anyone(t).Box
				if m.silent[box] = !m.silent[box]; box == m.leader || !m.hasQuorum() {
					m.silent[box] = false
				}
			},
			"": func(t *rapid.T) {
				able := func(member store.Member) bool { return !member.NeverVote && !member.Leaving && !m.silent[member.Box] }
				if !m.steer(t) || m.count(able) == 0 {
					return
				}
				if voters := m.voters(); voters != 1 && voters != fullBench || m.count(able) >= fullBench && voters != fullBench {
					t.Fatalf("%d voters among %+v", voters, m.members)
				}
				if m.count(func(member store.Member) bool { return m.silent[member.Box] }) == 0 && !settled(m.members) {
					t.Fatalf("every box answers, and yet these are not settled: %+v", m.members)
				}
			},
		})
	})
}

func TestMissedGreetingsUndoNoStepTowardThreeVoters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{silent: map[lease.BoxID]bool{}}
		m.members, m.leader = []store.Member{{Box: "0", Seat: store.Seat{Name: "0", Votes: true}}}, "0"
		for range rapid.IntRange(2, 4).Draw(t, "others") {
			m.members = append(m.members, store.Member{Box: lease.BoxID(fmt.Sprint(len(m.members)))})
		}
		roster := store.Roster{Members: m.members}
		m.reachable = func(box lease.BoxID) bool { return !m.silent[box] }
		m.recent = func(lease.BoxID) bool { return true }
		m.started = func(box lease.BoxID) bool { return roster.Member(box).Seat.Name != "" }
		for range rapid.IntRange(1, 20).Draw(t, "rolls") {
			for _, other := range m.members[1:] {
				m.silent[other.Box] = rapid.Bool().Draw(t, "missed")
			}
			switch next := m.next(); {
			case next.act == rest:
			case next.act == addLearner && !m.silent[next.to.Box]:
				roster.Member(next.to.Box).Seat.Name = string(next.to.Box)
			case next.act == promote && !m.silent[next.to.Box]:
				roster.Member(next.to.Box).Seat.Votes = true
			default:
				t.Fatalf("move %d is to %+v, with these silent: %v", next.act, next.to, m.silent)
			}
		}
		if clear(m.silent); !m.steer(t) || m.voters() != fullBench {
			t.Fatalf("every box answers, and yet there are %d voters", m.voters())
		}
	})
}

func TestNoLearnerIsAddedOnTheStrengthOfAQuietBox(t *testing.T) {
	c := cluster{
		members: []store.Member{{Box: "leader", Seat: store.Seat{Name: "leader", Votes: true}}, {Box: "up"}, {Box: "quiet"}}, leader: "leader",
		reachable: func(box lease.BoxID) bool { return box != "quiet" },
		recent:    func(lease.BoxID) bool { return true },
	}
	if next := c.next(); next.act != rest {
		t.Fatalf("move %d is to %+v", next.act, next.to)
	}
}
