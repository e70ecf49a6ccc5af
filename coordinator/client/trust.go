package client

import (
	"context"
	"net"
	"os/exec"
	"os/user"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// dialTrusted asks the kernel who listens, on the very connection that a job's environment would go over. Any user can start a coordinator.
func (c *Client) dialTrusted(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := c.endpoint().Dial(ctx)
	if err != nil {
		return nil, err
	}
	listener, err := userOf(conn)
	if err == nil && (listener == "0" || listener == self()) {
		return conn, nil
	}
	if _ = conn.Close(); err != nil {
		return nil, protocol.Errorf(protocol.NotAllowed, "cannot tell whose the coordinator is, so the job was not sent: %w", err)
	}
	name := nameOf(ctx, listener)
	return nil, protocol.Errorf(protocol.NotAllowed, "the coordinator is %s's and not root's, so it runs only that user's jobs; yours and its environment were not sent", name).
		With("use dibs run, or have root run the coordinator:  sudo dibs service install")
}

// nameOf asks id about the users of a directory service, which a static program cannot find by itself.
func nameOf(ctx context.Context, id lease.UserID) string {
	if account, err := user.LookupId(string(id)); err == nil {
		return account.Username
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if name, err := exec.CommandContext(ctx, "id", "-un", "--", string(id)).Output(); err == nil {
		return strings.TrimSpace(string(name))
	}
	return string(id)
}
