package holds

import (
	"context"
	"fmt"

	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/host"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// follower is a client that wants news of a hold.
type follower struct {
	hold lease.HoldID
	// run is the client's own id. It differs from hold for a run that is nested in that.
	run  lease.HoldID
	news chan protocol.News
}

// Follow streams the news of a hold, until it ends.
func (m *Manager) Follow(ctx context.Context, who peer.Peer, request *protocol.Follow, send func(protocol.Message)) error {
	f := &follower{hold: request.Hold, run: request.Hold, news: make(chan protocol.News, 16)}
	var run innerRun
	if inner := request.Inner; inner != nil {
		run = innerRun{id: inner.ID, keeper: m.box.Host.Localize(inner.Keeper, who.PID), lineage: m.box.Host.Lineage(who.PID), cards: inner.Cards}
		f.run = inner.ID
	}
	err := m.box.Do(ctx, func(tx *state.Tx) error {
		m.followers[f] = struct{}{}
		if tx.Current() {
			m.dismissFollowers(tx)
		}
		// Inner runs are not stored, so this is also how a new coordinator hears of them.
		if outer, inside := host.Enclosing(tx.Host, run.lineage, tx.OwnHolds()); inside && outer.ID == f.hold {
			m.tellInner(f.run, m.enter(tx, outer, run))
		} else if request.Inner == nil {
			m.tellInner(f.run, m.enterHold(tx, tx.Claims[f.hold]))
		}
		if a := m.activities[f.hold]; a != nil && a.warning != "" {
			f.tell(protocol.News{Message: a.warning})
		}
		h := m.WithActivity(tx.View, tx.Claims[f.hold])
		if h.Evicted() {
			f.tell(evictionNews(h))
		}
		for _, stranger := range h.Strangers {
			f.tell(protocol.News{Message: h.Disturbance(stranger)})
		}
		for _, news := range m.Locks.Conflicts(tx.View, f.hold) {
			f.tell(news)
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer m.unfollow(ctx, f)
	for {
		select {
		case news := <-f.news:
			send(&news)
			if news.Ended {
				return nil
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (m *Manager) unfollow(ctx context.Context, f *follower) {
	// One that is left is told no more than its channel holds.
	_ = m.box.Do(context.WithoutCancel(ctx), func(*state.Tx) error {
		delete(m.followers, f)
		return nil
	})
}

// tell never waits: a follower may be stopped.
func (f *follower) tell(news protocol.News) {
	if len(f.news) < cap(f.news) {
		f.news <- news
	}
}

// Tell passes news on to a hold's followers.
func (m *Manager) Tell(_ *state.Tx, id lease.HoldID, news protocol.News) {
	for f := range m.followers {
		if f.hold == id {
			f.tell(news)
		}
	}
}

// dismissFollowers tells those whose hold is gone, if they were not there to hear of its end.
func (m *Manager) dismissFollowers(tx *state.Tx) {
	for f := range m.followers {
		if force, forced := tx.Forced[f.hold]; forced {
			m.Tell(tx, f.hold, protocol.News{Message: describe.Ending(force), Ended: true})
		} else if !tx.Live(f.hold) {
			m.Tell(tx, f.hold, protocol.News{Message: fmt.Sprintf("the coordinator has no hold %s", f.hold), Ended: true})
		}
	}
}

// tellInner tells one run that it shares its cards, unless the notice is empty. It leaves room for news of the hold's end.
func (m *Manager) tellInner(run lease.HoldID, notice string) {
	for f := range m.followers {
		if f.run == run && notice != "" && len(f.news) < cap(f.news)/2 {
			f.news <- protocol.News{Message: notice, Crowded: true}
		}
	}
}
