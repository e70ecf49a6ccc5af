package frontends

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func TestReportCutsHoldsAtBothEndsOfAPeriod(t *testing.T) {
	b := harness.NewBox(t, "TZ=Asia/Kolkata").Sibling("atlas").Found()
	held := func(user, from string, length time.Duration) lease.Ending {
		granted, err := time.Parse(time.RFC3339, from+":00+05:30")
		harness.Must(t, err)
		e := past(user, "judge", "atlas/0", 0, length)
		e.Hold.Since, e.Hold.Granted, e.At = granted, granted, granted.Add(length)
		return e
	}
	plant(b,
		held("ana", "2024-01-31T22:00", 5*time.Hour),
		held("bob", "2024-02-29T23:00", 4*time.Hour),
		held("cyd", "2024-03-01T00:00", time.Hour))
	b.Hold("live")

	for flags, want := range map[string]string{
		"--month 2024-02": "2 holds, 4 h, 1 waits",
		"--month 2024-03": "2 holds, 4 h, 1 waits",
		"--from 2024-02-01T01:00 --to 2024-02-01T02:30": "1 holds, 1.5 h, 0 waits",
		"--to 2024-02-01":                   "1 holds, 2 h, 1 waits",
		"--from 2024-03-01T02:00":           "2 holds, 1 h, 1 waits",
		"--from 2024-01-01 --to 2200-01-01": "4 holds, 10 h, 4 waits",
	} {
		usage := harness.Decode[protocol.Usage](b.Line(0, "report --json "+flags))
		total := usage.Total
		harness.Equal(t, flags, fmt.Sprintf("%d holds, %.2g h, %d waits", total.Holds, total.GPUHours, total.Waits), want)
		harness.Equal(t, "that it ends in the future", usage.Until.After(time.Now()), false)
	}
	harness.Contains(t, b.Line(0, "report --month 2024-02").Stdout(), "From 2024-02-01 00:00:00 to 2024-03-01 00:00:00")
	harness.Contains(t, b.Line(0, "report --month 2024-02 --csv").Stdout(), "user,ana,,,1,3,", "user,bob,,,1,1,")

	for flags, want := range map[string]string{
		"--month 2024-02 --since 1d":        "in one way",
		"--month 2024-02 --to 2024-02-03":   "in one way",
		"--since 1d --from 2024-02-03":      "in one way",
		"--month 2024-13":                   "such as 2026-11",
		"--month=":                          "such as 2026-11",
		"--month 2200-01":                   "begin in the past",
		"--from 2024-02-03 --to 2024-02-03": "must be later than --from (Sat 2024-02-03",
		"--from soon":                       "is not a time",
	} {
		b.Dibs(harness.ExitUsage, strings.Fields("report "+flags)...).Says(want)
	}
}
