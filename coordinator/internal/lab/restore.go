package lab

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Restore replaces the store with a backup. The lab keeps today's members, so a box that was removed since stays out, and a used token stays used.
func (l *Link) Restore(ctx context.Context, path string) (*protocol.Backup, error) {
	a, err := openArchive(path, backupKind)
	if err != nil {
		return nil, fileFailure("restore", path, err)
	}
	defer a.file.Close()
	report := &protocol.Backup{Path: path, Box: a.Box.Name, Taken: a.Taken}
	for record, err := range counted(a.records, report) {
		if err != nil || record.Check() != nil {
			return nil, fileFailure("restore", path, cmp.Or(err, record.Check()))
		}
	}
	if err := l.checkOrigin(a); err != nil {
		return nil, err
	}
	if _, err := l.online(); err == nil {
		undo, err := l.snapshot(ctx, "before-restore-")
		if err != nil {
			return nil, err
		}
		report.Undo = undo.Path
	}

	err = l.move(ctx, func(m *membership) (err error) {
		switch {
		case m.kind() == protocol.ExternalStore:
			report.Undo, report.Notices = "", []string{"on an external etcd a restore only adds to what is there"}
			return l.restoreExternal(ctx, m, a)
		case m.kind() == protocol.EmbeddedStore:
			report.Displaced, err = l.found(ctx, *m, OfMembers(a.records, m.Roster))
		case a.Membership.kind() == protocol.EmbeddedStore:
			report.Displaced, err = l.rebuild(ctx, a)
			report.Undo, report.Notices = "", rebuiltNotices(a.Membership.Roster)
		default:
			report.Displaced, err = l.restoreOwn(ctx, a)
		}
		return err
	})
	if err == nil {
		l.Log.Warn("restored a backup", "path", path, "taken", a.Taken, "displaced", report.Displaced)
		l.callRoll(ctx, l.membership.Load().Roster.Members)
	}
	return report, err
}

func rebuiltNotices(roster store.Roster) []string {
	var names []string
	for _, m := range roster.Members {
		names = append(names, m.Name)
	}
	return []string{
		"the members are those of the backup: " + strings.Join(names, ", ") + "; this box grants its cards once each of them has spoken",
		"for one that has left or was removed since:  dibs lab remove BOX --force --reason \"...\"",
		"on one that joined since, run dibs lab leave --force, and join again",
	}
}

func (l *Link) checkOrigin(a *archive) error {
	m, self := l.membership.Load(), l.Identity()
	switch theirs := a.Membership; {
	case m.Removed:
		return removal()
	case m.kind() == protocol.ExternalStore && theirs.kind() == protocol.ExternalStore:
	case m.kind() != protocol.OwnStore && theirs.Roster.Lab != m.Roster.Lab:
		return protocol.Errorf(protocol.InvalidRequest, "that backup, taken on %s, is not of this lab", a.Box.Name).With("this lab's own are in " + l.Folders.Snapshots())
	case m.kind() == protocol.OwnStore && theirs.kind() == protocol.ExternalStore:
		return protocol.Errorf(protocol.InvalidRequest, "that backup is of a lab on an external etcd").With("first set store.endpoints, then:  dibs stop")
	case m.kind() == protocol.OwnStore && a.Box.ID != self.ID && !strings.EqualFold(a.Box.Name, self.Name):
		return protocol.Errorf(protocol.InvalidRequest, "that backup was taken on %s, and would turn this box, %s, into that one", a.Box.Name, self.Name).
			With("restore it on a member of its lab or, if this box replaces that one, first:  dibs lab rename " + a.Box.Name)
	}
	return nil
}

// OfMembers fits a backup to today's members. It leaves out the live records of boxes that have been removed since,
// and adds an empty one for each that has joined since, so that the others wait to hear of its jobs.
func OfMembers(records store.Records, roster store.Roster) store.Records {
	gone := func(box lease.BoxID) bool { return slices.Contains(roster.Removed, box) }
	return func(yield func(store.Record, error) bool) {
		missing := slices.Clone(roster.Members)
		for record, err := range filtered(records, func(r store.Record) bool { return !slices.ContainsFunc(r.Boxes(), gone) }) {
			if box, ok := record.Box(); ok {
				missing = slices.DeleteFunc(missing, func(m store.Member) bool { return m.Box == box.ID })
			}
			if !yield(record, err) {
				return
			}
		}
		for _, m := range missing {
			if !yield(store.BoxRecord(store.Box{ID: m.Box, Name: m.Name}), nil) {
				return
			}
		}
	}
}

func filtered(records store.Records, keep func(store.Record) bool) store.Records {
	return func(yield func(store.Record, error) bool) {
		for record, err := range records {
			if (err != nil || keep(record)) && !yield(record, err) {
				return
			}
		}
	}
}

// restoreOwn fills a new folder first, so that a failure leaves the old one in use.
func (l *Link) restoreOwn(ctx context.Context, a *archive) (aside string, err error) {
	draft := l.Folders.Store() + ".restoring"
	if err := os.RemoveAll(draft); err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	server, err := l.startReady(ctx, draft, nil)
	if err != nil {
		return "", err
	}
	conn := l.local(server)
	err = store.Import(ctx, conn.Client, a.records)
	conn.Close()
	if server.Close(); err != nil {
		return "", err
	}
	if aside, err = l.become(a.Box); err != nil {
		return "", err
	}
	return aside, os.Rename(draft, l.Folders.Store())
}

