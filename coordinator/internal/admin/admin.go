// Package admin serves the commands that change who is in the lab, or read or replace its store. Package lab does the work.
package admin

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/internal/engine"
	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Admin has no state of its own.
type Admin struct {
	box    *state.Box
	engine *engine.Engine
	// Link is set before the box is open.
	Link *lab.Link
}

// New returns one that still needs its link.
func New(box *state.Box, e *engine.Engine) *Admin { return &Admin{box: box, engine: e} }

// Members lists the lab's boxes.
func (a *Admin) Members(ctx context.Context, _ peer.Peer, _ *protocol.Envelope) (*protocol.Lab, error) {
	lost := a.box.CatchUp(ctx)
	var up []lease.BoxID
	var s *store.Store
	announced := map[string]store.Coordinator{}
	err := a.box.Read(ctx, func(v *state.View) error {
		if lost == nil {
			up, s = slices.Collect(maps.Keys(v.Up)), v.Store()
		}
		for _, box := range up {
			announced[v.NameOf(box)] = v.Up[box]
		}
		announced[v.Name] = a.engine.Announcement()
		return nil
	})
	if err != nil {
		return nil, err
	}
	report := a.Link.Members(ctx, lost == nil, up)
	for i := range report.Members {
		m := &report.Members[i]
		m.Release, m.Features = announced[m.Name].Release, protocol.Features(announced[m.Name].Features)
	}
	if lost != nil {
		report.Notices = append([]string{lost.Error()}, protocol.AsError(lost, protocol.Unavailable).Remedies...)
	} else if size, ok := s.Size(ctx); ok {
		report.SizeBytes, report.QuotaBytes = &size, new(int64(a.box.Config.StoreQuota))
	}
	return report, nil
}

// afterMove finishes a command that may have changed the store or the voters, and describes the lab as it then is.
func (a *Admin) afterMove(ctx context.Context, who peer.Peer, err error, notices ...string) (*protocol.Lab, error) {
	if err != nil {
		return nil, err
	}
	if err := a.box.AwaitStore(ctx); err != nil {
		return nil, err
	}
	a.Link.AwaitVoters(ctx)
	report, err := a.Members(ctx, who, nil)
	if err == nil {
		report.Notices = append(notices, report.Notices...)
	}
	return report, err
}

// Init makes a lab of this box.
func (a *Admin) Init(ctx context.Context, who peer.Peer, place *protocol.LabPlace) (*protocol.Lab, error) {
	return a.afterMove(ctx, who, a.Link.Init(ctx, *place))
}

// Invite makes a token.
func (a *Admin) Invite(ctx context.Context, who peer.Peer, invite *protocol.LabInvite) (*protocol.Invitation, error) {
	a.box.Log.Info("asked for an invitation", "by", who.User.Name)
	return a.Link.Invite(ctx, invite.For)
}

// Join uses one.
func (a *Admin) Join(ctx context.Context, who peer.Peer, join *protocol.LabJoin) (*protocol.Lab, error) {
	var jobs []lease.HoldID
	err := a.box.Read(ctx, func(v *state.View) error {
		jobs = a.engine.Jobs.IDs(v)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return a.afterMove(ctx, who, a.Link.Join(ctx, *join, jobs))
}

// Set changes this box's address or vote.
func (a *Admin) Set(ctx context.Context, who peer.Peer, place *protocol.LabPlace) (*protocol.Lab, error) {
	return a.afterMove(ctx, who, a.Link.Set(ctx, *place))
}

// Rename renames this box.
func (a *Admin) Rename(ctx context.Context, who peer.Peer, rename *protocol.LabRename) (*protocol.Lab, error) {
	return a.afterMove(ctx, who, a.Link.Rename(ctx, rename.Name), "it has its new name, and keeps its holds and history")
}

// Leave makes this box a single one again.
func (a *Admin) Leave(ctx context.Context, who peer.Peer, leave *protocol.LabLeave) (*protocol.Lab, error) {
	// A box that was removed is not allowed near the store, and has nobody to tell.
	if err := a.box.CatchUp(ctx); err != nil && !leave.Force && !protocol.HasCode(err, protocol.NotAllowed) {
		failure := protocol.AsError(err, protocol.Unavailable)
		return nil, protocol.Errorf(failure.Code, "%w", err).With(failure.Remedies...).With("try again when the lab answers", "only if its administrator says that the lab is gone for good:  dibs lab leave --force")
	}
	notices := []string{"it has left, and keeps its holds; what it had of the lab's store is set aside in " + a.Link.Folders.Data}
	if leave.Force {
		notices = append(notices, "the lab was not told; run on one of its members:  dibs lab remove "+a.Link.Identity().Name, "only if that box is all that is left of the lab's voters, first:  dibs lab recover")
	}
	if a.Link.Kind() == protocol.ExternalStore {
		notices = append(notices, "take store.endpoints out of the config, or this box joins again at its next start")
	}
	a.box.Leaving.Store(true)
	err := a.Link.Leave(ctx, leave.Force)
	if errors.Is(err, store.ErrUnreachable) {
		err = a.box.Steadily(ctx, func() error { return a.Link.Leave(ctx, leave.Force) })
	}
	// The write that struck the box off may commit after the first try has given up on it.
	if protocol.HasCode(err, protocol.NotAllowed) {
		err = a.Link.Leave(ctx, leave.Force)
	}
	a.box.Leaving.Store(err != nil)
	return a.afterMove(ctx, who, err, notices...)
}

// Remove takes another box out.
func (a *Admin) Remove(ctx context.Context, who peer.Peer, remove *protocol.LabRemove) (*protocol.Lab, error) {
	if err := remove.Validate(); err != nil {
		return nil, err
	}
	var notices []string
	if a.Link.Kind() == protocol.ExternalStore {
		notices = append(notices, "that box now stays out by itself; to lock it out, withdraw its credentials at your etcd")
	}
	return a.afterMove(ctx, who, a.Link.Remove(ctx, *remove, who.User), notices...)
}

// Backup writes the store to a file.
func (a *Admin) Backup(ctx context.Context, _ peer.Peer, file *protocol.LabFile) (*protocol.Backup, error) {
	if err := file.Validate(); err != nil {
		return nil, err
	}
	return a.Link.Backup(ctx, file.Path)
}

// Restore reads one back.
func (a *Admin) Restore(ctx context.Context, _ peer.Peer, file *protocol.LabFile) (*protocol.Backup, error) {
	if err := file.Validate(); err != nil {
		return nil, err
	}
	// A restore needs no quorum. With one, it first backs up what it replaces.
	_ = a.box.CatchUp(ctx)
	report, err := a.Link.Restore(ctx, file.Path)
	if err != nil {
		return nil, err
	}
	return report, a.box.AwaitStore(ctx)
}

// Recover makes this box the one voter.
func (a *Admin) Recover(ctx context.Context, who peer.Peer, _ *protocol.Envelope) (*protocol.Lab, error) {
	var lastKnown store.Records
	err := a.box.Read(ctx, func(v *state.View) error {
		lastKnown = v.Records()
		return nil
	})
	if err != nil {
		return nil, err
	}
	notices, err := a.Link.Recover(ctx, lastKnown)
	return a.afterMove(ctx, who, err, notices...)
}
