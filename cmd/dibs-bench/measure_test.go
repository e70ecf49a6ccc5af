package main

import (
	"strings"
	"testing"
	"time"
)

func TestTableHasPercentilesByNearestRankAndCountsShortColumns(t *testing.T) {
	var s samples
	for ms := 100; ms > 0; ms-- {
		s = append(s, time.Duration(ms)*time.Millisecond)
	}
	m, rows := measurement{rounds: 100}, newTable("T", []tool{{name: "a"}, {name: "b"}})
	rows.add(m, "median", []samples{s, s[:3]}, 50)
	rows.add(m, "p99", []samples{s, s[:3]}, 99)
	var text strings.Builder
	if err := rows.print(&text); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(strings.Fields(text.String()), " "); got != "T a b median (100) 50.0 99.0 (3) p99 (100) 99.0 100.0 (3)" {
		t.Errorf("got %s", got)
	}
}

func TestTargetsAreMetOrMissedByTheRatio(t *testing.T) {
	var got []string
	for _, row := range (bench{contenders: contenders}).targets([]time.Duration{30, 3, 20, 3, 2000}, []time.Duration{3, 2, 4, 1, 2})[1:] {
		got = append(got, row[1], row[2])
	}
	if want := "1.50 met 0.75 met 1.50 MISSED 1.50 MISSED"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
