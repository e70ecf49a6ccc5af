package lab

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// hello is both a greeting and its answer. It carries the roster to a box that cannot
// read it from the store, because it knows only voters that are gone or outdated.
type hello struct {
	protocol.Envelope
	Box    lease.BoxID  `json:"box"`
	Roster store.Roster `json:"roster"`
	// Leads says that the box's member is the leader, and Copy that it is running.
	Leads bool `json:"leads,omitempty"`
	Copy  bool `json:"copy,omitempty"`
	// Lag is how long its disk takes to sync a write. It is zero from a box that has not timed that.
	Lag time.Duration `json:"lag_ns,omitempty"`
}

func (l *Link) hello() *hello {
	h := &hello{Box: l.Identity().ID, Roster: l.membership.Load().Roster}
	if member := l.member.Load(); member != nil {
		h.Leads, h.Copy, h.Lag = member.Leads(), member.Running(), l.disk.lag()
	}
	return h
}

func (l *Link) answerHello(_ context.Context, peer *x509.Certificate, greeting *hello) (*hello, error) {
	if l.isMember(peer) {
		l.learn(greeting.Roster)
		return l.hello(), nil
	}
	// It is told nothing else. One that is merely unknown may have joined since this box last heard.
	if roster := l.membership.Load().Roster; slices.Contains(roster.Removed, greeting.Box) && roster.After(greeting.Roster.RosterVersion) {
		return nil, protocol.Errorf(protocol.NotAllowed, "this box was removed from the lab")
	}
	return nil, errStranger
}

var errStranger error = protocol.Errorf(protocol.NotFound, "its roster does not list this box")

// call is the outcome of greeting a member.
type call struct {
	store.Member
	answer hello
	err    error
}

// callRoll greets members, all at once. This box answers for itself.
func (l *Link) callRoll(ctx context.Context, members []store.Member) []call {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	calls := make([]call, len(members))
	var calling sync.WaitGroup
	for i, member := range members {
		if calls[i].Member = member; member.Box == l.Identity().ID {
			calls[i].answer = *l.hello()
		} else if l.Kind() == protocol.EmbeddedStore {
			calling.Go(func() { calls[i].answer, calls[i].err = l.greet(ctx, member) })
		}
	}
	calling.Wait()
	return calls
}

func (l *Link) greet(ctx context.Context, member store.Member) (answer hello, err error) {
	greeting := l.hello()
	switch err = l.post(ctx, member, routeHello, greeting, &answer); {
	case err == nil:
		l.learn(answer.Roster)
	case protocol.HasCode(err, protocol.NotAllowed):
		var news bool
		_ = l.save(func(m *membership) bool {
			news = !m.Removed && m.Roster.Lab == greeting.Roster.Lab && m.Roster.RosterVersion == greeting.Roster.RosterVersion
			m.Removed = true
			return news
		})
		if news {
			l.cut()
		}
	}
	return answer, err
}

// greetSilent has the voters look for the boxes that are not heard from. After a recovery those
// may have a quorum among themselves, in a store that has been replaced, and would never ask.
func (l *Link) greetSilent(ctx context.Context) {
	m := l.membership.Load()
	if !l.self(m).Seat.Votes {
		return
	}
	var speaking []lease.BoxID
	if conn, err := l.online(); err == nil {
		speaking, _ = store.Speaking(ctx, conn.Client)
	}
	l.callRoll(ctx, slices.DeleteFunc(slices.Clone(m.Roster.Members), func(member store.Member) bool { return slices.Contains(speaking, member.Box) }))
}

func (l *Link) noQuorum(calls []call) error {
	var voters int
	var missing, others []string
	for _, c := range calls {
		if c.Seat.Votes {
			voters++
		}
		switch {
		case c.Seat.Votes && c.err != nil:
			missing = append(missing, fmt.Sprintf("%s (%s: %v)", c.Name, c.Address, c.err))
		case c.Seat.Votes && !c.answer.Copy:
			missing = append(missing, c.Name+" (its etcd member is not running)")
		case c.err != nil:
			others = append(others, c.Name)
		}
	}
	text := fmt.Sprintf("of its %d voters, these are missing: %s", voters, strings.Join(missing, ", "))
	switch {
	case len(missing) == 0:
		text = "its voters answer, but have no leader yet; they may be cut off from each other"
	case voters == 1:
		text = "its one voter is missing: " + missing[0]
	}
	if len(others) > 0 {
		text += "; also missing: " + strings.Join(others, ", ")
	}
	failure := protocol.Errorf(protocol.Unavailable, "the lab has no quorum, so nothing is granted: %s", text)
	if problem := l.Problem(); problem != nil {
		failure = failure.With("on this box: " + problem.Error()).With(protocol.AsError(problem, protocol.Failed).Remedies...)
	}
	if slices.ContainsFunc(calls, func(c call) bool { return protocol.HasCode(c.err, protocol.NotFound) }) {
		return failure.With("if the lab was rebuilt from a backup older than this box's join, join again after:  dibs lab leave --force")
	}
	return failure.With("running jobs carry on; to bring a box back, run there:  dibs serve --detach", "only if the lab's administrator has seen that a majority of the voters is gone for good, and not just out of reach:  dibs lab recover")
}
