package holds

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Recover adds to the store what only the journal knows: work from another user's coordinator, from
// a data folder now lost, or from after the backup that was restored. It returns the journal's holds.
func (m *Manager) Recover(tx *state.Tx) ([]lease.Hold, error) {
	entries, err := m.readJournal(tx)
	if err != nil {
		return nil, err
	}
	stored := maps.Clone(tx.Claims)
	endings, err := m.endingsOf(tx, slices.DeleteFunc(slices.Clone(entries), func(h lease.Hold) bool { return stored[h.ID].ID != "" }))
	if err != nil {
		return nil, err
	}
	if err := m.dropSuperseded(tx); err != nil {
		return nil, err
	}
	var requests []lease.Request
	for _, h := range entries {
		switch {
		case hasEnded(tx.View, h, endings):
		case !h.Placed():
			requests = append(requests, h.Request)
		default:
			if err := m.restoreOrStandIn(tx, h, stored[h.ID].ID == ""); err != nil {
				return nil, err
			}
		}
	}
	return entries, m.enqueueMissing(tx, requests, 32)
}

// Recovered follows once every part has recovered.
func (m *Manager) Recovered(tx *state.Tx) {
	m.mirror(tx)
	m.AskForReview()
	m.Review(tx)
}

func hasEnded(v *state.View, h lease.Hold, endings map[lease.HoldID]lease.Ending) bool {
	e, ended := endings[h.ID]
	force, forced := v.Forced[h.ID]
	// A restored store may have the force, and not the conflict that came of it.
	ended = ended && (!h.Conflict || e.Hold.Conflict)
	forced = forced && (!h.Conflict || force.Hold.Conflict)
	// A force with no tombstone was made when this box was removed from its lab. It is no word on what still runs here.
	ended = ended && (e.How != lease.Forced || h.Box != v.Self || h.Timed())
	return forced || ended || !v.Knows(h.Granter())
}

// readJournal returns the holds and, as holds with no cards, the requests.
func (m *Manager) readJournal(tx *state.Tx) (holds []lease.Hold, err error) {
	entries, err := m.journal.Entries()
	for _, entry := range entries {
		h := entry.Hold
		m.journaled[h.ID] = journal.Mark{Granted: h.Placed() || entry.Damage != nil}
		if entry.Damage != nil {
			h = damagedHold(entry)
		}
		if entry.Abandoned || entry.Damage != nil && (tx.Live(h.ID) || m.predatesBoot(tx.View, h)) {
			continue
		}
		// Another store may have known this box under another id.
		if entry.Box == "" || entry.Box == h.Box {
			h.Box = tx.Self
		} else {
			h.Target = tx.Self
		}
		if h.Granter() == tx.Self {
			tx.Rebind(h.Cards)
		}
		holds = append(holds, h)
	}
	return holds, err
}

