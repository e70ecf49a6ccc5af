package main

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// hostile is what a lane, a note or a check must be able to say without effect.
const hostile = "=1+1;@x<img src=x onerror=alert(1)>\x1b[31m\u202e"

// plant adds holds to the history of a box in a lab.
func (b *box) plant(holds ...lease.Ending) {
	b.t.Helper()
	etcd := b.etcd(b.credentials())
	for _, e := range holds {
		value, err := json.Marshal(e)
		must(b.t, err)
		_, err = etcd.Put(b.t.Context(), fmt.Sprintf("/dibs/history/%020d-%s", e.At.UnixNano(), e.Hold.ID), string(value))
		must(b.t, err)
	}
}

// past is a hold that began so long ago, after waiting for a tenth of its length.
func past(user, lane, card string, began, length time.Duration) lease.Ending {
	box, index, _ := strings.Cut(card, "/")
	granted := time.Now().Add(-began)
	r := lease.Request{ID: protocol.NewHoldID(), Kind: lease.Run, User: lease.User{Name: user}, Lane: lane, Since: granted.Add(-length / 10)}
	return lease.Ending{Hold: lease.Hold{Request: r, Cards: []lease.Card{{BoxName: box, Index: index}}, Granted: granted}, At: granted.Add(length), How: lease.Released}
}

func TestReportSumsTheLabAsATableJSONAndCSV(t *testing.T) {
	atlas, borg := newPair(t)
	borg.dibs(0, "report").says("no card was held")
	atlas.plant(past("ana", "judge", "atlas/0", 30*time.Hour, 10*time.Hour), past("ana", hostile, "borg/0", 3*time.Hour, 2*time.Hour), past("bob", "judge", "atlas/0", 2*time.Hour, time.Hour))
	atlas.hold("live")

	usage := decode[protocol.Usage](borg.dibs(0, "report", "--since", "1d", "--json"))
	equal(t, "the total", fmt.Sprintf("%d holds, %.1f h, %d waits, %v", usage.Total.Holds, usage.Total.GPUHours, usage.Total.Waits, usage.Total.IdleHours), "4 holds, 7.0 h, 3 waits, <nil>")
	equal(t, "the first user", fmt.Sprintf("%s %.1f %.0f", usage.Users[0].User, usage.Users[0].GPUHours, *usage.Users[0].WaitMaxSeconds), "ana 6.0 720")
	equal(t, "the lanes and cards", fmt.Sprint(len(usage.Lanes), len(usage.Cards)), "4 2")

	table := borg.dibs(0, "report").stdout()
	contains(t, table, "GPU HOURS", "12.00", `\x1b[31m\u202e`, "13.00 GPU hours", "idle time is unknown")
	equal(t, "a raw escape in the table", strings.ContainsAny(table, "\x1b\u202e"), false)
	records, err := csv.NewReader(strings.NewReader(borg.dibs(0, "report", "--csv", "--by", "lane").stdout())).ReadAll()
	must(t, err)
	equal(t, "the second lane", strings.Join(records[2][:7], "|"), `lane|ana|'=1+1;'@x<img src=x onerror=alert(1)>\x1b[31m\u202e||1|2|`)
	for _, args := range [][]string{{"--by", "box"}, {"--since", "7"}, {"--since", "0s"}, {"--csv", "--json"}} {
		borg.dibs(exitUsage, append([]string{"report"}, args...)...)
	}
}

func TestReportHasTheTimeThatACardWasHeldAndIdle(t *testing.T) {
	b := newProbedBox(t)
	_, working := b.hold("working", "--gpu", "0")
	b.computes("GPU-aaaa", working.Process)
	idler, _ := b.hold("idling", "--gpu", "1")
	b.await("probes have seen both", func() bool {
		b.status()
		total := decode[protocol.Usage](b.dibs(0, "report", "--json")).Total
		return total.WatchedHours != nil && *total.WatchedHours > 2.0/3600
	})
	b.end("idling")
	idler.exits(0)
	cards := decode[protocol.Usage](b.dibs(0, "report", "--json")).Cards
	equal(t, "that the first worked", *cards[0].IdleHours < *cards[0].WatchedHours, true)
	equal(t, "the second's idle time", *cards[1].IdleHours, *cards[1].WatchedHours)
	equal(t, "that it was watched no longer than it was held", *cards[1].WatchedHours <= cards[1].GPUHours, true)
}

func TestWatchFollowsChangesAndOutlastsTheCoordinator(t *testing.T) {
	b := newProbedBox(t)
	watcher := b.start("status", "--watch", "--json")
	sees := func(text string) {
		b.await("it shows "+text, func() bool { return strings.Contains(watcher.stdout(), text) })
	}
	sees(`"state":"free"`)
	b.hold("first", "--gpu", "0")
	sees(`"lane":"first"`)
	b.kill(b.coordinator())
	watcher.says("cannot reach the coordinator")
	b.computes("GPU-bbbb", b.outsider("stranger").Process)
	sees(`"state":"busy"`)
}
