package usage

import (
	"fmt"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// drawTenures has up to so many users on one card, whole or in thirds, from before the day until after it.
func drawTenures(t *rapid.T, users int) (tenures []lease.Tenure) {
	sharers := rapid.SampledFrom([]int{1, 3}).Draw(t, "sharers")
	for range sharers {
		for hour := -3.0; hour < 25; hour += rapid.SampledFrom([]float64{0, 0, 0.01, 1.5}).Draw(t, "gap") {
			length := rapid.SampledFrom([]float64{0.001, 0.01, 0.01, 0.05, 0.05, 0.3, 4}).Draw(t, "length")
			held := tenure("", fmt.Sprint("lane", rapid.IntRange(1, 3).Draw(t, "lane")), hour, hour+length, "atlas/0")
			held.User, held.Share = fmt.Sprint("user", rapid.IntRange(1, users).Draw(t, "user")), 1/float64(sharers)
			tenures = append(tenures, held)
			hour += length
		}
	}
	return tenures
}

// byUser adds up a chart's blocks and its totals, in hours.
func byUser(chart protocol.Chart) (blocks, totals map[string]float64, portions int) {
	blocks, totals = map[string]float64{}, map[string]float64{}
	for _, card := range chart.Cards {
		for _, p := range card.Totals {
			totals[p.User] += p.GPUSeconds / 3600
		}
		for _, block := range card.Blocks {
			portions += len(block.Portions)
			for _, p := range block.Portions {
				blocks[p.User] += p.GPUSeconds / 3600
			}
		}
	}
	return blocks, totals, portions
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-4 }

func TestMergingKeepsEachUsersTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tenures := drawTenures(t, mostInABlock)
		q := protocol.ChartQuery{Since: at(0), Detail: rapid.IntRange(protocol.LeastDetail, 400).Draw(t, "detail")}
		blocks, totals, portions := byUser(Chart(tenures, nil, q, at(24)))
		for _, row := range Sum(tenures, at(0), at(24)).Users {
			if !near(blocks[row.User], row.GPUHours) || !near(totals[row.User], row.GPUHours) {
				t.Fatalf("%s had %v h; the blocks have %v, and the totals %v", row.User, row.GPUHours, blocks, totals)
			}
		}
		// At its coarsest, a period reaches into three grains.
		if portions > max(q.Detail, 3*mostInABlock) {
			t.Fatalf("there are %d portions for a detail of %d", portions, q.Detail)
		}
	})
}

func TestASearchFindsAllOfOneUserAmongMany(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tenures := drawTenures(t, 9)
		usage := Sum(tenures, at(0), at(24))
		q := protocol.ChartQuery{Since: at(0), Detail: protocol.LeastDetail, Search: "ATLAS/0"}
		blocks, _, _ := byUser(Chart(tenures, nil, q, at(24)))
		var all float64
		for _, hours := range blocks {
			all += hours
		}
		if !near(all, usage.Total.GPUHours) {
			t.Fatalf("the card has %v h of %v", all, usage.Total.GPUHours)
		}
		for _, row := range usage.Users {
			for _, q := range []protocol.ChartQuery{{User: row.User}, {Search: "atlas " + row.User}} {
				q.Since, q.Detail = at(0), protocol.LeastDetail
				if found, _, _ := byUser(Chart(tenures, nil, q, at(24))); len(found) > 1 || !near(found[row.User], row.GPUHours) {
					t.Fatalf("%s had %v h, and %+v finds %v", row.User, row.GPUHours, q, found)
				}
			}
		}
	})
}

func TestLongHoldsKeepTheirTrueTimesAmongShortOnes(t *testing.T) {
	tenures := []lease.Tenure{tenure("old", "a", -50, 0.01, "atlas/0")}
	for i := range 1000 {
		tenures = append(tenures, tenure("", "b", 1+float64(i)/100, 1.005+float64(i)/100, "atlas/0"))
	}
	tenures = append(tenures, tenure("long", "b", 11, 15, "atlas/0"))
	blocks := Chart(tenures, nil, protocol.ChartQuery{Since: at(0), Detail: 24}, at(24)).Cards[0].Blocks
	if old := blocks[0]; !old.From.Equal(at(-50)) || !old.Until.Equal(at(0.01)) || old.Portions[0].GPUSeconds != 36 {
		t.Errorf("the old one is %+v", old)
	}
	if long := blocks[len(blocks)-1]; !long.From.Equal(at(11)) || !long.Until.Equal(at(15)) {
		t.Errorf("the long one is %+v", long)
	}
}

func TestLoadHasGapsWhereNothingWasMeasured(t *testing.T) {
	const none = lease.NoMark
	sheets := []lease.Sheet{
		{From: at(0).Add(-lease.MarkLength), Cards: []lease.CardMarks{
			{Card: "atlas/0", Utilization: []byte{1, 20, 40, none, none, 0, none, none}, Memory: []byte{1, 50, 50, none, none, 9, none, 7}},
			{Card: "atlas/1", Utilization: []byte{1, none}, Memory: []byte{1, none}},
		}},
	}
	q := protocol.ChartQuery{Since: at(0), Detail: protocol.LeastDetail, LoadSteps: 4}
	chart := Chart(nil, sheets, q, at(0).Add(16*time.Minute))
	var got string
	for _, card := range chart.Cards {
		for _, load := range card.Load {
			got += fmt.Sprint(load.Seen, ":", shown(load.Utilization), "/", shown(load.Memory), " ")
		}
	}
	if want := "100:30/50 0:-/- 50:0/9 50:-/7 "; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func shown(percent *int) string {
	if percent == nil {
		return "-"
	}
	return fmt.Sprint(*percent)
}
