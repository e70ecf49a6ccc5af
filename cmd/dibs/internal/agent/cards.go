package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// kind is what reserve, submit and check share.
type kind struct {
	GPUs      int    `json:"gpus,omitempty" jsonschema:"any so many cards; the default is 1"`
	AllGPUs   bool   `json:"all_gpus,omitempty" jsonschema:"every card of the box that would do"`
	Model     string `json:"model,omitempty" jsonschema:"only these models, such as A100,H100"`
	MinMemory string `json:"min_mem,omitempty" jsonschema:"only cards of at least this size, such as 40G"`
	Linked    bool   `json:"linked,omitempty" jsonschema:"only cards that NVLink joins"`
	CPUs      int    `json:"cpus,omitempty" jsonschema:"so many of the box's cores too"`
	RAM       string `json:"ram,omitempty" jsonschema:"this much of the box's RAM too, such as 64G"`
}

func (k kind) demands() (lease.Demands, error) {
	size, err1 := parseMemory("min_mem", k.MinMemory)
	ram, err2 := parseMemory("ram", k.RAM)
	return lease.Demands{Model: k.Model, MinMemory: size, Linked: k.Linked, All: k.AllGPUs, Resources: lease.Resources{CPUs: k.CPUs, RAM: ram}}, cmp.Or(err1, err2)
}

// choice is what reserve and submit share.
type choice struct {
	kind
	GPU         string `json:"gpu,omitempty" jsonschema:"a string that names the cards, with commas between them: 0,1 or 0-3 or atlas/0"`
	Memory      string `json:"mem,omitempty" jsonschema:"share each card, and stay within this much of its memory, such as 8G; leave it out for whole cards"`
	Box         string `json:"box,omitempty" jsonschema:"another box of the lab"`
	Lane        string `json:"lane,omitempty" jsonschema:"your line of work; the default is one of your own"`
	Note        string `json:"note,omitempty" jsonschema:"tells others what the cards are for"`
	IdleTimeout string `json:"idle_timeout,omitempty" jsonschema:"end it, and your processes on its cards, once they have been idle this long, such as 30m"`
}

func (c choice) want(lane string) (protocol.Want, error) {
	memory, err := parseMemory("mem", c.Memory)
	demands, malformed := c.demands()
	cards, misnamed := config.ParseCards(c.GPU)
	if misnamed != nil {
		err = invalid("gpu: %w", misnamed)
	}
	want := protocol.Want{Lane: cmp.Or(strings.TrimSpace(c.Lane), lane), Note: c.Note, Cards: cards, Count: c.GPUs, Box: c.Box, Memory: memory, Demands: demands}
	var unread error
	want.IdleTimeout, unread = parseSpan("idle_timeout", c.IdleTimeout, 0)
	return want, cmp.Or(err, malformed, unread, want.Validate())
}

func parseMemory(name, text string) (lease.MiB, error) {
	if text == "" {
		return 0, nil
	}
	amount, err := config.ParseMemory(text)
	if err != nil {
		return 0, invalid("%s: %w", name, err)
	}
	return lease.MiB(amount), nil
}

// Most clients give up on a tool after a minute.
const usualWait = 30 * time.Second

func parseSpan(name, text string, fallback time.Duration) (time.Duration, error) {
	if text == "" {
		return fallback, nil
	}
	span, err := config.ParseDuration(text)
	if err != nil {
		return 0, invalid("%s: %w", name, err)
	}
	return span, nil
}

func withoutRemedies(cards []protocol.Card) []protocol.Card {
	for i := range cards {
		cards[i].Remedies = nil
	}
	return cards
}

type statusQuery struct {
	Box string `json:"box,omitempty" jsonschema:"list only this box's cards and queue"`
}

