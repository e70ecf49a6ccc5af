package store

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// remembered is the end of the history, decoded. Decoding is most of what a long history costs to read.
type remembered struct {
	mu sync.Mutex
	// entries has every record from the key from on, in order.
	from    string
	entries []entry
	// forget gives the memory back once nobody asks.
	forget *time.Timer
}

type entry struct {
	key string
	// tenure is nil for a damaged record.
	tenure *lease.Tenure
}

// RememberedTenures is Tenures for a caller that asks again and again. It reads only the records that are new to it.
func (s *Store) RememberedTenures(ctx context.Context, since time.Time) ([]lease.Tenure, error) {
	r := &s.remembered
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.forgetLater()
	from := historyFrom(since)
	if err := s.recall(ctx, from); err != nil {
		return nil, err
	}
	wanted := r.entries[r.index(from):]
	tenures := make([]lease.Tenure, 0, len(wanted))
	for _, e := range wanted {
		if e.tenure != nil {
			tenures = append(tenures, *e.tenure)
		}
	}
	return tenures, nil
}

// recall brings the entries up to date, and has them reach back to a key.
func (s *Store) recall(ctx context.Context, from string) error {
	r := &s.remembered
	if len(r.entries) == 0 || from < r.from {
		r.from, r.entries = from, nil
		return s.reread(ctx, from)
	}
	end := clientv3.WithRange(clientv3.GetPrefixRangeEnd(historyPrefix))
	stored, err := s.get(ctx, r.from, end, clientv3.WithKeysOnly(), clientv3.WithLimit(1))
	if err != nil {
		return err
	}
	if len(stored.Kvs) == 0 {
		r.entries = nil
		return nil
	}
	// Keys go by each box's own clock, so the newest records do not always come last.
	const skew = time.Minute
	recent := min(historyFrom(time.Now().Add(-skew)), r.entries[len(r.entries)-1].key)
	if err := s.reread(ctx, max(r.from, recent)); err != nil {
		return err
	}
	// What lies before the first stored record has been trimmed.
	r.entries = slices.Delete(r.entries, 0, r.index(string(stored.Kvs[0].Key)))
	// An older record can arrive too: from a box that was cut off, or with a backup.
	if int64(len(r.entries)) < stored.Count {
		return s.reread(ctx, r.from)
	}
	return nil
}

// reread replaces the entries from a key on.
func (s *Store) reread(ctx context.Context, from string) error {
	var fresh []entry
	err := s.scan(ctx, from, historyPrefix, func(key string, value []byte) {
		fresh = append(fresh, entry{key: key, tenure: decodeTenure(value)})
	})
	if err != nil {
		return err
	}
	r := &s.remembered
	r.entries = append(r.entries[:r.index(from)], fresh...)
	return nil
}

func decodeTenure(value []byte) *lease.Tenure {
	var e lease.Ending
	if json.Unmarshal(value, &e) != nil {
		return nil
	}
	return new(e.Hold.Tenure(e.At))
}

// index is the place of the first entry at or after a key.
func (r *remembered) index(key string) int {
	i, _ := slices.BinarySearchFunc(r.entries, key, func(e entry, key string) int { return strings.Compare(e.key, key) })
	return i
}

func (r *remembered) forgetLater() {
	const unused = 10 * time.Minute
	if r.forget != nil {
		r.forget.Stop()
	}
	r.forget = time.AfterFunc(unused, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.entries = nil
	})
}
