package coordinator

import (
	"context"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

func standingOf(s store.HostStore) protocol.Standing {
	if s.Draining {
		return protocol.StoreDraining
	}
	return protocol.StoreReadable
}

// hostStores needs no quorum: this box's journal has them.
func (d *daemon) hostStores(ctx context.Context, _ peer.Peer, _ *protocol.Envelope) (*protocol.HostStores, error) {
	reply := &protocol.HostStores{Stores: []protocol.HostStore{}}
	return reply, d.inTurn(ctx, func() error {
		for _, s := range d.drainOf(d.id).Stores {
			reply.Stores = append(reply.Stores, protocol.HostStore{Path: s.Path, Standing: standingOf(s)})
		}
		return nil
	})
}

func (d *daemon) setHostStore(ctx context.Context, who peer.Peer, set *protocol.SetHostStore) (*protocol.HostStores, error) {
	if err := set.Validate(); err != nil {
		return nil, err
	}
	err := d.inTurn(ctx, func() error {
		defer d.settle()
		return d.writeOr(func(c *store.Change) error {
			drain, was := d.drainOf(d.id), protocol.StoreForgotten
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
			d.log.Warn("a host store's standing has changed", "path", set.Path, "standing", set.Standing, "by", who.User.Name)
			putDrain(c, d.id, drain)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	return d.hostStores(ctx, who, nil)
}
