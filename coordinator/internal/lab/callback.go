package lab

import (
	"context"
	"crypto/x509"
	"net"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// callBack asks a member whether it can reach an address of the caller's.
type callBack struct {
	protocol.Envelope
	Address string `json:"address"`
}

func (l *Link) answerCallBack(ctx context.Context, peer *x509.Certificate, c *callBack) (*protocol.Envelope, error) {
	if !l.isMember(peer) {
		return nil, errStranger
	}
	return &protocol.Envelope{}, l.dial(ctx, c.Address)
}

// dial keeps a mistyped address off the roster. A voter that nobody can call would later cost the lab its quorum.
func (l *Link) dial(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return protocol.Errorf(protocol.Failed, "%s cannot call this box at %s: %w", l.Identity().Name, address, plain(err)).
			With("check --listen and --advertise, and that no firewall is in the way; then run the command again")
	}
	return conn.Close()
}

// checkCallable has the first member that answers try a new address of this box.
func (l *Link) checkCallable(ctx context.Context, address string) error {
	for _, c := range l.callRoll(ctx, l.membership.Load().Roster.Members) {
		if c.err != nil || c.Address == "" || c.Box == l.Identity().ID {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, 4*time.Second)
		err := l.post(asking, c.Member, routeCallBack, &callBack{Address: address}, &protocol.Envelope{})
		if cancel(); err == nil || protocol.HasCode(err, protocol.Failed) {
			return err
		}
	}
	return nil
}
