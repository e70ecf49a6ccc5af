package render

import (
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Group is one list of a usage report.
type Group struct {
	By   string
	Rows []protocol.UsageRow
}

// Usage shows each group as a table, and then the total.
func Usage(usage protocol.Usage, groups []Group, style Style) string {
	page := fmt.Sprintf("From %s to %s\n", usage.Since.Local().Format(time.DateTime), usage.Until.Local().Format(time.DateTime))
	hours := func(h *float64) string {
		if h == nil {
			return "-"
		} else if *h > 0 && *h < 0.005 {
			return "<0.01"
		}
		return strconv.FormatFloat(*h, 'f', 2, 64)
	}
	wait := func(seconds *float64) string {
		if seconds == nil {
			return "-"
		}
		return lease.Span(time.Duration(*seconds * float64(time.Second)))
	}
	for _, group := range groups {
		t := newTable(noColumn, "LANE", "USER", "CARD", "HOLDS", "GPU HOURS", "WATCHED", "IDLE", "MEDIAN WAIT", "P95 WAIT", "LONGEST WAIT", "WITH STRANGERS")
		for _, r := range group.Rows {
			t.add(r.Lane, r.User, r.Card, strconv.Itoa(r.Holds), hours(&r.GPUHours), hours(r.WatchedHours), hours(r.IdleHours),
				wait(r.WaitMedianSeconds), wait(r.WaitP95Seconds), wait(r.WaitMaxSeconds), number(protocol.OrNull(r.WithStrangers)))
		}
		page += "\n" + t.render(style)
	}
	total := usage.Total
	page += fmt.Sprintf("\nIn all: %d holds, and %.2f GPU hours", total.Holds, total.GPUHours)
	if total.WatchedHours == nil {
		return page + ". No probe has seen them, so idle time is unknown.\n"
	}
	return page + fmt.Sprintf(". Probes watched %.2f of those, and saw %.2f idle.\n", *total.WatchedHours, *total.IdleHours)
}

// UsageCSV writes the groups as one table. An unknown value is an empty cell.
func UsageCSV(w io.Writer, groups []Group) error {
	records := [][]string{{"by", "user", "lane", "card", "holds", "gpu_hours", "watched_hours", "idle_hours", "waits", "wait_median_seconds", "wait_p95_seconds", "wait_max_seconds", "holds_with_strangers"}}
	figure := func(x *float64) string {
		if x == nil {
			return ""
		}
		return strconv.FormatFloat(*x, 'f', -1, 64)
	}
	for _, group := range groups {
		for _, r := range group.Rows {
			records = append(records, []string{
				group.By, cell(r.User), cell(r.Lane), cell(r.Card), strconv.Itoa(r.Holds), figure(&r.GPUHours), figure(r.WatchedHours), figure(r.IdleHours),
				strconv.Itoa(r.Waits), figure(r.WaitMedianSeconds), figure(r.WaitP95Seconds), figure(r.WaitMaxSeconds), strconv.Itoa(r.WithStrangers),
			})
		}
	}
	return csv.NewWriter(w).WriteAll(records)
}

// formulaStart also looks after a semicolon, where a spreadsheet in much of Europe begins a new cell.
var formulaStart = regexp.MustCompile(`(^|;)([\pZ"]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])`)

// cell keeps a spreadsheet from taking a name for a formula.
func cell(text string) string { return formulaStart.ReplaceAllString(Text(text), "$1'$2") }
