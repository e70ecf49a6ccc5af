package store

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// Record is one key and its value, on its way to a backup or another store.
type Record struct {
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value"`
}

// Records is a stream that ends at its first error.
type Records = iter.Seq2[Record, error]

func recordOf[Value any](key string, value Value) Record {
	data, _ := json.Marshal(value) // it was read from JSON, or has only plain fields
	return Record{Key: key, Value: data}
}

// ClaimRecord is a hold as a record.
func ClaimRecord(h lease.Hold) Record { return recordOf(key(claims, h.ID), h) }

// BoxRecord is that of a box.
func BoxRecord(b Box) Record { return recordOf(key(boxes, b.ID), b) }

func (r Record) put() clientv3.Op { return clientv3.OpPut(r.Key, string(r.Value)) }

// Ending returns the record as an entry of the history, if it is one.
func (r Record) Ending() (e lease.Ending, ok bool) {
	return e, r.Ended() && json.Unmarshal(r.Value, &e) == nil
}

// Job returns the record as a finished job, if it is one.
func (r Record) Job() (j lease.Job, ok bool) {
	return j, r.Past() && !r.Ended() && json.Unmarshal(r.Value, &j) == nil && r.Key == finishedKey(j)
}

// Box returns the record as a box, if it is one.
func (r Record) Box() (b Box, ok bool) {
	return b, strings.HasPrefix(r.Key, key(boxes, "")) && json.Unmarshal(r.Value, &b) == nil && r.Key == key(boxes, b.ID)
}

// JobRecord is a finished job as a record.
func JobRecord(j lease.Job) Record { return recordOf(finishedKey(j), j) }

// Ended reports whether the record is an ended hold.
func (r Record) Ended() bool { return strings.HasPrefix(r.Key, historyPrefix) }

// Past reports whether the record is an ended hold or a finished job.
func (r Record) Past() bool {
	return r.Ended() || strings.HasPrefix(r.Key, finishedPrefix) || strings.HasPrefix(r.Key, taskPrefix)
}

// Claim reports whether the record is a hold.
func (r Record) Claim() bool { return strings.HasPrefix(r.Key, key(claims, "")) }

// Boxes lists those that a lasting record is about, unless it is of the history.
func (r Record) Boxes() (involved []lease.BoxID) {
	if r.Past() {
		return nil
	}
	state, _ := Recall(func(yield func(Record, error) bool) { yield(r, nil) })
	for _, h := range state.Claims {
		involved = append(involved, h.Box, h.Granter())
	}
	for _, e := range state.Forced {
		involved = append(involved, e.Hold.Box, e.Hold.Granter())
	}
	involved = slices.AppendSeq(involved, maps.Keys(state.Drains))
	return slices.AppendSeq(slices.AppendSeq(involved, maps.Keys(state.Boxes)), maps.Keys(state.Locks))
}

// Lasting reports whether the record belongs in a backup. Requests and unfinished jobs do not: one that has
// been served since would be served again, and each box queues its live ones from its own disk.
func (r Record) Lasting() bool {
	t, _ := splitKey(r.Key)
	return r.Past() || strings.HasPrefix(r.Key, livePrefix) && (t == boxes || t == claims || t == forced || t == locks || t == drains)
}

// Check fails if a store with this record in it could not be opened.
func (r Record) Check() error {
	if _, ok := r.Ending(); ok {
		return nil
	}
	if _, ok := r.Job(); ok {
		return nil
	}
	if !r.Lasting() || r.Past() {
		return fmt.Errorf("cannot read the record %.200q", r.Key)
	}
	state := newState()
	return state.apply(&mvccpb.KeyValue{Key: []byte(r.Key), Value: r.Value}, false)
}

// Source says where Export reads.
type Source int

// Agreed needs a quorum. LocalCopy takes whatever the one member has.
const (
	Agreed Source = iota
	LocalCopy
)

