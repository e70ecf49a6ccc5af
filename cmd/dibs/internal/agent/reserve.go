package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

type reserveQuery struct {
	choice
	For  string `json:"for,omitempty" jsonschema:"how long to hold them, such as 90m; the default is 1h"`
	Wait string `json:"wait,omitempty" jsonschema:"how long this call may wait; the default is 30s, and 0s does not join the queue"`
}

// outcome is how a call of reserve ends.
type outcome string

const (
	granted     outcome = "granted"
	waiting     outcome = "waiting"
	taken       outcome = "taken"
	undecidable outcome = "undecidable"
)

type reserved struct {
	Answer         outcome        `json:"answer" jsonschema:"only granted lets you use a card"`
	Lane           string         `json:"lane"`
	Reason         string         `json:"reason,omitempty"`
	Position       int            `json:"position,omitempty" jsonschema:"your place in the queue, which is kept for you"`
	EstimatedStart *time.Time     `json:"estimated_start,omitempty"`
	AlsoHolding    []lease.HoldID `json:"also_holding,omitempty" jsonschema:"your earlier reservations, which you still have unless their time is up"`

	Hold        lease.HoldID      `json:"hold,omitempty"`
	Cards       []string          `json:"cards,omitempty"`
	MemoryMiB   lease.MiB         `json:"memory_mib,omitempty" jsonschema:"your share of each card; absent if you have them whole"`
	Deadline    *time.Time        `json:"deadline,omitempty"`
	Environment map[string]string `json:"environment,omitempty" jsonschema:"set these for every command that uses the cards"`
	Unset       []string          `json:"unset,omitempty" jsonschema:"and remove these"`

	Blockers []protocol.Card `json:"blockers,omitempty" jsonschema:"the cards in the way, with the verdict on each holder"`
}

// request is a reservation on its way. It outlasts the call that made it, since no call can wait as long as a queue may take.
type request struct {
	protocol.Acquire
	withdraw context.CancelFunc
	standing atomic.Pointer[protocol.Waiting]
	// done is closed once grant and err are set.
	done  chan struct{}
	grant protocol.Grant
	err   error
	// parkings counts the times that it has been left for a later call.
	parkings int
}

func (s *session) reserve(ctx context.Context, by call, q reserveQuery) (reserved, error) {
	want, err1 := q.want(by.lane)
	span, err2 := parseSpan("for", q.For, time.Hour)
	patience, err3 := parseSpan("wait", q.Wait, usualWait)
	if err := cmp.Or(err1, err2, err3); err != nil {
		return reserved{}, err
	} else if span == 0 {
		return reserved{}, invalid("for must be longer than 0")
	}
	acquire := protocol.Acquire{ID: protocol.NewHoldID(), Want: want, Kind: lease.Reservation, For: span, Tethered: true, Within: s.Within}
	r, expiry := s.unpark(func(r *request) bool { return sameCards(r.Want, want) }), time.After(patience)
	// It has changed its mind, and would never hear of a grant to the old request.
	if _, err := s.dropParked(); err != nil {
		return reserved{}, err
	}
	if r == nil {
		if reason := s.behindOwn(ctx, want); reason != "" {
			return reserved{Answer: taken, Lane: want.Lane, Reason: reason, AlsoHolding: s.held()}, nil
		}
	}
	if r == nil && patience == 0 {
		acquire.Wait, expiry = &patience, nil
	}
	if r == nil {
		r = s.ask(by.lane, acquire)
	}
	select {
	case <-r.done:
	case <-expiry:
	case <-ctx.Done():
		s.park(r)
		return reserved{}, ctx.Err()
	}
	select {
	case <-r.done:
		return s.conclude(ctx, r, span)
	default:
		s.park(r)
	}
	report := reserved{Answer: waiting, Lane: want.Lane, AlsoHolding: s.held(), Reason: "the coordinator has not answered yet"}
	if w := r.standing.Load(); w != nil {
		report.Reason, report.Position, report.EstimatedStart = w.Reason, w.Position, protocol.OrNull(w.Start)
		// A waiter hears only of changes, so the ages in that reason are old.
		lab, _ := s.Client.ShortStatus(ctx, max(1, w.Position))
		if i := slices.IndexFunc(lab.Queue, func(q protocol.Queued) bool { return q.ID == r.ID }); i >= 0 {
			report.Reason, report.EstimatedStart = lab.Queue[i].Reason, lab.Queue[i].EstimatedStart
		}
		if report.Blockers, _ = s.blockers(ctx, want); len(report.Blockers) > 0 && doubtful(report.Blockers[len(report.Blockers)-1]) {
			report.Answer = undecidable
		}
	}
	return report, nil
}

// sameCards leaves out the note, which an agent is apt to reword.
func sameCards(a, b protocol.Want) bool {
	return a.Lane == b.Lane && a.Box == b.Box && a.Memory == b.Memory && a.Demands == b.Demands && a.Consent == b.Consent && max(a.Count, 1) == max(b.Count, 1) && slices.Equal(a.Cards, b.Cards)
}

func doubtful(c protocol.Card) bool {
	return c.State == lease.CardUndecidable || c.State == lease.CardFault
}