// dropSuperseded removes the holds that another coordinator of this box has ended, and whose history this one has inherited.
func (m *Manager) dropSuperseded(tx *state.Tx) error {
	unjournaled := slices.DeleteFunc(tx.OwnHolds(), func(h lease.Hold) bool {
		_, journaled := m.journaled[h.ID]
		return journaled || h.Kind == lease.JobKind
	})
	endings, err := m.endingsOf(tx, unjournaled)
	if err != nil {
		return err
	}
	for id, e := range state.InOrder(endings) {
		// A holder that was forced may have come back as a conflict.
		if e.How == lease.Forced && !e.Hold.Timed() {
			continue
		}
		err := tx.Write(func(c *store.Change) {
			if _, held := tx.Claims[id]; held {
				c.Unclaim(id)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// endingsOf looks for holds in the history. Another box may have ended them while this one was away.
func (m *Manager) endingsOf(tx *state.Tx, holds []lease.Hold) (map[lease.HoldID]lease.Ending, error) {
	const clockDifference = time.Hour
	missing, since := map[lease.HoldID]time.Time{}, time.Now()
	for _, h := range holds {
		if !h.Placed() {
			continue
		}
		missing[h.ID] = h.Granted
		if h.Granted.Before(since) {
			since = h.Granted
		}
	}
	found, err := tx.Store().History(m.box.Life, since.Add(-clockDifference), len(missing), func(e lease.Ending) bool {
		granted, sought := missing[e.Hold.ID]
		if !sought || !granted.Equal(e.Hold.Granted) {
			return false
		}
		delete(missing, e.Hold.ID)
		return true
	})
	endings := map[lease.HoldID]lease.Ending{}
	for _, e := range found {
		endings[e.Hold.ID] = e
	}
	// A hold whose end cannot be read comes back, and is judged again.
	if errors.Is(err, store.ErrDamaged) {
		return endings, nil
	}
	return endings, tx.Checked(err)
}

// restoreOrStandIn treats an entry that the store refuses as a damaged one, which a person can see and force.
func (m *Manager) restoreOrStandIn(tx *state.Tx, h lease.Hold, lacking bool) error {
	err := tx.Write(func(c *store.Change) { m.restore(tx, c, h, lacking) })
	if !errors.Is(err, store.ErrRefused) {
		return err
	}
	h = damagedHold(journal.Entry{Hold: h, Damage: err, Written: h.Granted})
	h.Box = tx.Self
	tx.Rebind(h.Cards)
	return tx.Write(func(c *store.Change) { m.restore(tx, c, h, lacking) })
}

// restore puts back only a hold that was lacking when the history was searched. Any other has just been ended from another box.
func (m *Manager) restore(tx *state.Tx, c *store.Change, h lease.Hold, lacking bool) {
	stored, held := tx.Claims[h.ID]
	// A booking has been taken up if either says so.
	if held && stored.Imposed.Lapse == 0 {
		h.Imposed.Lapse = 0
	}
	switch {
	case !held && !lacking:
	case !held:
		m.box.Log.Warn("found a hold that the store lacked", "hold", h.ID, "lane", h.Lane, "cards", lease.CardIDs(h.Cards))
		c.Restore(h)
	case stored.Box != h.Box:
	case h.Demanding() && !stored.Demanding():
		stored.Demands, stored.Cores = h.Demands, h.Cores
		c.Amend(stored)
	case h.Timebound() && !stored.Timebound(), stored.Imposed.Lapse > 0 && h.Imposed.Lapse == 0:
		stored.Consent, stored.Imposed, stored.Heeds = h.Consent, h.Imposed, h.Heeds
		c.Amend(stored)
	case stored.Timed() && h.Deadline.After(stored.Deadline):
		stored.Deadline = h.Deadline
		c.Amend(stored)
	case len(h.Checks) > len(stored.Checks) || h.Cancel != stored.Cancel && h.Cancel.Name != "":
		stored.Checks, stored.Cancel, stored.Canceller = h.Checks, cmp.Or(stored.Cancel, h.Cancel), cmp.Or(stored.Canceller, h.Canceller)
		c.Amend(stored)
	case slices.ContainsFunc(h.Descendants, func(p lease.Process) bool { return !slices.Contains(stored.Descendants, p) }):
		stored.Descendants = slices.Concat(stored.Descendants, h.Descendants)
		c.Amend(stored)
	}
}

// enqueueMissing gives up on a request that the store refuses even by itself. Its client asks again, and hears why.
func (m *Manager) enqueueMissing(tx *state.Tx, requests []lease.Request, together int) error {
	for batch := range slices.Chunk(requests, together) {
		err := tx.Write(func(c *store.Change) {
			for _, r := range batch {
				if !m.isAbandoned(&r) && !tx.Live(r.ID) {
					c.Enqueue(r)
				}
			}
		})
		if errors.Is(err, store.ErrRefused) && together > 1 {
			err = m.enqueueMissing(tx, batch, 1)
		} else if errors.Is(err, store.ErrRefused) {
			m.refuse(batch[0].ID, err)
			err = nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// damagedHold stands for an entry whose cards are unknown, so it blocks them all.
func damagedHold(entry journal.Entry) lease.Hold {
	return lease.Hold{
		Request: lease.Request{ID: entry.Hold.ID, Kind: lease.Run, User: lease.User{Name: "unknown"}, Lane: "unknown", Note: entry.Damage.Error(), Since: entry.Written},
		Cards:   []lease.Card{{Key: lease.EveryCard, Index: string(lease.EveryCard)}},
		Granted: entry.Written,
	}
}

// predatesBoot recognises an entry that a power cut left half written.
func (m *Manager) predatesBoot(v *state.View, h lease.Hold) bool {
	return h.Granted.Before(m.booted) && v.Host.Examiner(h)().Verdict != lease.Alive
}
