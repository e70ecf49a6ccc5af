package gate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// lane is that of every hold of the gate's. In the caller's lane, check would tell that whole lane that the card is theirs.
const lane = "gate"

// call is one from a caller who does not hold the cards.
type call struct {
	process  lease.Process
	note     string
	holding  protocol.Holding
	deadline time.Time
}

// turn is a request of the gate's own, and then its hold. One caller's parallel calls share it.
type turn struct {
	id     lease.HoldID
	caller lease.Process
	// life ends when the turn is refused, given back, or released by a person.
	life context.Context
	end  context.CancelFunc
	// decided is closed once it is granted or refused, and err then says which.
	decided chan struct{}
	err     error

	// The lock of turns guards these. joined counts the calls so far, and calls those that have not left.
	joined, calls int
}

func (t *turn) isDecided() bool {
	select {
	case <-t.decided:
		return true
	default:
		return false
	}
}

// turns has the gate's own holds.
type turns struct {
	life   context.Context
	client *client.Client
	want   protocol.Want
	// linger is how long a turn is kept for its caller's next call, while nobody waits.
	linger time.Duration

	mu sync.Mutex
	// latest has each caller's last turn. Callers whose processes cannot be seen count as one.
	latest map[lease.Process]*turn
}

func newTurns(life context.Context, options Options) *turns {
	ts := &turns{life: life, client: options.Client, latest: map[lease.Process]*turn{}}
	ts.want = protocol.Want{Lane: lane, Cards: options.Cards, Demands: lease.Demands{All: len(options.Cards) == 0}}
	// Unless dibs knows of the server, the server's own memory makes the card busy.
	ts.want.DespiteBusy = !options.Runtime.Configured()
	// The end of each hold unloads the model, which the next call would have to load again.
	if options.Runtime.Unload {
		ts.linger = 10 * time.Second
	}
	return ts
}

// take returns a granted turn, which the caller must leave.
func (ts *turns) take(ctx context.Context, c call) (*turn, error) {
	if c.holding.InTheWay != "" {
		c.deadline = time.Now()
	}
	for {
		t, shared := ts.join(c)
		select {
		case <-t.decided:
		case <-ctx.Done():
			ts.leave(t)
			return nil, ctx.Err()
		}
		if t.err == nil {
			return t, nil
		}
		ts.leave(t)
		switch {
		case !protocol.HasCode(t.err, protocol.Busy):
			return nil, t.err
		case c.holding.InTheWay != "":
			return nil, protocol.Errorf(protocol.Impossible, "%w; this call is from hold %s, whose cards an earlier request may need too, so waiting could deadlock", t.err, c.holding.InTheWay).
				With("ask for the server's cards in the outer command:  dibs run --gpu IDs -- ...")
		case !shared || time.Now().After(c.deadline):
			return nil, t.err
		}
		// It was an earlier call's wait that ran out.
	}
}

// join lets no call into a granted turn while anybody else waits. Calls that overlap could otherwise keep the cards for ever.
func (ts *turns) join(c call) (t *turn, shared bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t = ts.latest[c.process]
	shared = t != nil && t.life.Err() == nil && (!t.isDecided() || !othersWait(c.holding, t))
	if !shared {
		t = &turn{id: protocol.NewHoldID(), caller: c.process, decided: make(chan struct{})}
		t.life, t.end = context.WithCancel(ts.life)
		ts.latest[c.process] = t
		go ts.hold(t, c)
	}
	t.joined++
	t.calls++
	return t, shared
}

func othersWait(holding protocol.Holding, t *turn) bool {
	return slices.ContainsFunc(holding.Waiting, func(id lease.HoldID) bool { return id != t.id })
}

// hold sees a turn through. It is a reservation for the gate's process, and so ends if the gate dies.
func (ts *turns) hold(t *turn, c call) {
	request := protocol.Acquire{Want: ts.want, ID: t.id, Kind: lease.Reservation, Self: true, Brief: true, Program: "dibs gate"}
	request.Note = c.note
	request.Wait = new(max(0, time.Until(c.deadline)))
	_, t.err = ts.client.Acquire(t.life, request, nil)
	if t.err != nil {
		t.end()
	}
	close(t.decided)
	if protocol.HasCode(t.err, protocol.Busy) {
		return
	}
	if t.err == nil {
		ts.client.Follow(t.life, t.id, func(protocol.News) {})
		t.end()
	}
	// A request that failed may have been granted all the same. Either would stay for as long as the gate lives.
	for ts.life.Err() == nil && ts.client.Withdraw(ts.life, t.id) != nil {
		time.Sleep(promptly)
	}
}

func (ts *turns) leave(t *turn) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.calls--
	switch {
	case t.calls > 0:
	case ts.linger > 0 && t.isDecided() && t.life.Err() == nil:
		go ts.keep(t, t.joined)
	default:
		ts.giveBack(t)
	}
}

// keep gives back an idle turn once somebody waits or its time is up, unless a call has joined it since.
func (ts *turns) keep(t *turn, joined int) {
	for until := time.Now().Add(ts.linger); ; time.Sleep(retryPause) {
		holding, err := ts.client.Holding(t.life, protocol.HoldingQuery{Cards: ts.want.Cards})
		due := err != nil || othersWait(holding, t) || time.Now().After(until)
		ts.mu.Lock()
		idle := t.joined == joined
		if idle && due {
			ts.giveBack(t)
		}
		ts.mu.Unlock()
		if !idle || due {
			return
		}
	}
}

// giveBack runs under the lock, so that the next call does not find the cards held by a turn that is over.
func (ts *turns) giveBack(t *turn) {
	if ts.latest[t.caller] == t {
		delete(ts.latest, t.caller)
	}
	if t.isDecided() && t.life.Err() == nil {
		ctx, cancel := context.WithTimeout(ts.life, promptly)
		defer cancel()
		_ = ts.client.Withdraw(ctx, t.id) // hold goes on trying
	}
	t.end()
}
