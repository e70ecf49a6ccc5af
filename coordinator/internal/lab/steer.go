package lab

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/dibs-gpu/dibs/coordinator/internal/embedded"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// steer is the leader's chore: it keeps etcd's members as the roster calls for. A step that is cut short is found and finished by the next leader.
func (l *Link) steer(ctx context.Context) {
	const quickTries = 30
	for range quickTries {
		member := l.member.Load()
		if member == nil || !member.Leads() {
			return
		}
		stepping, cancel := context.WithTimeout(ctx, 5*time.Second)
		done, err := l.step(stepping, member)
		if cancel(); err != nil {
			l.Log.Debug("cannot change the voters yet", "error", err)
		}
		if done || !pause(ctx, 50*time.Millisecond) {
			return
		}
	}
}

// grace is how long a box that has stopped answering is still planned with. It is less than a leaving voter waits for its successor.
const grace = 15 * time.Second

var errOutdated = errors.New("the roster changed meanwhile")

func (l *Link) step(ctx context.Context, member *seated) (done bool, err error) {
	conn := l.local(member.Server)
	defer conn.Close()
	etcd := conn.Client
	// The roster is read first: a seat in it is then sure to be in the list, unless it has been removed.
	roster, err := store.ReadRoster(ctx, etcd)
	if err != nil {
		return true, err
	}
	list, err := etcd.MemberList(ctx)
	if err != nil {
		return true, err
	}
	peerOf := func(m store.Member) *etcdserverpb.Member {
		if i := slices.IndexFunc(list.Members, func(p *etcdserverpb.Member) bool { return p.ID == m.Seat.ID }); i >= 0 {
			return list.Members[i]
		}
		return nil
	}
	reseat := func(m store.Member, seat store.Seat) error {
		edited, err := store.EditRoster(ctx, etcd, func(r *store.Roster) error {
			if now := r.Member(m.Box); now != nil && now.Seat == m.Seat {
				now.Seat = seat
				return nil
			}
			return errOutdated
		})
		if err == nil {
			l.Log.Info("a box's part in the lab has changed", "box", m.Name, "role", roleOf(seat))
			l.learn(edited)
		}
		return err
	}

	for _, m := range roster.Members {
		switch peer, url := peerOf(m), embedded.PeerURL(m.Address).String(); {
		case m.Seat.Name == "":
		case peer == nil:
			return false, reseat(m, store.Seat{})
		case peer.IsLearner == m.Seat.Votes:
			return false, reseat(m, store.Seat{Name: m.Seat.Name, ID: m.Seat.ID, Votes: !peer.IsLearner})
		case !slices.Contains(peer.PeerURLs, url):
			_, err := etcd.MemberUpdate(ctx, peer.ID, []string{url})
			return false, err
		}
	}
	for _, peer := range list.Members {
		if !slices.ContainsFunc(roster.Members, func(m store.Member) bool { return m.Seat.ID == peer.ID }) {
			_, err := etcd.MemberRemove(ctx, peer.ID)
			return false, err
		}
	}
	if settled(roster.Members) {
		return true, nil
	}

	calls := l.callRoll(ctx, roster.Members)
	maps.DeleteFunc(l.answered, func(_ lease.BoxID, at time.Time) bool { return time.Since(at) > grace })
	for _, c := range calls {
		if c.err == nil {
			l.answered[c.Box] = time.Now()
		}
	}
	next := cluster{
		members: roster.Members, leader: l.Identity().ID,
		reachable: func(box lease.BoxID) bool {
			return slices.ContainsFunc(calls, func(c call) bool { return c.Box == box && c.err == nil })
		},
		recent:  func(box lease.BoxID) bool { return !l.answered[box].IsZero() },
		started: func(box lease.BoxID) bool { return peerOf(*roster.Member(box)).GetName() != "" },
	}.next()
	switch next.act {
	case rest:
		return !slices.ContainsFunc(list.Members, (*etcdserverpb.Member).GetIsLearner), nil
	case addLearner:
		added, err := etcd.MemberAddAsLearner(ctx, []string{embedded.PeerURL(next.to.Address).String()})
		if err != nil {
			return false, err
		}
		return false, reseat(next.to, store.Seat{Name: newSeatName(), ID: added.Member.ID})
	case promote:
		_, err = etcd.MemberPromote(ctx, next.to.Seat.ID)
	case unseat:
		_, err = etcd.MemberRemove(ctx, next.to.Seat.ID)
	case handOver:
		err = member.HandOver(ctx, next.to.Seat.ID)
	}
	return false, err
}
