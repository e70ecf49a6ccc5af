package lab

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Set changes this box's address, or whether it may vote.
func (l *Link) Set(ctx context.Context, place protocol.LabPlace) (err error) {
	if l.Kind() != protocol.ExternalStore || place.NeverVote != nil {
		err = l.needEmbedded("its boxes have no vote")
	} else if len(l.membership.Load().Authority.Certificate) == 0 {
		err = l.makeKeys()
	}
	if err != nil {
		return err
	}
	m := l.membership.Load()
	listen, address := m.Listen, l.self(m).Address
	if place.Listen != "" || place.Advertise != "" {
		place.Listen = cmp.Or(place.Listen, listen)
		if listen, address, err = addresses(ctx, place); err != nil {
			return err
		}
	}
	if err := l.seating.lock(ctx); err != nil {
		return err
	}
	defer l.seating.unlock()
	// After a failure, tend opens the old port again.
	if err := l.openPort(listen); err != nil {
		return err
	}
	if place.Listen != "" {
		if err := l.checkCallable(ctx, address); err != nil {
			return err
		}
	}
	_, err = l.edit(ctx, func(r *store.Roster) error {
		self := l.self(&membership{Roster: *r})
		if self.Box == "" {
			return removal()
		}
		if self.Address, self.Key = address, m.Key.Fingerprint(); place.NeverVote != nil {
			self.NeverVote = *place.NeverVote
		}
		if self.NeverVote && !hasHeir(*r, self) {
			return protocol.Errorf(protocol.InvalidRequest, "no other box of the lab may vote, so this one has to").With("first, on another box:  dibs lab set --never-vote=false")
		}
		return enrol(r, self)
	})
	if err != nil {
		return err
	}
	return l.commit(func(m *membership) { m.Listen = listen })
}

// makeKeys is for a box on an external etcd, which has had no need of any.
func (l *Link) makeKeys() error {
	authority, err := trust.NewAuthority(time.Now())
	if err != nil {
		return err
	}
	return l.commit(func(m *membership) { m.Key, m.Authority = trust.NewSeed(), authority })
}

// hasHeir reports whether a box other than this one is willing to vote.
func hasHeir(r store.Roster, to store.Member) bool {
	return slices.ContainsFunc(r.Members, func(m store.Member) bool { return m.Box != to.Box && !m.NeverVote && !m.Leaving })
}

// Rename is for a box whose name is taken in the lab that it would join.
func (l *Link) Rename(ctx context.Context, name string) error {
	if _, err := config.ParseBoxName(cmp.Or(name, " ")); err != nil {
		return protocol.Errorf(protocol.InvalidRequest, "%w", err)
	}
	return l.move(ctx, func(m *membership) error {
		if m.Roster.Lab != "" {
			return protocol.Errorf(protocol.InvalidRequest, "a box keeps its name while it is in a lab").With("first:  dibs lab leave")
		}
		defer l.cut()
		return l.Identify(folders.Identity{ID: l.Identity().ID, Name: name})
	})
}