// become sets the box's own store aside, and takes on the identity in a backup.
func (l *Link) become(identity folders.Identity) (aside string, err error) {
	l.cut()
	l.closeOwn()
	if aside, err = folders.SetAside(l.Folders.Store()); err != nil {
		return "", err
	}
	return aside, l.Identify(identity)
}

// rebuild is for a box that lost its data folder, and with it its place in the lab.
func (l *Link) rebuild(ctx context.Context, a *archive) (aside string, err error) {
	m := a.Membership
	m.Seated, m.Roster.Invitations = "", nil
	if aside, err = l.become(a.Box); err != nil {
		return "", err
	}
	_, err = l.found(ctx, m, concatenated(a.records, standIns(m.Roster, a.Box)))
	return aside, err
}

// standIns keep a rebuilt box's cards until each member has spoken. Its journal may be lost too, and then only they know what they took after the backup.
func standIns(roster store.Roster, self folders.Identity) store.Records {
	return func(yield func(store.Record, error) bool) {
		for _, m := range roster.Members {
			now := time.Now().UTC()
			h := lease.Hold{
				Request: lease.Request{
					ID: protocol.NewHoldID(), Kind: lease.Reservation, Box: m.Box, Target: self.ID, From: m.Name, User: lease.User{Name: "unknown"}, Lane: "unknown",
					Note: "whatever " + m.Name + " took here after the backup", Since: now,
				},
				Cards: []lease.Card{{Key: lease.EveryCard, Box: self.ID, BoxName: self.Name, Index: string(lease.EveryCard)}}, Granted: now, StandIn: true,
			}
			if m.Box != self.ID && !yield(store.ClaimRecord(h), nil) {
				return
			}
		}
	}
}

// restoreExternal only adds. The etcd is not ours to replace, and the other boxes are writing to it.
func (l *Link) restoreExternal(ctx context.Context, m *membership, a *archive) error {
	conn, err := l.online()
	if err != nil {
		return err
	}
	// The store has today's word on every box that it lists.
	var listed []lease.BoxID
	err = l.inspect(ctx, func(state *store.State) error {
		for id := range state.Boxes {
			listed = append(listed, id)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return store.Import(ctx, conn.Client, filtered(OfMembers(a.records, m.Roster), func(r store.Record) bool {
		return r.Past() || slices.ContainsFunc(r.Boxes(), func(box lease.BoxID) bool { return !slices.Contains(listed, box) })
	}))
}

// Recover begins a new store with this box as its one voter, from the best copy that the box has. The others stay members, and follow when they return.
func (l *Link) Recover(ctx context.Context, lastKnown store.Records) (notices []string, err error) {
	if err := l.needEmbedded("mend that etcd by its own procedure; each box then reconciles it with its journal"); err != nil {
		return nil, err
	}
	err = l.move(ctx, func(*membership) error {
		if conn, err := l.reach(ctx, 3*time.Second); err == nil {
			conn.Close()
			return protocol.Errorf(protocol.InvalidRequest, "the lab has a quorum, so there is nothing to recover").With("to take out a box that is gone:  dibs lab remove BOX")
		}
		// The search may have brought a newer roster.
		m := l.membership.Load()
		if m.Removed {
			return removal()
		}
		var records store.Records
		if member := l.member.Load(); member != nil && member.Running() && l.self(m).Seat.Votes {
			conn := l.local(member.Server)
			defer conn.Close()
			records = store.Export(ctx, conn.Client, store.LocalCopy)
		} else {
			for _, c := range l.callRoll(ctx, m.Roster.Members) {
				if c.Seat.Votes && c.answer.Copy {
					return protocol.Errorf(protocol.InvalidRequest, "%s has a copy of the store, and this box has none", c.Name).With("run there:  dibs lab recover")
				}
			}
			past, notice, done := l.latestHistory()
			defer done()
			records, notices = concatenated(lastKnown, past), append(notices, notice)
		}
		aside, err := l.found(ctx, *m, OfMembers(records, m.Roster))
		if aside != "" {
			notices = append(notices, "the old store is in "+aside)
		}
		return err
	})
	if err == nil {
		l.Log.Warn("recovered the lab from this box")
		l.callRoll(ctx, l.membership.Load().Roster.Members)
	}
	return notices, err
}

// latestHistory is for a box that had no member. It passes over a backup that is damaged.
func (l *Link) latestHistory() (past store.Records, notice string, done func()) {
	for _, path := range l.scheduled() {
		a, err := openArchive(path, backupKind)
		if err != nil {
			continue
		}
		if _, err := store.Recall(filtered(a.records, func(store.Record) bool { return false })); err == nil && a.Membership.Roster.Lab == l.membership.Load().Roster.Lab {
			notice = fmt.Sprintf("this box had no copy of the store, so the history ends at its last scheduled backup, %s", a.Taken.Local().Format(time.DateTime))
			return filtered(a.records, store.Record.Past), notice, func() { _ = a.file.Close() }
		}
		_ = a.file.Close()
	}
	return noRecords, "this box had no copy of the store and no scheduled backup, so the history is empty", func() {}
}

func concatenated(streams ...store.Records) store.Records {
	return func(yield func(store.Record, error) bool) {
		for _, records := range streams {
			for record, err := range records {
				if !yield(record, err) {
					return
				}
			}
		}
	}
}
