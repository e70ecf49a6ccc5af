package agent

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

type releaseQuery struct {
	Hold string `json:"hold,omitempty" jsonschema:"one of your holds; the default is all of them"`
}

type extendQuery struct {
	releaseQuery
	For string `json:"for" jsonschema:"how much later, such as 30m"`
}

type changed struct {
	Holds []protocol.Holder `json:"holds"`
	// Released and Withdrawn are only release's.
	Released  bool `json:"released,omitempty" jsonschema:"those holds have ended, and their cards are no longer yours"`
	Withdrawn int  `json:"withdrawn,omitempty" jsonschema:"how many of your requests have left the queue"`
}

// reservation is one that the agent has been told of.
type reservation struct {
	protocol.Grant
	lane string
}

func (s *session) reservations() []reservation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.holds)
}

func (s *session) held() (ids []lease.HoldID) {
	for _, r := range s.reservations() {
		ids = append(ids, r.Hold)
	}
	return ids
}

func (s *session) forget(id lease.HoldID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds = slices.DeleteFunc(s.holds, func(r reservation) bool { return r.Hold == id })
}

// change acts on this agent's own holds. The coordinator would allow any of its user's, and so those of other agents.
func (s *session) change(name string, act func(hold string) (protocol.Changed, error)) (changed, error) {
	name = strings.ToLower(strings.TrimSpace(name))
	holds := slices.DeleteFunc(s.held(), func(id lease.HoldID) bool { return !strings.HasPrefix(string(id), name) })
	report := changed{Holds: []protocol.Holder{}}
	if name != "" && len(holds) != 1 {
		return report, protocol.Errorf(protocol.NotAllowed, "%.100q is not a reservation that you have made and still have", name)
	}
	for _, id := range holds {
		reply, err := act(string(id))
		if protocol.HasCode(err, protocol.NotFound) {
			s.forget(id)
		} else if err != nil {
			return report, err
		}
		report.Holds = append(report.Holds, reply.Holds...)
	}
	return report, nil
}

func (s *session) extend(ctx context.Context, _ call, q extendQuery) (changed, error) {
	span, err := parseSpan("for", q.For, 0)
	if err != nil {
		return changed{}, err
	}
	report, err := s.change(q.Hold, func(hold string) (protocol.Changed, error) {
		return s.Client.Extend(ctx, protocol.Extend{Hold: hold, For: span})
	})
	if err == nil && len(report.Holds) == 0 {
		err = protocol.Errorf(protocol.NotFound, "you have no such reservation any more, so stop using its cards, and reserve again")
	}
	return report, err
}

func (s *session) release(ctx context.Context, _ call, q releaseQuery) (changed, error) {
	report, err := s.change(q.Hold, func(hold string) (protocol.Changed, error) {
		return s.Client.Release(ctx, protocol.Release{Hold: hold})
	})
	// The coordinator describes them as they were just before.
	for i := range report.Holds {
		h := &report.Holds[i]
		h.Verdict, h.Reason, h.Deadline, h.Overdue = lease.Dead, "you have released it", new(time.Now().UTC()), false
		report.Released = true
		s.forget(h.Hold)
	}
	if q.Hold == "" && err == nil {
		report.Withdrawn, err = s.dropParked()
	}
	return report, err
}
