package config

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Times say how long work may last, and how it is preempted.
type Times struct {
	Default, Max, Idle []TimeLimit
	Grace, MinRuntime  time.Duration
	// Lapse is how long a booking keeps its cards without being taken up.
	Lapse time.Duration
}

// TimeLimit is for a lane, for a user or, with neither, for all the rest. A zero Span is no limit.
type TimeLimit struct {
	User, Lane string
	Span       time.Duration
}

func (t *Times) settings() []setting {
	return []setting{
		{key: "limits.default_time", list: true, coordinator: true, parse: into(&t.Default, parseTimeLimits)},
		{key: "limits.max_time", list: true, coordinator: true, parse: into(&t.Max, parseTimeLimits)},
		{key: "limits.idle_time", list: true, coordinator: true, parse: into(&t.Idle, parseTimeLimits)},
		{key: "preempt.grace", fallback: "1m", coordinator: true, parse: into(&t.Grace, durationBetween(0, day))},
		{key: "preempt.min_runtime", fallback: "0s", coordinator: true, parse: into(&t.MinRuntime, durationBetween(0, day))},
		{key: "bookings.lapse", fallback: "30m", coordinator: true, parse: into(&t.Lapse, durationBetween(time.Second, LongestDuration))},
	}
}

func parseTimeLimits(text string) (limits []TimeLimit, err error) {
	items, _ := parseList(text)
	for _, item := range items {
		// A lane's name may have an = of its own.
		i := strings.LastIndexByte(item, '=')
		limit, amount := TimeLimit{User: strings.TrimSpace(item[:max(i, 0)])}, strings.TrimSpace(item[i+1:])
		if lane, isLane := strings.CutPrefix(limit.User, "lane:"); isLane {
			limit = TimeLimit{Lane: strings.TrimSpace(lane)}
		}
		if i >= 0 && limit == (TimeLimit{}) {
			return nil, fmt.Errorf("%q has no name before its =", item)
		}
		if !strings.EqualFold(amount, "none") {
			if limit.Span, err = durationBetween(time.Second, LongestDuration)(amount); err != nil {
				return nil, fmt.Errorf("write DUR, USER=DUR or lane:NAME=DUR, with none for no limit: %w", err)
			}
		}
		if slices.ContainsFunc(limits, func(l TimeLimit) bool { return l.User == limit.User && l.Lane == limit.Lane }) {
			return nil, fmt.Errorf("%q is a second limit for the same name", item)
		}
		limits = append(limits, limit)
	}
	return limits, nil
}
