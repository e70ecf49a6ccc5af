package frontends

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// hostile is what a lane, a note or a check must be able to say without effect.
const hostile = "=1+1;@x<img src=x onerror=alert(1)>\x1b[31m\u202e"

// plant adds holds to the history of a box in a lab.
func plant(b *harness.Box, holds ...lease.Ending) {
	b.T.Helper()
	etcd := b.Etcd(b.Credentials())
	for _, e := range holds {
		value, err := json.Marshal(e)
		harness.Must(b.T, err)
		_, err = etcd.Put(b.T.Context(), fmt.Sprintf("/dibs/history/%020d-%s", e.At.UnixNano(), e.Hold.ID), string(value))
		harness.Must(b.T, err)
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
	atlas, borg := harness.NewPair(t)
	borg.Dibs(0, "report").Says("no card was held")
	plant(atlas, past("ana", "judge", "atlas/0", 30*time.Hour, 10*time.Hour), past("ana", hostile, "borg/0", 3*time.Hour, 2*time.Hour), past("bob", "judge", "atlas/0", 2*time.Hour, time.Hour))
	atlas.Hold("live")

	usage := harness.Decode[protocol.Usage](borg.Dibs(0, "report", "--since", "1d", "--json"))
	harness.Equal(t, "the total", fmt.Sprintf("%d holds, %.1f h, %d waits, %v", usage.Total.Holds, usage.Total.GPUHours, usage.Total.Waits, usage.Total.IdleHours), "4 holds, 7.0 h, 3 waits, <nil>")
	harness.Equal(t, "the first user", fmt.Sprintf("%s %.1f %.0f", usage.Users[0].User, usage.Users[0].GPUHours, *usage.Users[0].WaitMaxSeconds), "ana 6.0 720")
	harness.Equal(t, "the lanes and cards", fmt.Sprint(len(usage.Lanes), len(usage.Cards)), "4 2")

	table := borg.Dibs(0, "report").Stdout()
	harness.Contains(t, table, "GPU HOURS", "12.00", `\x1b[31m\u202e`, "13.00 GPU hours", "idle time is unknown")
	harness.Equal(t, "a raw escape in the table", strings.ContainsAny(table, "\x1b\u202e"), false)
	records, err := csv.NewReader(strings.NewReader(borg.Dibs(0, "report", "--csv", "--by", "lane").Stdout())).ReadAll()
	harness.Must(t, err)
	harness.Equal(t, "the second lane", strings.Join(records[2][:7], "|"), `lane|ana|'=1+1;'@x<img src=x onerror=alert(1)>\x1b[31m\u202e||1|2|`)
	for _, args := range [][]string{{"--by", "box"}, {"--since", "7"}, {"--since", "0s"}, {"--csv", "--json"}} {
		borg.Dibs(harness.ExitUsage, append([]string{"report"}, args...)...)
	}
}

func TestReportHasTheTimeThatACardWasHeldAndIdle(t *testing.T) {
	b := harness.NewProbedBox(t)
	_, working := b.Hold("working", "--gpu", "0")
	b.Computes("GPU-aaaa", working.Process)
	idler, _ := b.Hold("idling", "--gpu", "1")
	b.Await("probes have seen both", func() bool {
		b.Status()
		total := harness.Decode[protocol.Usage](b.Dibs(0, "report", "--json")).Total
		return total.WatchedHours != nil && *total.WatchedHours > 2.0/3600
	})
	b.End("idling")
	idler.Exits(0)
	cards := harness.Decode[protocol.Usage](b.Dibs(0, "report", "--json")).Cards
	harness.Equal(t, "that the first worked", *cards[0].IdleHours < *cards[0].WatchedHours, true)
	harness.Equal(t, "the second's idle time", *cards[1].IdleHours, *cards[1].WatchedHours)
	harness.Equal(t, "that it was watched no longer than it was held", *cards[1].WatchedHours <= cards[1].GPUHours, true)
}

func TestWatchFollowsChangesAndOutlastsTheCoordinator(t *testing.T) {
	b := harness.NewProbedBox(t)
	watcher := b.Start("status", "--watch", "--json")
	sees := func(text string) {
		b.Await("it shows "+text, func() bool { return strings.Contains(watcher.Stdout(), text) })
	}
	sees(`"state":"free"`)
	b.Hold("first", "--gpu", "0")
	sees(`"lane":"first"`)
	b.Kill(b.Coordinator())
	watcher.Says("cannot reach the coordinator")
	b.Computes("GPU-bbbb", b.Outsider("stranger").Process)
	sees(`"state":"busy"`)
}
