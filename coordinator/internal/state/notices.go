package state

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// The history has the lasting record, so a notice that nobody collects may go.
const (
	mostNotices      = 1000
	mostForOneLane   = 20
	noticeLife       = 7 * 24 * time.Hour
	noticesAtOneTime = 10
)

// Post adds news for the lane of a request to a change.
func (v *View) Post(c *store.Change, r lease.Request, text string) {
	n := store.Notice{User: r.User.Name, Lane: r.Addressee(), At: time.Now().UTC(), Text: fmt.Sprintf("%.800s", text)}
	c.Post(store.NoticeID(fmt.Sprintf("%020d-%s-%d", n.At.UnixNano(), r.ID, c.Size())), n)
}

// Notify posts news by itself. It only logs a failure, which must not undo what the news is about.
func (tx *Tx) Notify(r lease.Request, text string) {
	if err := tx.Write(func(c *store.Change) { tx.Post(c, r, text) }); err != nil {
		tx.box.Log.Warn("cannot leave a notice", "lane", r.Addressee(), "notice", text, "error", err)
	}
}

// TrimNotices drops the oldest of those that are too many, and any that is too old.
func (v *View) TrimNotices(c *store.Change) {
	counts := map[lease.Account]int{}
	ids := slices.Sorted(maps.Keys(v.Notices))
	slices.Reverse(ids)
	for newer, id := range ids {
		n := v.Notices[id]
		lane := lease.Account{User: n.User, Lane: n.Lane}
		counts[lane]++
		if c.Roomy() && (newer >= mostNotices || counts[lane] > mostForOneLane || time.Since(n.At) > noticeLife) {
			c.Dismiss(id)
		}
	}
}

// Collect takes a lane's oldest notices out of the store. Whatever keeps it from doing so at once leaves them for the next call.
func (b *Box) Collect(ctx context.Context, user, lane string) (notices []store.Notice) {
	ctx, cancel := context.WithTimeout(ctx, time.Second/4)
	defer cancel()
	err := b.Do(ctx, func(tx *Tx) error {
		return tx.Write(func(c *store.Change) {
			var ids []store.NoticeID
			for id, n := range tx.Notices {
				if n.User == user && n.Lane == lane {
					ids = append(ids, id)
				}
			}
			slices.Sort(ids)
			notices = nil
			for _, id := range ids[:min(len(ids), noticesAtOneTime)] {
				notices = append(notices, tx.Notices[id])
				c.Dismiss(id)
			}
		})
	})
	if err != nil {
		return nil
	}
	return notices
}
