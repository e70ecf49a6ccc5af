package config

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// LongestDuration keeps every deadline well inside what a time can hold.
const LongestDuration = 3650 * day

const day = 24 * time.Hour

var (
	// A term is a number and its unit, as in "2 hours".
	termPattern = regexp.MustCompile(`^(\d+(?:\.\d*)?|\.\d+) ?(\pL+)[ ,]*`)
	// These are Slurm's "HH:MM:SS", and "D-HH" with minutes and seconds or without.
	clockPattern     = regexp.MustCompile(`^(\d{1,6}):([0-5]?\d):([0-5]?\d)$`)
	dayClockPattern  = regexp.MustCompile(`^(\d{1,6})-(\d\d?)(?::([0-5]?\d)(?::([0-5]?\d))?)?$`)
	ambiguousPattern = regexp.MustCompile(`^(\d{1,6}):(\d\d)$`)
)

// ParseDuration reads "90s", "2h30m", "1d", "30min", "2 hours", "1.5h", "02:00:00", "1-00:00:00" or "1-12". Only zero may go without a unit.
func ParseDuration(text string) (time.Duration, error) {
	spelled := strings.ToLower(strings.Join(strings.Fields(text), " "))
	if parts := ambiguousPattern.FindStringSubmatch(spelled); parts != nil {
		return 0, fmt.Errorf("%q could be hours and minutes, or minutes and seconds: write %[2]sh%[3]sm or %[2]sm%[3]ss", text, parts[1], parts[2])
	}
	if parts := clockPattern.FindStringSubmatch(spelled); parts != nil {
		spelled = fmt.Sprintf("%sh%sm%ss", parts[1], parts[2], parts[3])
	} else if parts := dayClockPattern.FindStringSubmatch(spelled); parts != nil {
		spelled = fmt.Sprintf("%sd%sh%sm%ss", parts[1], parts[2], cmp.Or(parts[3], "0"), cmp.Or(parts[4], "0"))
	} else if spelled != "" && strings.Trim(spelled, "0") == "" {
		return 0, nil
	}
	total, ok := sumTerms(spelled)
	if !ok {
		return 0, fmt.Errorf("%q is not a duration: give a number and a unit, such as 90s, 30min, 2h or 1d, or HH:MM:SS, of at most 3650d", text)
	}
	return total, nil
}

func sumTerms(text string) (total time.Duration, ok bool) {
	for {
		parts := termPattern.FindStringSubmatch(text)
		if parts == nil {
			return 0, false
		}
		length, ok := termLength(parts[1], parts[2])
		if total += length; !ok || total > LongestDuration {
			return 0, false
		}
		if text = text[len(parts[0]):]; text == "" {
			return total, true
		}
	}
}

func termLength(number, unit string) (time.Duration, bool) {
	switch unit {
	case "d", "day", "days":
		days, err := strconv.ParseFloat(number, 64)
		return time.Duration(days * float64(day)), err == nil && days <= float64(LongestDuration/day)
	case "hr", "hrs", "hour", "hours":
		unit = "h"
	case "min", "mins", "minute", "minutes":
		unit = "m"
	case "sec", "secs", "second", "seconds":
		unit = "s"
	}
	length, err := time.ParseDuration(number + unit)
	return length, err == nil && length <= LongestDuration
}
