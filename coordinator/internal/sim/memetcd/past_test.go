package memetcd_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

func TestRememberedTenuresAreThoseOfTheStoreWhateverArrivesOrIsTrimmed(t *testing.T) {
	onBoth(t, func(t *testing.T, etcd *clientv3.Client) {
		s, random := open(t, etcd), rand.New(rand.NewPCG(1, 0))
		sometime := func() time.Time { return time.Now().Add(-time.Second << random.IntN(12)) }
		key := func(at time.Time) string { return fmt.Sprintf("/dibs/history/%020d-", at.UnixNano()) }
		for step := range 200 {
			for range random.IntN(3) {
				ending := lease.Ending{At: sometime()}
				ending.Hold.ID = lease.HoldID(fmt.Sprint(step))
				value, err := json.Marshal(ending)
				must(t, err)
				if random.IntN(10) == 0 {
					value = []byte("damaged")
				}
				_, err = etcd.Put(t.Context(), key(ending.At), string(value))
				must(t, err)
			}
			if random.IntN(5) == 0 {
				_, err := etcd.Delete(t.Context(), "/dibs/history/", clientv3.WithRange(key(sometime())))
				must(t, err)
			}
			since := sometime()
			want, err := s.Tenures(t.Context(), since)
			must(t, err)
			got, err := s.RememberedTenures(t.Context(), since)
			must(t, err)
			if len(got)+len(want) > 0 && !reflect.DeepEqual(got, want) {
				t.Fatalf("at step %d it remembers %d holds, and the store has %d", step, len(got), len(want))
			}
		}
	})
}
