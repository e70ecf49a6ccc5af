package usage

import (
	"flag"
	"fmt"
	"math"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

var midnight = time.Date(2026, 9, 5, 0, 0, 0, 0, time.UTC)

func at(hour float64) time.Time { return midnight.Add(time.Duration(hour * float64(time.Hour))) }

func tenure(id lease.HoldID, lane string, from, until float64, cards ...string) lease.Tenure {
	return lease.Tenure{Account: lease.Account{User: "ana", Lane: lane}, Hold: id, Cards: cards, Asked: at(from), Granted: at(from), Ended: at(until), Share: 1}
}

func TestHoursAreCountedOnceAndOnlyInsideThePeriod(t *testing.T) {
	reservation, inside, outlasting := tenure("r", "a", 1, 3, "atlas/0"), tenure("i", "a", 1, 2, "atlas/0"), tenure("o", "a", 2, 4, "atlas/0", "atlas/10")
	inside.Parents, outlasting.Parents = []lease.HoldID{"r"}, []lease.HoldID{"gone", "r"}
	share, early := tenure("s", "b", 0, 8, "atlas/2"), tenure("e", "c", -6, 2, "borg/0")
	share.Share, early.Activity = 0.25, lease.Activity{Watched: 4 * time.Hour, Idle: 2 * time.Hour}
	usage := Sum([]lease.Tenure{reservation, inside, outlasting, share, early}, at(0), at(24))

	var got string
	for _, row := range append(usage.Lanes, usage.Cards...) {
		got += fmt.Sprint(row.Lane, row.Card, "=", row.GPUHours, " ")
	}
	if want := "a=5 b=2 c=2 atlas/0=3 atlas/2=2 atlas/10=2 borg/0=2 "; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if total := usage.Total; total.Holds != 5 || total.Waits != 4 || *total.WatchedHours != 1 || *total.IdleHours != 0.5 || usage.Lanes[0].IdleHours != nil {
		t.Errorf("the total is %+v", total)
	}
}

func TestWaitsAreTheNearestRank(t *testing.T) {
	var tenures []lease.Tenure
	for i := range 40 {
		tenures = append(tenures, tenure("", "a", 1, 2, "atlas/0"))
		tenures[i].Asked = at(1).Add(-time.Duration(40-i) * time.Second)
	}
	if total := Sum(tenures, at(0), at(24)).Total; *total.WaitMedianSeconds != 20 || *total.WaitP95Seconds != 38 || *total.WaitMaxSeconds != 40 {
		t.Errorf("got %v, %v and %v", *total.WaitMedianSeconds, *total.WaitP95Seconds, *total.WaitMaxSeconds)
	}
}

func TestEveryViewAddsUpToTheSameAndATimelineStaysSmall(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var tenures []lease.Tenure
		for _, card := range []string{"atlas/0", "atlas/1"} {
			for hour := -1.0; hour < 25; hour += rapid.SampledFrom([]float64{0, 0, 0.01, 1.5}).Draw(t, "gap") {
				length := rapid.SampledFrom([]float64{0.001, 0.01, 0.01, 0.05, 1}).Draw(t, "length")
				tenures = append(tenures, tenure("", rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "lane"), hour, hour+length, card))
				hour += length
			}
		}
		usage, steps := Sum(tenures, at(0), at(24)), rapid.IntRange(1, 50).Draw(t, "steps")
		sums := make([]float64, 4)
		for i, rows := range [][]protocol.UsageRow{usage.Users, usage.Lanes, usage.Cards} {
			for _, row := range rows {
				sums[i] += row.GPUHours
			}
		}
		for _, track := range Timeline(tenures, at(0), at(24), steps).Cards {
			if len(track.Spans) > 2*steps+1 {
				t.Fatalf("%s has %d spans in %d steps", track.Card, len(track.Spans), steps)
			}
			for _, span := range track.Spans {
				sums[3] += span.HeldSeconds / 3600
			}
		}
		for _, sum := range sums {
			if math.Abs(sum-usage.Total.GPUHours) > 1e-4 {
				t.Fatalf("users, lanes, cards and spans have %v, and the total is %v", sums, usage.Total.GPUHours)
			}
		}
	})
}
