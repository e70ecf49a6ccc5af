package config

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Sharing says whose turn it is.
type Sharing struct {
	// Fair puts first those who have had the least GPU time within Window.
	Fair   bool
	Window time.Duration
	Users  []Limit
	Lanes  []Limit
}

// Limit is the most cards that a user or a lane may hold at once. An empty Name means all that have no limit of their own.
type Limit struct {
	Name  string
	Cards int
}

// NoLimit exempts one user or lane from the limit for all.
const NoLimit = math.MaxInt32

func (s *Sharing) settings() []setting {
	return []setting{
		{key: "queue.order", fallback: "arrival", coordinator: true, parse: into(&s.Fair, parseOrder)},
		{key: "queue.fair_window", fallback: "1d", coordinator: true, parse: into(&s.Window, durationBetween(time.Second, 90*day))},
		{key: "limits.user", list: true, coordinator: true, parse: into(&s.Users, parseLimits)},
		{key: "limits.lane", list: true, coordinator: true, parse: into(&s.Lanes, parseLimits)},
	}
}

func parseOrder(text string) (fair bool, err error) {
	if order := strings.ToLower(text); order == "arrival" || order == "fair" {
		return order == "fair", nil
	}
	return false, fmt.Errorf("%q is neither arrival nor fair", text)
}

func parseLimits(text string) (limits []Limit, err error) {
	items, _ := parseList(text)
	for _, item := range items {
		// A lane's name may have an = of its own.
		i := strings.LastIndexByte(item, '=')
		limit, amount := Limit{Name: strings.TrimSpace(item[:max(i, 0)]), Cards: NoLimit}, strings.TrimSpace(item[i+1:])
		if !strings.EqualFold(amount, "none") {
			if limit.Cards, err = between(0, 100_000)(amount); err != nil {
				return nil, fmt.Errorf("write N, NAME=N or NAME=none: %w", err)
			}
		}
		if slices.ContainsFunc(limits, func(l Limit) bool { return l.Name == limit.Name }) {
			return nil, fmt.Errorf("%q is a second limit for the same name", item)
		}
		limits = append(limits, limit)
	}
	return limits, nil
}
