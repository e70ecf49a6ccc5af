package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Connect returns a connection that has just answered, in place of the last one.
// In a lab it tries for as long as patience, and its error then names the boxes that are missing.
func (l *Link) Connect(ctx context.Context, patience time.Duration) (*Conn, error) {
	if err := l.moving.lock(ctx); err != nil {
		return nil, err
	}
	defer l.moving.unlock()
	l.cut()
	if !l.Shared() {
		if err := l.openOwn(ctx); err != nil {
			return nil, err
		}
		l.conn.Store(l.local(l.own))
		l.inherit(ctx, l.conn.Load())
		return l.conn.Load(), nil
	}
	conn, err := l.reach(ctx, patience)
	if err != nil {
		return nil, err
	}
	if err := l.merge(ctx, conn); err != nil {
		conn.Close()
		return nil, fmt.Errorf("cannot copy this box's holds and history from %s into the lab: %w", l.Folders.Store(), err)
	}
	l.inherit(ctx, conn)
	l.conn.Store(conn)
	return conn, nil
}

// cut closes the connection. From then on the coordinator writes nothing until Connect returns.
func (l *Link) cut() {
	if conn := l.conn.Swap(nil); conn != nil {
		conn.Close()
	}
}

// online returns the connection, or the lack of one as an error.
func (l *Link) online() (*Conn, error) {
	if conn := l.conn.Load(); conn != nil && conn.Client.Ctx().Err() == nil {
		return conn, nil
	}
	return nil, protocol.Errorf(protocol.Unavailable, "%s cannot reach the lab's store: %w", l.Identity().Name, store.ErrUnreachable).With("to see which boxes answer:  dibs lab members")
}

// reach finds a server with a quorum. It greets the other boxes meanwhile, for one of them may know of newer voters.
func (l *Link) reach(ctx context.Context, patience time.Duration) (*Conn, error) {
	trying, cancel := context.WithTimeout(ctx, patience)
	var greeting sync.WaitGroup
	defer greeting.Wait()
	defer cancel()
	var calls []call
	greeting.Go(func() {
		// Most often the first server answers at once.
		if pause(trying, 100*time.Millisecond) {
			calls = l.callRoll(trying, l.membership.Load().Roster.Members)
		}
	})

	var failures []error
	for trying.Err() == nil {
		changed := *l.changed.Load()
		m := l.membership.Load()
		if m.Removed {
			return nil, removal()
		}
		var conn *Conn
		if conn, failures = race(trying, changed, l.routes(m), l.accept); conn != nil {
			if err := l.enter(ctx, conn); err != nil {
				conn.Close()
				return nil, err
			}
			return conn, nil
		}
	}
	greeting.Wait()
	if l.Kind() == protocol.ExternalStore {
		return nil, protocol.Errorf(protocol.Unavailable, "the lab's etcd cannot be reached or has no quorum: %s", joined(failures)).
			With("check that etcd, and the store settings in the config; running jobs keep their cards")
	}
	return nil, l.noQuorum(calls)
}

func pause(ctx context.Context, span time.Duration) (completed bool) {
	select {
	case <-time.After(span):
		return true
	case <-ctx.Done():
		return false
	}
}

func joined(failures []error) string {
	texts := make([]string, len(failures))
	for i, err := range failures {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}

// accept passes over a voter that has not heard of a restore yet.
func (l *Link) accept(ctx context.Context, conn *Conn) error {
	roster, err := store.ReadRoster(ctx, conn.Client)
	if known := l.membership.Load().Roster; err == nil && l.Kind() == protocol.EmbeddedStore && (roster.Lab != known.Lab || roster.Generation < known.Generation) {
		return errors.New("it has the store from before a restore")
	}
	conn.roster = roster
	return err
}

// enter enrols the box with an external etcd, which needs no token: whoever may write there is trusted.
func (l *Link) enter(ctx context.Context, conn *Conn) (err error) {
	m, self := l.membership.Load(), l.Identity()
	if m.kind() == protocol.ExternalStore && conn.roster.Member(self.ID) == nil {
		conn.roster, err = store.EditRoster(ctx, conn.Client, func(r *store.Roster) error {
			// In an etcd that has been wiped, a box that is not back yet must not pass for one that has left.
			if r.Lab == "" {
				r.Lab, r.Members, r.Removed = cmp.Or(m.Roster.Lab, store.LabID(rand.Text())), slices.Clone(m.Roster.Members), slices.Clone(m.Roster.Removed)
			}
			if m.Roster.Lab == r.Lab && slices.Contains(r.Removed, self.ID) {
				return nil
			}
			return enrol(r, store.Member{Box: self.ID, Name: self.Name, Address: l.self(m).Address, Key: l.self(m).Key})
		})
	}
	if err != nil {
		return err
	}
	return l.Heed(conn.roster)
}

// enrol adds a member or, if the box is trying again, brings its entry up to date.
func enrol(r *store.Roster, member store.Member) error {
	for _, other := range r.Members {
		switch same := other.Box == member.Box; {
		case same && other.Key != member.Key && other.Key != "":
			return protocol.Errorf(protocol.Failed, "the lab already has this box, as %s, with another key", other.Name).
				With("if that entry is out of date, run on a member:  dibs lab remove "+other.Name, "if this box's data folder is a copy of that one's, stop dibs and move the folder aside")
		case !same && strings.EqualFold(other.Name, member.Name):
			return protocol.Errorf(protocol.Failed, "the lab already has a box named %s", other.Name).
				With("to give this one another name:  dibs lab rename NAME", "if that one is gone, run on a member:  dibs lab remove "+other.Name)
		case !same && member.Address != "" && other.Address == member.Address:
			return protocol.Errorf(protocol.Failed, "%s already has the address %s", other.Name, other.Address).
				With("if that box is gone, run on a member:  dibs lab remove " + other.Name)
		}
	}
	r.Removed = slices.DeleteFunc(r.Removed, func(box lease.BoxID) bool { return box == member.Box })
	if old := r.Member(member.Box); old != nil {
		member.Seat = old.Seat
		*old = member
		return nil
	}
	if len(r.Members) >= protocol.MostBoxes {
		return protocol.Errorf(protocol.Failed, "the lab has %d boxes, which is the limit", len(r.Members))
	}
	r.Members = append(r.Members, member)
	return nil
}

// merge brings the box's own store into the lab's. Until its folder is renamed the box has
// not used the lab's, so after a crash the copy is simply made again.
func (l *Link) merge(ctx context.Context, conn *Conn) error {
	if _, err := os.Stat(l.Folders.Store()); l.own == nil && err != nil {
		return nil
	}
	if err := l.openOwn(ctx); err != nil {
		return err
	}
	own := l.local(l.own)
	err := store.Import(ctx, conn.Client, store.Export(ctx, own.Client, store.Agreed))
	if own.Close(); err != nil {
		return err
	}
	l.closeOwn()
	aside, err := folders.SetAside(l.Folders.Store())
	l.Log.Info("copied this box's own store into the lab", "displaced", aside)
	return err
}
