package coordinator

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// simulate writes what 63 more boxes of 8 cards would. Every card of the lab is held, and each request is for the cards of one of the first few boxes.
func (r running) simulate(requests, few int) {
	const boxCount, cardCount = 64, 8
	etcd := r.conn().Client
	session, err := etcd.Grant(r.t.Context(), 3600)
	must(r.t, err)
	var batch []clientv3.Op
	flush := func() {
		_, err := etcd.Txn(r.t.Context()).Then(append([]clientv3.Op{clientv3.OpPut("/dibs/live/pulse", "")}, batch...)...).Commit()
		must(r.t, err)
		batch = nil
	}
	put := func(table, id string, value []byte, options ...clientv3.OpOption) {
		if batch = append(batch, clientv3.OpPut("/dibs/live/"+table+"/"+id, string(value), options...)); len(batch) == 100 {
			flush()
		}
	}
	leased := clientv3.WithLease(session.ID)

	var boxes []store.Box
	must(r.t, r.Box.Read(r.t.Context(), func(v *state.View) error {
		boxes = append(boxes, store.Box{ID: v.Self, Name: v.Name, Cards: r.Cards.List(v)})
		return nil
	}))
	for i := 1; i < boxCount; i++ {
		box := store.Box{ID: lease.BoxID(fmt.Sprintf("%026d", i)), Name: fmt.Sprint("box", i), Cards: slices.Clone(boxes[0].Cards)}
		for c := range cardCount {
			box.Cards[c].Box, box.Cards[c].BoxName = box.ID, box.Name
		}
		boxes = append(boxes, box)
		put("box", string(box.ID), encode(box))
		put("up", string(box.ID), encode(store.Coordinator{PID: 812, Protocol: protocol.Version}), leased)
	}
	request := func(n int, target store.Box) lease.Request {
		from, process := boxes[1+n%(boxCount-1)], lease.Process{Boot: strings.Repeat("b", 36), Namespace: "pid:[4026531836]", PID: lease.PID(n), Start: 1}
		return lease.Request{
			ID: protocol.NewHoldID(), Kind: lease.Run, Box: from.ID, From: from.Name, Target: target.ID, User: lease.User{ID: "1000", Name: "ana"},
			Lane: fmt.Sprint("lane", n%100), Note: "200 rows", Program: "python", Count: 1 + n%4, Waiter: process, Holder: process, Since: time.Now(), Order: int64(n),
		}
	}
	for n := range boxCount * cardCount {
		box := boxes[n/cardCount]
		h := lease.Hold{Request: request(n, box), Cards: box.Cards[n%cardCount:][:1], Granted: time.Now()}
		put("claim", string(h.ID), encode(h))
		put("vouch", string(h.ID), encode(lease.Alive.Because("pid %d is running", n)), leased)
	}
	for n := range requests {
		queued := request(n, boxes[n%few])
		put("request", string(queued.ID), encode(queued))
		put("present", string(queued.ID), encode(true), leased)
	}
	flush()
}

func encode[Value any](value Value) []byte {
	data, _ := json.Marshal(value)
	return data
}

// peakMiB is the most memory that this process has had resident since resetPeak.
func peakMiB() (peak float64) {
	status, _ := os.ReadFile("/proc/self/status")
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(line, &peak)
	return peak / 1024
}

func resetPeak(b *testing.B) {
	debug.FreeOSMemory()
	must(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
}

// BenchmarkLab has a real coordinator and its etcd in this process. A pass is all that it does on an event. A status plans and describes every box.
func BenchmarkLab(b *testing.B) {
	for _, few := range []int{64, 1} {
		for _, requests := range []int{1000, 10000} {
			if requests > 1000 && testing.Short() {
				break
			}
			b.Run(fmt.Sprintf("%d requests for %d boxes", requests, few), func(b *testing.B) {
				resetPeak(b)
				r := serveForTest(b, config.Config{
					Home: b.TempDir(), Box: "atlas", Cards: 8, LeaseTTL: time.Hour, QueueLimit: requests, KeepHistory: 100, StoreQuota: config.GiB,
					LogLevel: slog.LevelError, Lab: config.Lab{CertLifetime: time.Hour},
				})
				_, err := r.client.InitLab(b.Context(), protocol.LabPlace{Listen: freeAddress(b)})
				must(b, err)
				r.simulate(requests, few)
				must(b, r.Box.CatchUp(b.Context()))
				b.Run("pass", func(b *testing.B) {
					for b.Loop() {
						r.pass()
					}
					b.ReportMetric(peakMiB(), "peak-MiB")
				})
				b.Run("status", func(b *testing.B) {
					for b.Loop() {
						if status, err := r.Report.Status(b.Context(), peer.Peer{}, &protocol.StatusQuery{}); err != nil || len(status.Cards) != 512 || len(status.Queue) != requests {
							b.Fatalf("%d cards, %d requests, and %v", len(status.Cards), len(status.Queue), err)
						}
					}
					b.ReportMetric(peakMiB(), "peak-MiB")
				})
			})
		}
	}
}

func freeAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}