func (s *session) ask(lane string, acquire protocol.Acquire) *request {
	ctx, withdraw := context.WithCancel(client.As(s.life, s.callerIn(lane), s.hear))
	r := &request{Acquire: acquire, withdraw: withdraw, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		defer withdraw()
		r.grant, r.err = s.Client.Acquire(ctx, acquire, func(w protocol.Waiting) { r.standing.Store(&w) })
	}()
	return r
}

func (s *session) park(r *request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.parkings++
	parking := r.parkings
	s.parked = append(s.parked, r)
	time.AfterFunc(s.linger, func() {
		if s.unpark(func(other *request) bool { return other == r && r.parkings == parking }) != nil {
			_ = s.drop(r) // its deadline, or the agent's end, does the same
		}
	})
}

// unpark takes a request out, so that two calls at once never get the same cards.
func (s *session) unpark(match func(*request) bool) *request {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.parked, match)
	if i < 0 {
		return nil
	}
	r := s.parked[i]
	s.parked = slices.Delete(s.parked, i, i+1)
	return r
}

func (s *session) dropParked() (dropped int, err error) {
	for ; ; dropped++ {
		r := s.unpark(func(*request) bool { return true })
		if r == nil {
			return dropped, err
		}
		err = errors.Join(err, s.drop(r))
	}
}

// drop also gives back a grant that the agent has not heard of.
func (s *session) drop(r *request) error {
	r.withdraw()
	if <-r.done; r.err != nil {
		return nil
	}
	return s.Client.Withdraw(s.life, r.grant.Hold)
}

func (s *session) conclude(ctx context.Context, r *request, span time.Duration) (reserved, error) {
	report := reserved{Answer: granted, Lane: r.Lane, AlsoHolding: s.held()}
	switch {
	case protocol.HasCode(r.err, protocol.Unavailable):
		report.Answer, report.Reason = undecidable, r.err.Error()
		return report, nil
	case protocol.HasCode(r.err, protocol.Busy):
		report.Reason = r.err.Error()
		report.Blockers, report.Answer = s.blockers(ctx, r.Want)
		return report, nil
	case r.err != nil:
		return report, r.err
	}
	grant := r.grant
	// It may have run out, or been forced, while it was parked.
	if r.parkings > 0 {
		changed, err := s.Client.Extend(ctx, protocol.Extend{Hold: string(grant.Hold), For: max(span-time.Until(grant.Deadline), time.Millisecond)})
		if err != nil {
			return report, errors.Join(protocol.Errorf(protocol.Busy, "the cards were granted between two calls, and are no longer yours; reserve again: %w", err), s.drop(r))
		}
		grant.Deadline = *changed.Holds[0].Deadline
	}
	s.mu.Lock()
	s.holds = append(s.holds, reservation{grant, r.Lane})
	s.mu.Unlock()
	return s.withGrant(report, grant), nil
}

// withGrant adds all that the agent needs to use its cards.
func (s *session) withGrant(report reserved, grant protocol.Grant) reserved {
	report.Hold, report.Cards, report.MemoryMiB, report.Deadline, report.Reason = grant.Hold, lease.IDs(grant.Cards), grant.Memory, &grant.Deadline, grant.Notice
	if grant.Remote {
		report.Reason = "these cards are on another box, and commands here see no GPU; the hold is for calls to a server there, and submit runs a command there"
	}
	report.Environment = map[string]string{}
	for _, v := range s.Environment(grant) {
		if v.Value != "" || v.Blank {
			report.Environment[v.Name] = v.Value
		} else {
			report.Unset = append(report.Unset, v.Name)
		}
	}
	report.Environment["DIBS_LANE"] = report.Lane
	return report
}

// blockers returns a few of the cards of a request that are not free: those that can be judged last. The outcome is undecidable if any of them is.
func (s *session) blockers(ctx context.Context, want protocol.Want) (cards []protocol.Card, answer outcome) {
	all, err := s.Client.ShortStatus(ctx, 1)
	if err != nil || all.Stale != nil {
		return nil, undecidable
	}
	answer = taken
	for _, c := range cardsFor(want, all) {
		if c.State == lease.CardFree {
			continue
		}
		if cards = append(cards, c); doubtful(c) {
			answer = undecidable
		}
	}
	const mostListed = 2
	sure := slices.DeleteFunc(slices.Clone(cards), doubtful)
	cards = slices.DeleteFunc(cards, func(c protocol.Card) bool { return !doubtful(c) })
	return withoutRemedies(slices.Concat(cards[:min(len(cards), mostListed)], sure[:min(len(sure), mostListed)])), answer
}

// cardsFor returns those that a request names, or else all of its box.
func cardsFor(want protocol.Want, all protocol.Status) []protocol.Card {
	box := cmp.Or(want.Box, all.Boxes[0].Name)
	return slices.DeleteFunc(slices.Clone(all.Cards), func(c protocol.Card) bool {
		names := func(name string) bool {
			return strings.EqualFold(name, c.ID) || strings.EqualFold(box+"/"+name, c.ID) || c.UUID != nil && strings.EqualFold(name, *c.UUID)
		}
		return !slices.ContainsFunc(want.Cards, names) && (len(want.Cards) > 0 || !strings.EqualFold(c.Box, box))
	})
}
