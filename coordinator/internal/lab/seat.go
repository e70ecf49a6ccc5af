package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/embedded"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

// seated is this box's etcd member.
type seated struct {
	*embedded.Server
	seat    string
	started time.Time
}

// NewCopy is the remedy for a member whose folder is gone.
const NewCopy = "other voters then send a new copy; if there are none:  dibs lab recover, or dibs lab restore FILE"

func newSeatName() string { return "member-" + strings.ToLower(rand.Text()[:10]) }

// tend keeps this box's certificate, port and etcd member as the roster has them.
func (l *Link) tend(ctx context.Context) {
	if l.seating.lock(ctx) != nil {
		return
	}
	defer l.seating.unlock()
	m := l.membership.Load()
	if !m.hasPort() {
		return
	}
	_, err := l.currentCertificate()
	if err == nil {
		err = cmp.Or(l.listen(m.Listen), l.followSeat(ctx, m))
	}
	if old := l.Problem(); err != nil && (old == nil || old.Error() != err.Error()) {
		l.Log.Warn("this box cannot take its part in the lab", "error", err)
	}
	l.problem.Store(&err)
	l.comeHome(ctx)
}

func (l *Link) listen(address string) error {
	if l.listening == address {
		return nil
	}
	if err := l.port.Listen(address); err != nil {
		return protocol.Errorf(protocol.Failed, "cannot open the lab's port: %w", err).With("to use another address:  dibs lab set --listen HOST:PORT")
	}
	l.listening = address
	return nil
}

