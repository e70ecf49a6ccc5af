package memetcd

import (
	"context"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

type lease struct {
	id clientv3.LeaseID
	// ttl is in seconds.
	ttl  int64
	ends time.Time
}

func (l *lease) renew() { l.ends = time.Now().Add(time.Duration(l.ttl) * time.Second) }

func (l *lease) overdue() bool { return !time.Now().Before(l.ends) }

// Expire ends the leases whose TTL has passed, the longest overdue first, and reports whether there were any.
// The keys of each are deleted in one revision.
func (s *Server) Expire() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	var overdue []*lease
	for _, l := range s.leases {
		if l.overdue() {
			overdue = append(overdue, l)
		}
	}
	slices.SortStableFunc(overdue, func(a, b *lease) int { return a.ends.Compare(b.ends) })
	for _, l := range overdue {
		s.revoke(l)
		s.commit()
	}
	return len(overdue) > 0
}

// lease returns nil for a lease that has ended, or never was.
func (s *Server) lease(id clientv3.LeaseID) *lease {
	for _, l := range s.leases {
		if l.id == id {
			return l
		}
	}
	return nil
}

func (s *Server) revoke(l *lease) {
	s.leases = slices.DeleteFunc(s.leases, func(other *lease) bool { return other == l })
	for _, v := range s.read(span{end: "\x00"}, s.revision) {
		if v.lease == l.id {
			s.write(&version{key: v.key})
		}
	}
}

type leaseClient struct {
	clientv3.Lease
	conn *Conn
}

func (c leaseClient) Grant(ctx context.Context, ttl int64) (*clientv3.LeaseGrantResponse, error) {
	return call(ctx, c.conn, "grant", true, func(s *Server) (*clientv3.LeaseGrantResponse, error) {
		s.lastLease++
		l := &lease{id: s.lastLease, ttl: max(ttl, 1)}
		l.renew()
		s.leases = append(s.leases, l)
		return &clientv3.LeaseGrantResponse{ResponseHeader: s.header(), ID: l.id, TTL: l.ttl}, nil
	})
}

func (c leaseClient) KeepAliveOnce(ctx context.Context, id clientv3.LeaseID) (*clientv3.LeaseKeepAliveResponse, error) {
	return call(ctx, c.conn, "renew", true, func(s *Server) (*clientv3.LeaseKeepAliveResponse, error) {
		l := s.lease(id)
		if l == nil {
			return nil, rpctypes.ErrLeaseNotFound
		}
		// etcd never renews an overdue lease. It answers once the lease has been revoked.
		if l.overdue() {
			s.revoke(l)
			return nil, rpctypes.ErrLeaseNotFound
		}
		l.renew()
		return &clientv3.LeaseKeepAliveResponse{ResponseHeader: s.header(), ID: id, TTL: l.ttl}, nil
	})
}

func (c leaseClient) Revoke(ctx context.Context, id clientv3.LeaseID) (*clientv3.LeaseRevokeResponse, error) {
	return call(ctx, c.conn, "revoke", true, func(s *Server) (*clientv3.LeaseRevokeResponse, error) {
		l := s.lease(id)
		if l == nil {
			return nil, rpctypes.ErrLeaseNotFound
		}
		s.revoke(l)
		return &clientv3.LeaseRevokeResponse{Header: s.header()}, nil
	})
}

func (c leaseClient) Leases(ctx context.Context) (*clientv3.LeaseLeasesResponse, error) {
	return call(ctx, c.conn, "leases", false, func(s *Server) (*clientv3.LeaseLeasesResponse, error) {
		reply := &clientv3.LeaseLeasesResponse{ResponseHeader: s.header()}
		for _, l := range s.leases {
			reply.Leases = append(reply.Leases, clientv3.LeaseStatus{ID: l.id})
		}
		return reply, nil
	})
}

// Close leaves the leases to expire.
func (leaseClient) Close() error { return nil }
