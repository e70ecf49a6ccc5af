package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/life"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// An edit goes into the job's entry first. The next pass finds that the store has fewer edits, as it would after a restore, and amends that.

// update is the errand.
func (m *Manager) update(ctx context.Context, e *Errand, done *Done) error {
	var b *submission
	err := m.box.Read(ctx, func(v *state.View) (err error) {
		b, err = m.draftEdit(v, e)
		return err
	})
	if err == nil && e.Change.Chooses() {
		err = m.chooseAnew(ctx, b)
	}
	if err != nil {
		return err
	}
	return m.box.Apply(ctx, func(tx *state.Tx) error {
		changed, err := m.edit(tx, e, b.entry)
		done.Changed, done.Notices = done.Changed || changed, b.notices
		return err
	}, func(tx *state.Tx) error { return tx.Aside(e.ID) })
}

// editable returns the entry of a job that this box can change now.
func (m *Manager) editable(v *state.View, e *Errand) (spool.Entry, error) {
	j := m.jobs[e.ID]
	request, queued := v.Requests[e.ID]
	_, held := v.Claims[e.ID]
	waits := j != nil && queued && request.Box == v.Self && (j.Phase == life.Untaken || j.Phase == life.Waiting) && !j.Unconfirmed
	if runs := j != nil && held && !e.Change.OnlyForQueued(); !waits && !runs {
		return spool.Entry{}, protocol.Errorf(protocol.Busy, "it is just starting, ending or moving to another box").With("try again")
	}
	return m.spool.Entry(e.ID)
}

// draftEdit returns the job as if it were submitted with the change.
func (m *Manager) draftEdit(v *state.View, e *Errand) (*submission, error) {
	entry, err := m.editable(v, e)
	if err != nil {
		return nil, err
	}
	b := &submission{who: peer.Peer{User: entry.Job.Hold.User}, entry: entry, Submit: &protocol.Submit{Dir: entry.Job.Spec.Dir}}
	c, r := e.Change, &b.entry.Job.Hold.Request
	r.Priority, r.Note, r.Paused = *cmp.Or(c.Priority, &r.Priority), *cmp.Or(c.Note, &r.Note), *cmp.Or(c.Paused, &r.Paused)
	r.Memory, r.DespiteBusy = *cmp.Or(c.Memory, &r.Memory), *cmp.Or(c.DespiteBusy, &r.DespiteBusy)
	r.Timeout, r.Grace = *cmp.Or(c.Timeout, new(life.Limit(entry.Job))), 0
	if r.Timeout > 0 {
		r.Grace = entry.Manner.Grace
	}
	if r.Array != nil {
		r.Array = new(*r.Array)
		r.Array.MaxRunning = *cmp.Or(c.MaxRunning, &r.Array.MaxRunning)
	}
	b.Box, b.Cards, b.Anywhere = c.Box, c.Cards, c.Anywhere
	boxes := boxesOf(v, entry)
	if c.Box == "" && !c.Anywhere && !strings.Contains(strings.Join(c.Cards, ""), "/") {
		// Its demands may have left only one box, where new ones would suit others.
		free := *cmp.Or(entry.Anywhere, &entry.Job.Spec.Anywhere) && entry.Job.Origin == v.Name
		b.Anywhere = (len(boxes) > 1 || free) && len(c.Cards) == 0
		if len(boxes) == 1 && !b.Anywhere {
			b.Box = v.NameOf(boxes[0])
		}
	}
	b.entry.Anywhere = &b.Anywhere
	r.Demands = c.Apply(r.Demands)
	switch {
	case r.All:
		r.Count, r.Cardless = 0, false
	case c.Count != nil:
		r.Count, r.Cardless = *c.Count, *c.Count == 0
	case len(c.Cards) > 0:
		r.Count, r.Cardless = 0, false
	case c.Box != "" || c.Anywhere:
		r.Count = max(r.Count, len(r.Named))
	default:
		for _, key := range r.Named {
			if at := slices.IndexFunc(v.Boxes[boxes[0]].Cards, func(card lease.Card) bool { return card.Key == key }); at >= 0 {
				b.Cards = append(b.Cards, v.Boxes[boxes[0]].Cards[at].ID())
			}
		}
	}
	if r.Cardless && c.Memory == nil {
		r.Memory = 0
	}
	return b, protocol.Want{Cardless: r.Cardless, Memory: r.Memory, Count: max(r.Count, len(b.Cards)), Demands: r.Demands}.Validate()
}

// boxesOf lists those that may run a job, or an array's tasks.
func boxesOf(v *state.View, entry spool.Entry) []lease.BoxID {
	switch {
	case len(entry.Boxes) > 0:
		return entry.Boxes
	case entry.Here:
		return []lease.BoxID{v.Self}
	default:
		return entry.Job.Hold.Among
	}
}

