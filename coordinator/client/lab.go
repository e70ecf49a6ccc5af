package client

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func (c *Client) labCall(ctx context.Context, route protocol.Route, request protocol.Message) (lab protocol.Lab, err error) {
	err = c.call(ctx, route, request, &lab)
	return lab, err
}

// InitLab makes this box the first of a lab. It keeps its holds and history.
func (c *Client) InitLab(ctx context.Context, place protocol.LabPlace) (protocol.Lab, error) {
	return c.labCall(ctx, protocol.RouteLabInit, &place)
}

// Invite returns a token that admits one box.
func (c *Client) Invite(ctx context.Context, invite protocol.LabInvite) (invitation protocol.Invitation, err error) {
	err = c.call(ctx, protocol.RouteLabInvite, &invite, &invitation)
	return invitation, err
}

// JoinLab makes this box a member. It keeps its holds and history.
func (c *Client) JoinLab(ctx context.Context, join protocol.LabJoin) (protocol.Lab, error) {
	return c.labCall(ctx, protocol.RouteLabJoin, &join)
}

// Members lists the lab's boxes. It answers without a quorum too.
func (c *Client) Members(ctx context.Context) (protocol.Lab, error) {
	return c.labCall(ctx, protocol.RouteLabMembers, &protocol.Envelope{})
}

// SetPlace changes this box's address, or whether it may vote.
func (c *Client) SetPlace(ctx context.Context, place protocol.LabPlace) (protocol.Lab, error) {
	return c.labCall(ctx, protocol.RouteLabSet, &place)
}

// RenameBox renames a box that is in no lab yet.
func (c *Client) RenameBox(ctx context.Context, rename protocol.LabRename) (protocol.Lab, error) {
	return c.labCall(ctx, protocol.RouteLabRename, &rename)
}

// LeaveLab makes this a single box again. It keeps its holds and its part of the history.
func (c *Client) LeaveLab(ctx context.Context, leave protocol.LabLeave) (protocol.Lab, error) {
	return c.labCall(ctx, protocol.RouteLabLeave, &leave)
}

// RemoveBox takes another box out of the lab, and locks it out.
func (c *Client) RemoveBox(ctx context.Context, remove protocol.LabRemove) (protocol.Lab, error) {
	return c.labCall(ctx, protocol.RouteLabRemove, &remove)
}

// RecoverLab starts the lab anew from this box, after its quorum is lost for good.
func (c *Client) RecoverLab(ctx context.Context) (protocol.Lab, error) {
	return c.labCall(ctx, protocol.RouteLabRecover, &protocol.Envelope{})
}

// Backup has the coordinator write the store to a file.
func (c *Client) Backup(ctx context.Context, file protocol.LabFile) (backup protocol.Backup, err error) {
	err = c.call(ctx, protocol.RouteLabBackup, &file, &backup)
	return backup, err
}

// Restore replaces the store with a backup.
func (c *Client) Restore(ctx context.Context, file protocol.LabFile) (backup protocol.Backup, err error) {
	err = c.call(ctx, protocol.RouteLabRestore, &file, &backup)
	return backup, err
}
