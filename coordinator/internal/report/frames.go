package report

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/cards"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

const (
	// While anybody watches, the lab's cards are probed so often. A frame believes a probe for as long as frameTrust.
	surveyEvery = 2 * time.Second
	frameTrust  = 10 * time.Second

	quickestFrames, slowestFrames = 100 * time.Millisecond, 700 * time.Millisecond
)

// frame is one that is made once, and sent to all who watch.
type frame struct {
	*Encoded
	revision     int64
	probed, made time.Time
	// next is the earliest that another is made.
	next time.Time
}

// Watch streams the status whenever it changes. It waits for no probe but the first, so a hung tool on one box does not freeze the picture.
func (r *Reporter) Watch(ctx context.Context, _ peer.Peer, w *protocol.Watch, send func(protocol.Message)) error {
	if w.Queue < 0 {
		return errNegativeQueue
	}
	var last *frame
	err := r.Survey(ctx, cards.ForReport, everyBox, func(v *state.View, _ cards.Asks) error {
		r.surveyed, last = time.Now(), r.makeFrame(v, w.Queue)
		return nil
	})
	for err == nil {
		send(last.Encoded)
		state.Sleep(ctx, time.Until(last.next))
		last, err = r.nextFrame(ctx, w.Queue, last)
	}
	return err
}

func (r *Reporter) nextFrame(ctx context.Context, most int, last *frame) (next *frame, err error) {
	outdated := func(v *state.View, f *frame) bool {
		return v.Revision != f.revision || r.engine.Cards.Inventory(v).Taken != f.probed || time.Since(f.made) >= slowestFrames
	}
	// shared reports whether another watcher has had a newer one made.
	shared := func(v *state.View) bool {
		next = r.frames[most]
		return next != nil && next != last && (time.Now().Before(next.next) || !outdated(v, next))
	}
	var found bool
	err = r.box.Await(ctx, time.Until(last.made.Add(slowestFrames)), func(v *state.View) bool {
		found = shared(v)
		return found || outdated(v, last)
	})
	if err != nil || found {
		return next, err
	}
	err = r.box.Observe(ctx, func(v *state.View) error {
		if !shared(v) {
			r.keepProbing(v)
			next = r.makeFrame(v, most)
		}
		return nil
	})
	return next, cmp.Or(err, context.Cause(ctx))
}

func (r *Reporter) keepProbing(v *state.View) {
	if time.Since(r.surveyed) > surveyEvery {
		r.surveyed = time.Now()
		r.engine.Cards.Request(v)
		r.box.Go("survey", func(ctx context.Context) { _, _ = r.engine.Cards.Ask(ctx, cards.ForReport, everyBox) }) // a frame shows what has not answered
	}
}

func (r *Reporter) makeFrame(v *state.View, most int) *frame {
	began := time.Now()
	f := &frame{revision: v.Revision, probed: r.engine.Cards.Inventory(v).Taken, made: began}
	content := &protocol.Frame{Status: r.describeLab(v, nil, frameTrust, most), Revision: v.Revision}
	content.Status.Stamp()
	f.Encoded = encode(content)
	// Watchers have the lock for at most a tenth of the time, and are never left waiting for long.
	f.next = time.Now().Add(min(max(quickestFrames, 9*time.Since(began)), 3*time.Second))
	maps.DeleteFunc(r.frames, func(_ int, old *frame) bool { return time.Since(old.next) > slowestFrames })
	r.frames[most] = f
	return f
}
