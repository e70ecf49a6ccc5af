package lab

import (
	"context"
	"fmt"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

func roleOf(seat store.Seat) protocol.Role {
	switch {
	case seat.Votes:
		return protocol.Voter
	case seat.Name != "":
		return protocol.Learner
	default:
		return protocol.Client
	}
}

// Members calls every box, and describes the lab. up lists the boxes that the store hears from, and counts only on an external etcd, whose boxes are not called.
func (l *Link) Members(ctx context.Context, quorum bool, up []lease.BoxID) *protocol.Lab {
	m, self := l.membership.Load(), l.Identity()
	lab := &protocol.Lab{Store: m.kind(), Quorum: quorum}
	members := m.Roster.Members
	if m.Removed || m.Roster.Member(self.ID) == nil {
		members = []store.Member{{Box: self.ID, Name: self.Name, Seat: store.Seat{Votes: lab.Store == protocol.OwnStore}}}
	}
	var voters, answering int
	for _, c := range l.callRoll(ctx, members) {
		member := protocol.Member{
			Name: c.Name, State: protocol.BoxSilent, Role: roleOf(c.Seat), Address: protocol.OrNull(c.Address),
			Self: c.Box == self.ID, Leader: quorum && c.answer.Leads, NeverVote: c.NeverVote,
		}
		switch {
		case c.err != nil:
			member.Problem = c.err.Error()
		case member.Self && l.Problem() != nil:
			member.Problem = l.Problem().Error()
			lab.Notices = append(lab.Notices, protocol.AsError(l.Problem(), protocol.Failed).Remedies...)
		case c.Seat.Votes && !c.answer.Copy && c.Address != "":
			member.Problem = "its etcd member is not running"
		case c.answer.Lag > slowSync:
			member.Problem = slowDisk(c.answer.Lag)
		}
		if member.Self || c.err == nil && (lab.Store == protocol.EmbeddedStore || slices.Contains(up, c.Box)) {
			member.State = protocol.BoxUp
		}
		voters, answering = voters+order(c.Seat.Votes), answering+order(c.Seat.Votes && c.answer.Copy)
		lab.Members = append(lab.Members, member)
	}
	if lab.Store != protocol.ExternalStore {
		lab.Survives = new(max(0, answering-(voters/2+1)) * order(quorum))
	}
	if lab.Store == protocol.EmbeddedStore && quorum {
		lab.Notices = append(lab.Notices, advice(m.Roster, voters, answering, slices.ContainsFunc(lab.Members, isSilent))...)
	}
	return lab
}

func isSilent(m protocol.Member) bool { return m.State == protocol.BoxSilent }

func advice(roster store.Roster, voters, answering int, anySilent bool) []string {
	switch {
	case answering < voters:
		return []string{"bring the missing voter back or, if it is gone for good:  dibs lab remove BOX"}
	case !settled(roster.Members) && anySilent:
		return []string{"a silent box gets no vote: bring it back or, if it is gone for good:  dibs lab remove BOX"}
	case !settled(roster.Members):
		return []string{"the voters are being changed, which takes a few seconds"}
	case voters < fullBench:
		return []string{fmt.Sprintf("with %d boxes that may vote, the lab would survive the loss of one", fullBench)}
	default:
		return nil
	}
}
