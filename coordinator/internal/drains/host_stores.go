package drains

import (
	"context"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

func standingOf(s store.HostStore) protocol.Standing {
	if s.Draining {
		return protocol.StoreDraining
	}
	return protocol.StoreReadable
}

// HostStores lists the protocol 6 stores that this box reads. It needs no quorum, because the journal has them.
func (m *Manager) HostStores(ctx context.Context, _ peer.Peer, _ *protocol.Envelope) (*protocol.HostStores, error) {
	reply := &protocol.HostStores{Stores: []protocol.HostStore{}}
	return reply, m.box.Observe(ctx, func(v *state.View) error {
		for _, s := range v.DrainOf(v.Self).Stores {
			reply.Stores = append(reply.Stores, protocol.HostStore{Path: s.Path, Standing: standingOf(s)})
		}
		return nil
	})
}

// SetHostStore begins or ends a migration, or registers or forgets a store.
func (m *Manager) SetHostStore(ctx context.Context, who peer.Peer, set *protocol.SetHostStore) (*protocol.HostStores, error) {
	if err := set.Validate(); err != nil {
		return nil, err
	}
	err := m.box.Do(ctx, func(tx *state.Tx) error {
		return tx.WriteOr(func(c *store.Change) error {
			drain, was := tx.DrainOf(tx.Self), protocol.StoreForgotten
			i := slices.IndexFunc(drain.Stores, func(s store.HostStore) bool { return s.Path == set.Path })
			if i >= 0 {
				was = standingOf(drain.Stores[i])
			}
			switch {
			case was == set.Standing:
				return nil
			case !who.Admin && (was == protocol.StoreDraining || set.Standing == protocol.StoreDraining):
				return protocol.Errorf(protocol.NotAllowed, "a migration stops every grant on this box, so only root and the user who started the coordinator may begin or end one").With("to see who that is:  dibs doctor")
			case !who.Admin && i >= 0 && drain.Stores[i].By.ID != who.User.ID:
				return protocol.Errorf(protocol.NotAllowed, "%s registered %s, and only they or root may have it forgotten", drain.Stores[i].By.Name, set.Path)
			case i < 0 && len(drain.Stores) >= protocol.MostHostStores:
				return protocol.Errorf(protocol.InvalidRequest, "this box knows of %d stores, which is the limit", len(drain.Stores)).With("to drop one:  dibs migrate forget --store DIR")
			}
			changed := store.HostStore{Path: set.Path, By: who.User, Since: time.Now().UTC(), Draining: set.Standing == protocol.StoreDraining}
			drain.Stores = slices.DeleteFunc(slices.Clone(drain.Stores), func(s store.HostStore) bool { return s.Path == set.Path })
			switch {
			case set.Standing == protocol.StoreForgotten:
			// The store that is migrated goes first, so that no copy of it can stand for its jobs.
			case changed.Draining || was == protocol.StoreDraining:
				drain.Stores = slices.Insert(drain.Stores, 0, changed)
			default:
				drain.Stores = append(drain.Stores, changed)
			}
			m.box.Log.Warn("a host store's standing has changed", "path", set.Path, "standing", set.Standing, "by", who.User.Name)
			putDrain(c, tx.Self, drain)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	return m.HostStores(ctx, who, nil)
}
