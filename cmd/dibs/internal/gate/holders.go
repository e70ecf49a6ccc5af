package gate

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const (
	// promptly is how long a known holder's call, or the end of a reply, waits for the coordinator.
	promptly = time.Second
	// restartTime is how long any other call waits for it, even with no wait allowed: it may be a holder's first.
	restartTime = 10 * time.Second
	retryPause  = 200 * time.Millisecond
)

// holders tells a holder's calls from the rest. It asks the coordinator each time, and goes by its memory only if that does not answer.
type holders struct {
	life   context.Context
	client *client.Client
	cards  []string

	mu sync.Mutex
	// known has the holds that the coordinator has confirmed and has not said the end of, each with the last process that called for it.
	known map[lease.HoldID]lease.Process
}

func newHolders(life context.Context, options Options) *holders {
	return &holders{life: life, client: options.Client, cards: options.Cards, known: map[lease.HoldID]lease.Process{}}
}

type answer struct {
	holding protocol.Holding
	err     error
}

// identify waits out a coordinator that is away, unless the caller is a known holder. No card is granted meanwhile.
func (h *holders) identify(ctx context.Context, who caller, deadline time.Time) (protocol.Holding, error) {
	began := time.Now()
	var failure error = protocol.Errorf(protocol.Unavailable, "the coordinator does not answer").With("to see what is wrong:  dibs doctor")
	answers := make(chan answer, 1)
	// The question outlives the call, because it may be starting the next coordinator.
	go func() { answers <- h.ask(who) }()
	for {
		select {
		case a := <-answers:
			if a.err == nil {
				return a.holding, nil
			}
			failure = a.err
			time.AfterFunc(retryPause, func() {
				if ctx.Err() == nil {
					answers <- h.ask(who)
				}
			})
		case <-time.After(promptly):
		case <-ctx.Done():
			return protocol.Holding{}, ctx.Err()
		}
		if id, known := h.recall(who); known {
			return protocol.Holding{Hold: id}, nil
		}
		if time.Now().After(deadline) && time.Since(began) > restartTime {
			return protocol.Holding{}, failure
		}
	}
}

// ask tries the key alone first, which saves the search for the process.
func (h *holders) ask(who caller) answer {
	query := protocol.HoldingQuery{Cards: h.cards, Hold: who.key}
	if who.key != "" {
		if a := h.send(query); a.err != nil || a.holding.Hold != "" {
			return a
		}
	}
	query.Process = who.process()
	return h.send(query)
}

func (h *holders) send(query protocol.HoldingQuery) answer {
	holding, err := h.client.Holding(h.life, query)
	if err == nil && holding.Hold != "" {
		h.remember(holding.Hold, query.Process)
	}
	return answer{holding, err}
}

func (h *holders) remember(id lease.HoldID, p lease.Process) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, followed := h.known[id]
	if !followed || !p.IsZero() {
		h.known[id] = p
	}
	if !followed {
		go h.forgetAtEnd(id)
	}
}

func (h *holders) forgetAtEnd(id lease.HoldID) {
	h.client.Follow(h.life, id, func(protocol.News) {})
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.known, id)
}

func (h *holders) recall(who caller) (lease.HoldID, bool) {
	h.mu.Lock()
	known := maps.Clone(h.known)
	h.mu.Unlock()
	if _, found := known[who.key]; found {
		return who.key, true
	}
	p := who.process()
	if p.IsZero() {
		return "", false
	}
	for id, last := range known {
		if p == last || holder.Marked(p.PID, id) {
			return id, true
		}
	}
	return "", false
}