type status struct {
	Lane     string             `json:"lane" jsonschema:"your own lane"`
	Boxes    []protocol.Box     `json:"boxes"`
	Cards    []protocol.Card    `json:"cards"`
	Queue    []protocol.Queued  `json:"queue" jsonschema:"the first 20 requests, and the first 20 of your own; each box says how many it has"`
	Bookings []protocol.Booking `json:"bookings,omitempty"`
	Stale    string             `json:"stale,omitempty" jsonschema:"set if the rest is only the last known state, and nothing can be granted"`
}

func (s *session) status(ctx context.Context, by call, q statusQuery) (status, error) {
	const mostListed = 20
	all, err := s.Client.Status(ctx)
	if err != nil {
		return status{}, err
	}
	other := func(box string) bool { return q.Box != "" && !strings.EqualFold(box, q.Box) }
	if !slices.ContainsFunc(all.Boxes, func(b protocol.Box) bool { return !other(b.Name) }) {
		return status{}, invalid("there is no box %.100q", q.Box)
	}
	report := status{Lane: by.lane, Boxes: all.Boxes, Bookings: all.Bookings, Queue: []protocol.Queued{}}
	report.Cards = withoutRemedies(slices.DeleteFunc(all.Cards, func(c protocol.Card) bool { return other(c.Box) }))
	own := 0
	for _, request := range slices.DeleteFunc(all.Queue, func(r protocol.Queued) bool { return other(r.Box) }) {
		if request.Lane == by.lane {
			own++
		}
		if len(report.Queue) < mostListed || request.Lane == by.lane && own <= mostListed {
			report.Queue = append(report.Queue, request)
		}
	}
	if all.Stale != nil {
		report.Stale = all.Stale.Reason
	}
	return report, nil
}

type checkQuery struct {
	kind
	GPU    string `json:"gpu,omitempty" jsonschema:"a string that names one card: 0 or atlas/0; the default is any of this box"`
	Memory string `json:"mem,omitempty" jsonschema:"ask about a share of this size, such as 8G"`
	Box    string `json:"box,omitempty" jsonschema:"another box of the lab"`
	Lane   string `json:"lane,omitempty" jsonschema:"the lane whose holds count as yours"`
}

type checked struct {
	Answer protocol.Answer `json:"answer" jsonschema:"yours means reserved by you, with no job on it; undecidable is never free"`
	Reason string          `json:"reason"`
	Cards  []protocol.Card `json:"cards" jsonschema:"the cards that the answer is about"`
}

func (s *session) check(ctx context.Context, by call, q checkQuery) (checked, error) {
	memory, err1 := parseMemory("mem", q.Memory)
	demands, err2 := q.demands()
	if err := cmp.Or(err1, err2); err != nil {
		return checked{}, err
	}
	check := protocol.Check{Card: q.GPU, Box: q.Box, Lane: cmp.Or(q.Lane, by.lane), Memory: memory, Count: q.GPUs, Demands: demands}
	reply, err := s.Client.Check(ctx, check)
	// To the coordinator, a card that the lane's own job is using is the lane's too.
	if reply.Answer == protocol.Yours {
		reply.Cards = slices.DeleteFunc(reply.Cards, func(c protocol.Card) bool {
			return slices.ContainsFunc(c.Holders, func(h protocol.Holder) bool { return h.Kind.Kept() && h.Lane == check.Lane && h.Hold != s.Within })
		})
		if len(reply.Cards) == 0 {
			check.Lane = string(protocol.NewHoldID())
			reply, err = s.Client.Check(ctx, check)
		}
	}
	if protocol.HasCode(err, protocol.Unavailable) {
		return checked{Answer: protocol.CannotDecide, Reason: err.Error(), Cards: []protocol.Card{}}, nil
	}
	report := checked{Answer: reply.Answer, Reason: cmp.Or(reply.Reason, "the first probe of the cards has not answered yet"), Cards: withoutRemedies(reply.Cards)}
	if len(reply.Cards) > 0 {
		report.Reason = reply.Cards[0].ID + " is " + reply.Cards[0].Reason
	}
	return report, err
}
