package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Leave makes this a single box again. Its holds come along in its journal. With force the lab is not told, and sees it go silent.
func (l *Link) Leave(ctx context.Context, force bool) error {
	m, self := l.membership.Load(), l.Identity().ID
	if m.kind() == protocol.OwnStore {
		return noLab()
	}
	if force || m.Removed {
		return l.move(ctx, func(*membership) error { return l.standAlone() })
	}
	last := len(m.Roster.Members) == 1 && m.kind() == protocol.EmbeddedStore
	if err := l.inspect(ctx, func(state *store.State) error { return checkUnentangled(state, self) }); err != nil {
		return err
	}
	if !last {
		if err := l.takeVote(ctx, l.self(m)); err != nil {
			return err
		}
	}
	err := l.move(ctx, func(*membership) error {
		// The coordinator must not see its holds go from the lab's store: it would take them for ended.
		l.cut()
		conn, err := l.reach(ctx, 5*time.Second)
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := l.takeHistory(ctx, conn); err != nil {
			return err
		}
		err = departure{
			box: self, check: func(state *store.State) error { return checkUnentangled(state, self) },
			unhold: func(c *store.Change, h lease.Held) { c.Unclaim(h.ID) },
			unjob:  func(c *store.Change, j lease.Job) { c.DropJob(j.Hold.ID) },
		}.sweep(ctx, conn)
		if err == nil && !last {
			err = l.strikeSelf(ctx, conn)
		}
		if err != nil {
			return err
		}
		return l.standAlone()
	})
	if err != nil {
		l.restoreVote(self)
	}
	return err
}

// strikeSelf takes this box off the roster. The others may lock it out before their reply arrives, so it then asks them.
// The caller holds moving: a coordinator that connected meanwhile would take the box for removed, and turn its waiters away.
func (l *Link) strikeSelf(ctx context.Context, conn *Conn) error {
	const mostGreetings = 3
	_, err := store.EditRoster(ctx, conn.Client, func(r *store.Roster) error { return strike(r, l.Identity().ID) })
	if !errors.Is(err, store.ErrUnreachable) {
		return err
	}
	for range mostGreetings {
		if again, lost := l.reach(ctx, 2*time.Second); lost == nil {
			again.Close()
			return err
		}
		if l.membership.Load().Removed {
			return nil
		}
	}
	return err
}

func (l *Link) takeHistory(ctx context.Context, conn *Conn) error {
	if err := l.openOwn(ctx); err != nil {
		return err
	}
	own := l.local(l.own)
	defer own.Close()
	return store.Import(ctx, own.Client, filtered(store.Export(ctx, conn.Client, store.Agreed), func(record store.Record) bool {
		if j, ok := record.Job(); ok {
			return j.Hold.Box == l.Identity().ID
		}
		e, ok := record.Ending()
		return ok && involves(e.Hold.Request, l.Identity().ID)
	}))
}

// standAlone sets the lab's folder aside. The caller holds moving and seating.
func (l *Link) standAlone() error {
	l.cut()
	l.stopMember()
	l.saving.Lock()
	defer l.saving.Unlock()
	aside, err := folders.SetAside(l.Folders.Lab())
	if err == nil {
		l.Log.Warn("this box has left its lab", "displaced", aside)
		l.publish(&membership{Format: membershipFormat})
	}
	return err
}

func involves(r lease.Request, box lease.BoxID) bool { return r.Box == box || r.Granter() == box }

func holdsOf(state *store.State, box lease.BoxID) (holds []lease.Held) {
	for _, h := range state.Claims {
		if involves(h.Request, box) {
			holds = append(holds, state.Held(h))
		}
	}
	slices.SortFunc(holds, func(a, b lease.Held) int { return a.Compare(&b.Request) })
	return holds
}

func listHolds(holds []lease.Held) string {
	const mostNamed = 8
	var names []string
	for _, h := range holds[:min(len(holds), mostNamed)] {
		names = append(names, fmt.Sprintf("%s of lane %s (%s) on %s, %s", h.ID, h.Lane, h.User.Name, lease.CardIDs(h.Cards), h.Judgement.Verdict))
	}
	if more := len(holds) - mostNamed; more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, "; ")
}

// checkUnentangled refuses while a hold spans this box and another: apart, neither could tell when it ends.
func checkUnentangled(state *store.State, box lease.BoxID) error {
	if holds := slices.DeleteFunc(holdsOf(state, box), func(h lease.Held) bool { return !h.Remote() }); len(holds) > 0 {
		return protocol.Errorf(protocol.Busy, "this box cannot leave while it shares holds with others: %s", listHolds(holds)).
			With("wait until they end", "only if its owner confirms that one is finished:  "+lease.ForceCommand(holds[0].ID))
	}
	return nil
}

