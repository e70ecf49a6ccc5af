package main

import (
	"testing"
	"time"
)

func TestSummaryIsMedianAnd95thPercentile(t *testing.T) {
	var s samples
	for ms := 100; ms > 0; ms-- {
		s = append(s, time.Duration(ms)*time.Millisecond)
	}
	if got := s.String() + " " + s[:1].String(); got != "50.0 (95.0) 100.0 (100.0)" {
		t.Errorf("got %s", got)
	}
}