// Export streams the lasting records. The history comes last, so that a hold which ends meanwhile is not lost.
// Finished tasks are left out, because an older release would refuse such a backup. Each box gives a new store its own.
func Export(ctx context.Context, etcd *clientv3.Client, source Source) Records {
	const page = 2000
	return func(yield func(Record, error) bool) {
		for _, prefix := range []string{key(boxes, ""), key(claims, ""), key(forced, ""), key(locks, ""), key(drains, ""), finishedPrefix, historyPrefix} {
			options := []clientv3.OpOption{clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)), clientv3.WithLimit(page)}
			if source == LocalCopy {
				options = append(options, clientv3.WithSerializable())
			}
			for from, more := prefix, true; more; {
				reading, cancel := bound(ctx, etcd, longCall)
				found, err := etcd.Get(reading, from, options...)
				if cancel(); err != nil {
					yield(Record{}, failed("read the store", err))
					return
				}
				for _, kv := range found.Kvs {
					if from = string(kv.Key) + "\x00"; !yield(Record{Key: string(kv.Key), Value: kv.Value}, nil) {
						return
					}
				}
				more = found.More
			}
		}
	}
}

// Import writes the lasting ones among records. It can be repeated.
func Import(ctx context.Context, etcd *clientv3.Client, records Records) error {
	// Within etcd's default limits on a transaction.
	const mostWrites, mostBytes = 120, 1 << 20
	if _, err := prepare(ctx, etcd); err != nil {
		return err
	}
	batch, size, jobs := []clientv3.Op{beat()}, 0, map[lease.HoldID]bool{}
	flush := func() error {
		writing, cancel := bound(ctx, etcd, longCall)
		defer cancel()
		_, err := etcd.Txn(writing).Then(batch...).Commit()
		batch, size = batch[:1], 0
		clear(jobs)
		return failed("write to the store", err)
	}
	for record, err := range records {
		// A job that was given up with its box may have finished there too, and a transaction cannot write one key twice.
		j, isJob := record.Job()
		if err == nil && (len(batch) >= mostWrites || isJob && jobs[j.Hold.ID] || size+len(record.Value) > mostBytes) {
			err = flush()
		}
		if err != nil {
			return err
		}
		op := record.put()
		// Two stores may each have a job under one key. This one's stays.
		if isJob {
			op = clientv3.OpTxn([]clientv3.Cmp{absent(jobKey(j.Hold.ID))}, []clientv3.Op{op, recordOf(jobKey(j.Hold.ID), pointerTo(j)).put()}, nil)
			jobs[j.Hold.ID] = true
		}
		if record.Lasting() {
			batch, size = append(batch, op), size+len(record.Key)+len(record.Value)
		}
	}
	return flush()
}

// Records lists what Recall needs to rebuild the state. Vouches and signs of life are left out: a copy of them proves nothing.
func (s *State) Records() Records {
	records := append(recordsOf(boxes, s.Boxes), recordsOf(claims, s.Claims)...)
	records = append(append(records, recordsOf(forced, s.Forced)...), recordsOf(sights, s.Sights)...)
	records = append(append(records, recordsOf(requests, s.Requests)...), recordsOf(present, s.Present)...)
	records = append(records, recordsOf(drains, s.Drains)...)
	for _, ofBox := range s.Locks {
		for _, lock := range ofBox {
			records = append(records, recordOf(lockKey(lock), lock))
		}
	}
	return func(yield func(Record, error) bool) {
		for _, record := range records {
			if !yield(record, nil) {
				return
			}
		}
	}
}

func recordsOf[ID ~string, Value any](t table, values map[ID]Value) (records []Record) {
	for id, value := range values {
		records = append(records, recordOf(key(t, id), value))
	}
	return records
}

// Recall rebuilds a state as it was last known. After an error it returns as much as it could read.
func Recall(records Records) (*State, error) {
	state := newState()
	for record, err := range records {
		if err == nil {
			err = state.apply(&mvccpb.KeyValue{Key: []byte(record.Key), Value: record.Value}, false)
		}
		if err != nil {
			return &state, err
		}
	}
	return &state, nil
}