// Remove locks another box out, and clears it from the store. It can be run again after a failure.
func (l *Link) Remove(ctx context.Context, r protocol.LabRemove, by lease.User) error {
	if !l.Shared() {
		return noLab()
	}
	var gone store.Member
	check := func(state *store.State) error {
		if holds := holdsOf(state, gone.Box); len(holds) > 0 && !r.Force {
			return protocol.Errorf(protocol.StillRunning, "%s has holds outstanding: %s", gone.Name, listHolds(holds)).
				With("wait until they end", fmt.Sprintf(`only if their owners confirm that they are finished:  dibs lab remove %s --force --reason "..."`, gone.Name))
		}
		if queued := queuedJobsOf(state, gone.Box); queued > 0 && !r.Force {
			return protocol.Errorf(protocol.StillRunning, "%s has queued jobs (%d), which no other box can run", gone.Name, queued).
				With(fmt.Sprintf(`cancel them or, to give them up:  dibs lab remove %s --force --reason "..."`, gone.Name))
		}
		return nil
	}
	err := l.inspect(ctx, func(state *store.State) (err error) {
		if gone, err = findBox(state, r.Box); err == nil && gone.Box == l.Identity().ID {
			return protocol.Errorf(protocol.InvalidRequest, "%s is this box", gone.Name).With("to take it out of the lab:  dibs lab leave")
		} else if err != nil {
			return err
		}
		return check(state)
	})
	if err == nil {
		err = l.takeVote(ctx, gone)
	}
	if err != nil {
		return err
	}
	// Unseating a voter may have cost this box its connection, or its own seat.
	conn, err := l.reach(ctx, 5*time.Second)
	if err != nil {
		return err
	}
	defer conn.Close()
	roster, err := store.EditRoster(ctx, conn.Client, func(roster *store.Roster) error { return strike(roster, gone.Box) })
	if err != nil {
		return err
	}
	l.learn(roster)
	l.Log.Warn("removed a box", "box", gone.Name, "by", by.Name, "reason", r.Reason)
	return departure{
		box: gone.Box, check: check,
		unhold: func(c *store.Change, h lease.Held) {
			c.Unclaim(h.ID)
			c.Note(lease.Ending{Hold: h.Hold, At: time.Now().UTC(), How: lease.Forced, Judgement: h.Judgement, By: by, Reason: r.Reason})
		},
		unjob: func(c *store.Change, j lease.Job) {
			c.FinishJob(j.Finish(lease.Lost, fmt.Sprintf("%s removed its box, %s, from the lab: %q", by.Name, gone.Name, r.Reason), time.Now()))
		},
	}.sweep(ctx, conn)
}

// findBox also finds one that is off the roster, and whose records are still there.
func findBox(state *store.State, name string) (store.Member, error) {
	known := slices.Clone(state.Roster.Members)
	for _, box := range state.Boxes {
		if state.Roster.Member(box.ID) == nil {
			known = append(known, store.Member{Box: box.ID, Name: box.Name})
		}
	}
	var names []string
	for _, m := range slices.Backward(known) {
		if names = append(names, m.Name); strings.EqualFold(m.Name, strings.TrimSpace(name)) {
			return m, nil
		}
	}
	slices.Sort(names)
	return store.Member{}, protocol.Errorf(protocol.InvalidRequest, "there is no box %.100q; the lab has %s", name, strings.Join(names, ", "))
}

// takeVote waits until the leader has unseated a box. To lock a voter out first could cost the lab its quorum.
func (l *Link) takeVote(ctx context.Context, m store.Member) error {
	if m.Address == "" || l.Kind() == protocol.ExternalStore {
		return nil
	}
	_, err := l.edit(ctx, func(r *store.Roster) error {
		if !hasHeir(*r, m) {
			return protocol.Errorf(protocol.Busy, "no box but %s may vote, so the lab cannot do without it", m.Name).With("first, on another box:  dibs lab set --never-vote=false")
		}
		if member := r.Member(m.Box); member != nil {
			member.Leaving = true
		}
		return nil
	})
	if err != nil {
		return err
	}
	// etcd agrees to lose a voter only once the rest have been connected for five seconds.
	if l.await(ctx, 20*time.Second, func(now *membership) bool {
		return now.Roster.Member(m.Box) == nil || now.Roster.Member(m.Box).Seat.Name == ""
	}) {
		return nil
	}
	l.restoreVote(m.Box)
	var missing []string
	for _, c := range l.callRoll(ctx, l.membership.Load().Roster.Members) {
		if c.err != nil && c.Box != m.Box {
			missing = append(missing, c.Name)
		}
	}
	if len(missing) == 0 {
		return protocol.Errorf(protocol.Busy, "the vote of %s has not been handed on yet", m.Name).With("try again; to see the voters:  dibs lab members")
	}
	return protocol.Errorf(protocol.Busy, "the lab cannot spare the vote of %s while these are missing: %s", m.Name, strings.Join(missing, ", ")).
		With("bring them back or, first:  dibs lab remove " + missing[0])
}

// restoreVote undoes takeVote, also for a caller that has hung up.
func (l *Link) restoreVote(box lease.BoxID) {
	conn, err := l.reach(l.life, 3*time.Second)
	if err != nil {
		return
	}
	defer conn.Close()
	roster, err := store.EditRoster(l.life, conn.Client, func(r *store.Roster) error {
		if member := r.Member(box); member != nil {
			member.Leaving = false
		}
		return nil
	})
	if err == nil {
		l.learn(roster)
	}
}

func strike(r *store.Roster, box lease.BoxID) error {
	if m := r.Member(box); m != nil && m.Seat.Votes {
		return protocol.Errorf(protocol.Busy, "%s has just been given a vote", m.Name).With("try again")
	}
	r.Members = slices.DeleteFunc(r.Members, func(m store.Member) bool { return m.Box == box })
	if !slices.Contains(r.Removed, box) {
		r.Removed = append(r.Removed, box)
	}
	return nil
}

// inspect reads the lab's state as it is now.
func (l *Link) inspect(ctx context.Context, read func(*store.State) error) error {
	conn, err := l.online()
	if err != nil {
		return err
	}
	s, err := store.Open(ctx, conn.Client, conn.Options)
	if err != nil {
		return err
	}
	defer s.Close()
	state, err := s.Sync(ctx)
	if err != nil {
		return err
	}
	return read(state)
}
