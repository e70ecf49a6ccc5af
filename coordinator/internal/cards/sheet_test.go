package cards

import (
	"fmt"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

func TestASheetHasMeansAndGapsAndEndsAfterItsHour(t *testing.T) {
	noon := time.Date(2026, 9, 5, 12, 0, 0, 0, time.UTC)
	var sums tally
	probe := func(after time.Duration, reading lease.Reading) string {
		sums.count([]lease.Slot{{Card: lease.Card{BoxName: "atlas", Index: "0"}, Reading: reading}}, noon.Add(after))
		sheet := sums.sheet()
		return fmt.Sprintf("%s %d %d", sheet.From.Format("15:04"), sheet.Cards[0].Utilization[:4], sheet.Cards[0].Memory[:4])
	}
	probe(30*time.Second, lease.Reading{Utilization: new(100), Used: new(lease.MiB(6)), Total: new(lease.MiB(24))})
	probe(time.Minute, lease.Reading{Utilization: new(50)})
	probe(3*time.Minute, lease.Reading{Utilization: new(9), Fault: "it has fallen off the bus"})
	if got, want := probe(7*time.Minute, lease.Reading{Utilization: new(0)}), "12:00 [75 255 255 0] [25 255 255 255]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got, want := probe(time.Hour, lease.Reading{Utilization: new(5)}), "13:00 [5 255 255 255] [255 255 255 255]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