// chooseAnew settles where an edited job may run, as its submit did.
func (m *Manager) chooseAnew(ctx context.Context, b *submission) error {
	r := &b.entry.Job.Hold.Request
	before := *r
	// Without its id it is placed as a new request is. With an edit it is known to need a new box.
	r.ID, r.Edits.Count = "", r.Edits.Count+1
	err := m.chooseBoxes(ctx, b)
	r.ID, r.Edits, r.Since, r.Order = before.ID, before.Edits, before.Since, before.Order
	// After a restore, the box that it came from may offer it again, and only this one could tell that it has had it.
	if taken := b.entry.Job.Origin != m.box.Name() && b.entry.Follows == ""; err == nil && taken && !b.entry.Here {
		return protocol.Errorf(protocol.InvalidRequest, "%s has taken it, so it cannot move to another box", m.box.Name()).With("cancel it, and submit it again")
	}
	return err
}

// edit stores an entry that was drafted a moment ago.
func (m *Manager) edit(tx *state.Tx, e *Errand, drafted spool.Entry) (changed bool, err error) {
	entry, err := m.editable(tx.View, e)
	if err != nil {
		return false, err
	}
	old, r, j := entry, &entry.Job.Hold.Request, m.jobs[e.ID]
	if r.Edits.Count != drafted.Job.Hold.Edits.Count {
		return false, protocol.Errorf(protocol.Busy, "somebody else is changing it").With("try again")
	}
	*r = life.Edited(*r, drafted.Job.Hold.Request)
	if e.Change.Chooses() {
		r.Among, entry.Here, entry.Boxes, entry.Anywhere = drafted.Job.Hold.Among, drafted.Here, drafted.Boxes, drafted.Anywhere
	}
	if err := imposeOnFirstCard(tx.View, old, &entry); err != nil {
		return false, err
	}
	what := describeEdit(tx.View, old, entry)
	if what == "" {
		return false, nil
	}
	if err := checkNewLimit(tx.View, old, entry); err != nil {
		return false, err
	}
	const mostLogged = 16
	log := append(slices.Clip(r.Edits.Log), lease.Edit{By: e.By.Name, Lane: e.Lane, Reason: fmt.Sprintf("%.200s", e.Reason), At: time.Now().UTC(), What: what})
	r.Edits = lease.Edits{Count: r.Edits.Count + 1, Log: log[max(0, len(log)-mostLogged):], Submitted: old.Job.Hold.Submitted()}
	if !entry.Here {
		err = leaveOutOlder(tx.View, r)
	}
	if err == nil && r.Timeout != life.Limit(old.Job) {
		err = m.moveLimit(tx.View, e, r.Timeout)
	}
	if err != nil {
		return false, err
	}
	if err := m.spool.Update(entry); err != nil {
		return false, advice.OnDisk(err)
	}
	j.edits, j.timeout = r.Edits.Count, r.Timeout
	if j.Phase < life.Started {
		j.Phase = life.PhaseOf(entry.Here, "", false)
	}
	tx.Retry(e.ID)
	m.touch(e.ID)
	return true, nil
}

func (m *Manager) moveLimit(v *state.View, e *Errand, limit time.Duration) error {
	if h := v.Claims[e.ID]; h.Passed != "" && v.Live(h.Passed) && (limit == 0 || limit > h.Timeout) && !e.Admin {
		return protocol.Errorf(protocol.NotAllowed, "it got its cards before request %s because of its time limit, so only an administrator may extend that", h.Passed)
	}
	err := m.spool.MoveLimit(e.ID, limit)
	if errors.Is(err, spool.ErrFixedLimit) {
		return protocol.Errorf(protocol.Impossible, "%w", err)
	}
	return err
}

// describeEdit is empty if nothing has changed.
func describeEdit(v *state.View, before, after spool.Entry) string {
	facts := func(e spool.Entry) [][2]string {
		r, limit, memory := e.Job.Hold, "none", "whole cards"
		if r.Timeout > 0 {
			limit = r.Timeout.String()
		}
		if r.Memory > 0 {
			memory = r.Memory.String()
		}
		var boxes []string
		for _, box := range boxesOf(v, e) {
			boxes = append(boxes, v.NameOf(box))
		}
		return [][2]string{
			{"priority", fmt.Sprint(r.Priority)}, {"note", fmt.Sprintf("%q", r.Note)}, {"paused", fmt.Sprint(r.Paused)}, {"timeout", limit},
			{"max-running", fmt.Sprint(cmp.Or(r.Array, &lease.Progress{}).MaxRunning)}, {"gpus", fmt.Sprint(r.Needs())}, {"gpu", fmt.Sprint(r.Named)},
			{"mem", memory}, {"demands", cmp.Or(r.Words(), "none")}, {"despite-busy", fmt.Sprint(r.DespiteBusy)}, {"boxes", strings.Join(boxes, " ")},
		}
	}
	var changes []string
	was := facts(before)
	for i, fact := range facts(after) {
		if fact != was[i] {
			changes = append(changes, fmt.Sprintf("%s from %.80s to %.80s", fact[0], was[i][1], fact[1]))
		}
	}
	return strings.Join(changes, ", ")
}

// publishEdit gives a request the edits of its entry.
func (r *round) publishEdit(request lease.Request, j *job) error {
	entry, err := r.spool.Entry(request.ID)
	if err != nil {
		return err
	}
	request = life.Edited(request, entry.Job.Hold.Request)
	if j.Phase == life.Untaken {
		request.Among = entry.Job.Hold.Among
	}
	r.change.AmendRequest(request)
	return nil
}
