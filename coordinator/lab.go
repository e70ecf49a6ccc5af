package coordinator

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// administer guards a route that changes who is in the lab, drains a box, or reads or replaces its store.
func administer(d *daemon, serve handler) handler {
	return func(ctx context.Context, who peer.Peer, body []byte, send func(protocol.Message)) error {
		if !who.Admin {
			return protocol.Errorf(protocol.NotAllowed, "only root and the user who started the coordinator may administer the lab and its boxes").With("to see who that is:  dibs doctor")
		}
		if err := d.inTurn(ctx, func() error { return nil }); err != nil {
			return err
		}
		err := serve(ctx, who, body, send)
		if errors.Is(err, store.ErrUnreachable) {
			return unreachable(err)
		}
		return err
	}
}

func (d *daemon) members(ctx context.Context, _ peer.Peer, _ *protocol.Envelope) (*protocol.Lab, error) {
	lost := d.catchUp(ctx)
	var up []lease.BoxID
	var s *store.Store
	announced := map[string]store.Coordinator{}
	err := d.inTurn(ctx, func() error {
		if lost == nil {
			up, s = slices.Collect(maps.Keys(d.state.Up)), d.store
		}
		for _, box := range up {
			announced[d.nameOf(box)] = d.state.Up[box]
		}
		announced[d.name] = d.announcement()
		return nil
	})
	if err != nil {
		return nil, err
	}
	report := d.link.Members(ctx, lost == nil, up)
	for i := range report.Members {
		m := &report.Members[i]
		m.Release, m.Features = announced[m.Name].Release, protocol.Features(announced[m.Name].Features)
	}
	if lost != nil {
		report.Notices = append([]string{lost.Error()}, protocol.AsError(lost, protocol.Unavailable).Remedies...)
	} else if size, ok := s.Size(ctx); ok {
		report.SizeBytes, report.QuotaBytes = &size, new(int64(d.config.StoreQuota))
	}
	return report, nil
}

// reconnected waits until the daemon works with the store that the link has moved it to.
func (d *daemon) reconnected(ctx context.Context) error {
	var lost error
	err := d.await(ctx, 20*time.Second, func() bool {
		if lost = d.trouble; d.outage != nil {
			lost = d.outage.err
		}
		return d.outage == nil && d.reconciled > 0
	})
	return errors.Join(err, lost)
}

// afterMove finishes a command that may have changed the store or the voters, and describes the lab as it then is.
func (d *daemon) afterMove(ctx context.Context, who peer.Peer, err error, notices ...string) (*protocol.Lab, error) {
	if err != nil {
		return nil, err
	}
	if err := d.reconnected(ctx); err != nil {
		return nil, err
	}
	d.link.AwaitVoters(ctx)
	report, err := d.members(ctx, who, nil)
	if err == nil {
		report.Notices = append(notices, report.Notices...)
	}
	return report, err
}

func (d *daemon) initLab(ctx context.Context, who peer.Peer, place *protocol.LabPlace) (*protocol.Lab, error) {
	return d.afterMove(ctx, who, d.link.Init(ctx, *place))
}

func (d *daemon) invite(ctx context.Context, who peer.Peer, invite *protocol.LabInvite) (*protocol.Invitation, error) {
	d.log.Info("asked for an invitation", "by", who.User.Name)
	return d.link.Invite(ctx, invite.For)
}

func (d *daemon) joinLab(ctx context.Context, who peer.Peer, join *protocol.LabJoin) (*protocol.Lab, error) {
	var jobs []lease.HoldID
	if err := d.inTurn(ctx, func() error { jobs = slices.Collect(maps.Keys(d.jobs)); return nil }); err != nil {
		return nil, err
	}
	return d.afterMove(ctx, who, d.link.Join(ctx, *join, jobs))
}

func (d *daemon) setPlace(ctx context.Context, who peer.Peer, place *protocol.LabPlace) (*protocol.Lab, error) {
	return d.afterMove(ctx, who, d.link.Set(ctx, *place))
}

func (d *daemon) renameBox(ctx context.Context, who peer.Peer, rename *protocol.LabRename) (*protocol.Lab, error) {
	return d.afterMove(ctx, who, d.link.Rename(ctx, rename.Name), "it has its new name, and keeps its holds and history")
}

func (d *daemon) leaveLab(ctx context.Context, who peer.Peer, leave *protocol.LabLeave) (*protocol.Lab, error) {
	// A box that was removed is not allowed near the store, and has nobody to tell.
	if err := d.catchUp(ctx); err != nil && !leave.Force && !protocol.HasCode(err, protocol.NotAllowed) {
		failure := protocol.AsError(err, protocol.Unavailable)
		return nil, protocol.Errorf(failure.Code, "%w", err).With(failure.Remedies...).With("try again when the lab answers", "only if its administrator says that the lab is gone for good:  dibs lab leave --force")
	}
	notices := []string{"it has left, and keeps its holds; what it had of the lab's store is set aside in " + d.folders.Data}
	if leave.Force {
		notices = append(notices, "the lab was not told; run on one of its members:  dibs lab remove "+d.link.Identity().Name, "only if that box is all that is left of the lab's voters, first:  dibs lab recover")
	}
	if d.link.Kind() == protocol.ExternalStore {
		notices = append(notices, "take store.endpoints out of the config, or this box joins again at its next start")
	}
	d.leaving.Store(true)
	err := d.link.Leave(ctx, leave.Force)
	if errors.Is(err, store.ErrUnreachable) {
		err = d.steadily(ctx, func() error { return d.link.Leave(ctx, leave.Force) })
	}
	// The write that struck the box off may commit after the first try has given up on it.
	if protocol.HasCode(err, protocol.NotAllowed) {
		err = d.link.Leave(ctx, leave.Force)
	}
	d.leaving.Store(err != nil)
	return d.afterMove(ctx, who, err, notices...)
}

func (d *daemon) removeBox(ctx context.Context, who peer.Peer, remove *protocol.LabRemove) (*protocol.Lab, error) {
	if err := remove.Validate(); err != nil {
		return nil, err
	}
	var notices []string
	if d.link.Kind() == protocol.ExternalStore {
		notices = append(notices, "that box now stays out by itself; to lock it out, withdraw its credentials at your etcd")
	}
	return d.afterMove(ctx, who, d.link.Remove(ctx, *remove, who.User), notices...)
}

func (d *daemon) backUp(ctx context.Context, _ peer.Peer, file *protocol.LabFile) (*protocol.Backup, error) {
	if err := file.Validate(); err != nil {
		return nil, err
	}
	return d.link.Backup(ctx, file.Path)
}

func (d *daemon) restore(ctx context.Context, _ peer.Peer, file *protocol.LabFile) (*protocol.Backup, error) {
	if err := file.Validate(); err != nil {
		return nil, err
	}
	// A restore needs no quorum. With one, it first backs up what it replaces.
	_ = d.catchUp(ctx)
	report, err := d.link.Restore(ctx, file.Path)
	if err != nil {
		return nil, err
	}
	return report, d.reconnected(ctx)
}

func (d *daemon) recoverLab(ctx context.Context, who peer.Peer, _ *protocol.Envelope) (*protocol.Lab, error) {
	var lastKnown store.Records
	if err := d.inTurn(ctx, func() error { lastKnown = d.state.Records(); return nil }); err != nil {
		return nil, err
	}
	notices, err := d.link.Recover(ctx, lastKnown)
	return d.afterMove(ctx, who, err, notices...)
}
