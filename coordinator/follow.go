package coordinator

import (
	"context"
	"fmt"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// follower is a client that wants news of a hold.
type follower struct {
	hold lease.HoldID
	// run is the client's own id. It differs from hold for a run that is nested in that.
	run  lease.HoldID
	news chan protocol.News
}

func (d *daemon) followHold(ctx context.Context, who peer.Peer, request *protocol.Follow, send func(protocol.Message)) error {
	f := &follower{hold: request.Hold, run: request.Hold, news: make(chan protocol.News, 16)}
	var run innerRun
	if inner := request.Inner; inner != nil {
		run = innerRun{id: inner.ID, keeper: holder.Localize(inner.Keeper, who.PID), lineage: holder.Lineage(who.PID), cards: inner.Cards}
		f.run = inner.ID
	}
	err := d.inTurn(ctx, func() error {
		d.followers[f] = struct{}{}
		if d.current() {
			d.dismissFollowers()
		}
		// Inner runs are not stored, so this is also how a new coordinator hears of them.
		if outer, inside := enclosing(run.lineage, d.ownHolds()); inside && outer.ID == f.hold {
			d.tellInner(f.run, d.enter(outer, run))
		} else if request.Inner == nil {
			d.tellInner(f.run, d.enterHold(d.state.Claims[f.hold]))
		}
		if a := d.activities[f.hold]; a != nil && a.warning != "" {
			f.news <- protocol.News{Message: a.warning}
		}
		for _, l := range d.locks {
			if l.held != nil && slices.Contains(l.conflicts, f.hold) && len(f.news) < cap(f.news) {
				f.news <- conflictNews(l)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer func() { _ = d.inTurn(d.life, func() error { delete(d.followers, f); return nil }) }()
	for {
		select {
		case news := <-f.news:
			if send(&news); news.Ended {
				return nil
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// dismissFollowers tells those whose hold is gone, if they were not there to hear of its end.
func (d *daemon) dismissFollowers() {
	for f := range d.followers {
		if force, forced := d.state.Forced[f.hold]; forced {
			d.tell(f.hold, protocol.News{Message: endingNews(force), Ended: true})
		} else if !d.live(f.hold) {
			d.tell(f.hold, protocol.News{Message: fmt.Sprintf("the coordinator has no hold %s", f.hold), Ended: true})
		}
	}
}

// tell never waits: a follower may be stopped.
func (d *daemon) tell(id lease.HoldID, news protocol.News) {
	for f := range d.followers {
		if f.hold == id && len(f.news) < cap(f.news) {
			f.news <- news
		}
	}
}

// tellInner tells one run that it shares its cards, unless the notice is empty. It leaves room for news of the hold's end.
func (d *daemon) tellInner(run lease.HoldID, notice string) {
	for f := range d.followers {
		if f.run == run && notice != "" && len(f.news) < cap(f.news)/2 {
			f.news <- protocol.News{Message: notice, Crowded: true}
		}
	}
}

func endingNews(e lease.Ending) string {
	if e.How == lease.Forced {
		return fmt.Sprintf("%s forced hold %s off %s: %q", e.By.Name, e.Hold.ID, lease.CardIDs(e.Hold.Cards), e.Reason)
	}
	return fmt.Sprintf("hold %s has ended (%s)", e.Hold.ID, e.How)
}