func (l *Link) followSeat(ctx context.Context, m *membership) error {
	// A member that the cluster has removed stops by itself, and the roster soon says so.
	const restartAfter = 5 * time.Second
	self := l.self(m)
	if member := l.member.Load(); member != nil && (member.seat != self.Seat.Name || member.Intact() != nil || !member.Running() && time.Since(member.started) > restartAfter) {
		if l.stopMember(); member.seat == self.Seat.Name {
			return nil
		}
	}
	if m.Seated != "" && m.Seated != self.Seat.Name {
		aside, err := folders.SetAside(l.path(m.Seated))
		if err != nil {
			return err
		}
		l.Log.Info("this box's etcd member has been unseated", "displaced", aside)
		return l.commit(func(m *membership) { m.Seated = "" })
	}
	if self.Seat.Name == "" || l.member.Load() != nil {
		return nil
	}

	dir := l.path(self.Seat.Name)
	logged, err := embedded.HasLog(dir)
	if err != nil {
		return err
	}
	if !logged {
		if m.Seated != "" {
			return l.surrender(ctx, self.Seat)
		}
		// What a start that failed before its first write left behind.
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	server, err := l.startEtcd(dir, l.memberOf(m.Roster, self))
	if err != nil {
		failure := protocol.Errorf(protocol.Failed, "cannot start the etcd member in %s: %w", dir, err)
		if m.Seated != "" {
			failure = failure.With("if it is damaged, move that folder aside", NewCopy)
		}
		return failure
	}
	l.seat(server, self.Seat.Name)
	return l.save(func(m *membership) bool {
		first := m.Seated != self.Seat.Name
		m.Seated = self.Seat.Name
		return first
	})
}

func (l *Link) memberOf(roster store.Roster, self store.Member) *embedded.Member {
	member := &embedded.Member{Peer: embedded.Peer{Name: self.Seat.Name, Address: self.Address}, AuthorityFile: l.authorityFile(), BoxFile: l.boxFile()}
	for _, other := range roster.Members {
		if other.Seat.Name != "" && other.Box != self.Box {
			member.Others = append(member.Others, embedded.Peer{Name: other.Seat.Name, Address: other.Address})
		}
	}
	return member
}

func (l *Link) seat(server *embedded.Server, name string) {
	server.Serve(l.port.Serve(trust.RaftService), l.port.Serve(trust.StoreService))
	l.member.Store(&seated{Server: server, seat: name, started: time.Now()})
}

func (l *Link) stopMember() {
	member := l.member.Swap(nil)
	if member == nil {
		return
	}
	if conn := l.conn.Load(); conn != nil && conn.server == member.Server {
		conn.Close()
	}
	member.Close()
}

// surrender gives up a seat whose log is lost. Under the same id, the member could vote twice in one election.
func (l *Link) surrender(ctx context.Context, seat store.Seat) error {
	err := l.editSelf(ctx, func(self *store.Member) error {
		if self.Seat.Name == seat.Name {
			self.Seat = store.Seat{}
		}
		return nil
	})
	if err != nil {
		return protocol.Errorf(protocol.Failed, "this box's copy of the store, %s, is gone", l.path(seat.Name)).
			With(NewCopy)
	}
	return nil
}

// edit changes the roster in the store, and this box's copy of it.
func (l *Link) edit(ctx context.Context, change func(*store.Roster) error) (store.Roster, error) {
	conn, err := l.online()
	if err != nil {
		return store.Roster{}, err
	}
	roster, err := store.EditRoster(ctx, conn.Client, change)
	if err == nil {
		l.learn(roster)
	}
	return roster, err
}

func (l *Link) editSelf(ctx context.Context, change func(*store.Member) error) error {
	_, err := l.edit(ctx, func(r *store.Roster) error {
		if self := r.Member(l.Identity().ID); self != nil {
			return change(self)
		}
		return errors.New("the lab's roster does not list this box")
	})
	return err
}

// comeHome moves a voter's connection back to its own member, once that has a quorum again. The hop saved is most of a hand-off.
func (l *Link) comeHome(ctx context.Context) {
	conn, member := l.conn.Load(), l.member.Load()
	if conn == nil || conn.server != nil || member == nil || !member.Running() || !l.self(l.membership.Load()).Seat.Votes {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	home := l.local(member.Server)
	defer home.Close()
	if _, err := store.ReadRoster(ctx, home.Client); err == nil {
		conn.Close()
	}
}

// found starts a cluster whose one voter is this box, fills it, and moves the box to it.
// It returns where the box's last member was set aside. The caller holds moving and seating.
func (l *Link) found(ctx context.Context, m membership, records store.Records) (aside string, err error) {
	seat := store.Seat{Name: newSeatName(), Votes: true}
	roster, dir := m.Roster, l.path(seat.Name)
	// By the clock, so that a backup with an old roster still begins a generation that the other boxes take for the newer.
	roster.Generation = max(roster.Generation+1, time.Now().UnixMilli())
	roster.Members = append([]store.Member(nil), roster.Members...)
	for i := range roster.Members {
		roster.Members[i].Seat, roster.Members[i].Leaving = store.Seat{}, false
	}
	self := roster.Member(l.Identity().ID)
	if self == nil {
		return "", errors.New("the lab's roster does not list this box")
	}
	self.Seat = seat
	if _, err := l.renew(&m); err != nil {
		return "", err
	}

	server, err := l.startReady(ctx, dir, l.memberOf(roster, *self))
	if err == nil {
		self.Seat.ID = server.ID()
		if m.Roster, err = l.fill(ctx, server, roster, records); err == nil {
			old := m.Seated
			m.Seated, m.Removed = seat.Name, false
			if err = l.commit(func(saved *membership) { *saved = m }); err == nil {
				l.cut()
				l.stopMember()
				l.seat(server, seat.Name)
				if old == "" {
					return "", nil
				}
				return folders.SetAside(l.path(old))
			}
		}
		server.Close()
	}
	_ = os.RemoveAll(dir)
	return "", fmt.Errorf("cannot start a new store in %s: %w", dir, err)
}

func (l *Link) fill(ctx context.Context, server *embedded.Server, roster store.Roster, records store.Records) (store.Roster, error) {
	conn := l.local(server)
	defer conn.Close()
	if err := store.Import(ctx, conn.Client, records); err != nil {
		return roster, err
	}
	return store.EditRoster(ctx, conn.Client, func(r *store.Roster) error { *r = roster; return nil })
}
