// Package report answers questions, and tells the webhook of events.
// It reads the view that a pass has published, and never has a *state.Tx, so a question changes nothing.
package report

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/cards"
	"github.com/dibs-gpu/dibs/coordinator/internal/engine"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/internal/webhook"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Reporter has only its own state: the alarms that stand, and what watchers share.
type Reporter struct {
	box     *state.Box
	engine  *engine.Engine
	webhook *webhook.Sender

	// The box's lock guards these.
	alarms   map[string]*alarm
	surveyed time.Time
	// frames has the last one for each length of queue that is being watched.
	frames map[int]*frame
}

// New takes a nil sender if there is no webhook.
func New(box *state.Box, e *engine.Engine, sender *webhook.Sender) *Reporter {
	return &Reporter{box: box, engine: e, webhook: sender, alarms: map[string]*alarm{}, frames: map[int]*frame{}}
}

// Survey runs read after a new probe of this box and of those in among, and a new look at the waiters.
func (r *Reporter) Survey(ctx context.Context, p cards.Patience, among func(*state.View, lease.BoxID) bool, read func(*state.View, cards.Asks) error) error {
	asks, err := r.engine.Cards.Survey(ctx, p, among)
	if err != nil {
		return err
	}
	r.engine.Holds.AskForReview()
	return r.box.Observe(ctx, func(v *state.View) error { return read(v, asks) })
}

func everyBox(*state.View, lease.BoxID) bool { return true }

// Encoded is a reply, or a piece of one, that is JSON already.
type Encoded struct {
	protocol.Envelope
	// Bytes does its work at the first call, which need not have the lock.
	Bytes func() []byte
}

func encode(message protocol.Message) *Encoded {
	message.Stamp()
	return &Encoded{Bytes: sync.OnceValue(func() []byte {
		data, _ := json.Marshal(message) // it has only plain fields
		return append(data, '\n')
	})}
}
