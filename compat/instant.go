package compat

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Notation is the way that a time was written.
type Notation string

// The notations. Text in any other gives the zero Instant.
const (
	ISO        Notation = "ISO 8601"
	LocalTime  Notation = "local time"
	FileTime   Notation = "FILETIME"
	UnixSecond Notation = "Unix seconds"
	UnixMilli  Notation = "Unix milliseconds"
)

// Instant is a time from a line. Two are compared by Time, never by their text.
type Instant struct {
	Time     time.Time
	Notation Notation
	// coarse marks a time with no seconds.
	coarse bool
	// windows marks a notation that only Windows programs write.
	windows bool
}

// Known reports whether the text was a time.
func (i Instant) Known() bool { return i.Notation != "" }

// The groups are the date, the hour and minute, the second, its fraction, and the zone.
const isoPattern = `(?i)(\d{4}-\d\d-\d\d)(?:[T_]|[ \t\p{Zs}]+)(\d\d?:\d\d)(?::(\d\d)([.,]\d{1,9})?)?(?:[ \t\p{Zs}]*([+-]\d\d(?::?\d\d)?\b|(?:Z|UTC|GMT)\b))?`

const (
	// psPattern is what ps -o lstart prints: "Sat Sep  5 19:07:01 2026".
	psPattern = `(?i)(?:mon|tue|wed|thu|fri|sat|sun)[ \p{Zs}]+[a-z]{3}[ \p{Zs}]+\d\d?[ \p{Zs}]+\d\d:\d\d:\d\d[ \p{Zs}]+\d{4}`
	// dotNetPattern is a time in the JSON of PowerShell 5.1: "\/Date(1788635221000)\/". The group counts from 1970 in UTC, whatever zone follows it.
	dotNetPattern = `(?i)\\?/Date\((\d{13})(?:[+-]\d{4})?\)\\?/`
)

var wholeTimes = sync.OnceValue(func() (t struct{ iso, dotNet *regexp.Regexp }) {
	t.iso, t.dotNet = regexp.MustCompile("^"+isoPattern+"$"), regexp.MustCompile("^"+dotNetPattern+"$")
	return t
})

const (
	// A FILETIME counts 100 ns from 1601. It exceeds 2^53, so it must never pass through a float.
	fileTimeDigits    = 18
	fileTimePerSecond = 10_000_000
	fileTimeEpoch     = 11_644_473_600
)

// ParseInstant reads ISO 8601, a Windows FILETIME, Unix seconds or milliseconds, and what ps and PowerShell's JSON print. A time with no zone is local.
func ParseInstant(text string) Instant {
	if parts := wholeTimes().iso.FindStringSubmatch(text); parts != nil {
		return parseISO(parts[1], parts[2], parts[3], parts[4], parts[5])
	}
	if basic, err := time.Parse("20060102T150405Z0700", strings.ToUpper(text)); err == nil {
		return Instant{Time: basic, Notation: ISO}
	}
	if local, err := time.ParseInLocation(time.ANSIC, strings.Join(strings.Fields(text), " "), time.Local); err == nil {
		return Instant{Time: local, Notation: LocalTime}
	}
	if parts := wholeTimes().dotNet.FindStringSubmatch(text); parts != nil {
		milliseconds, _ := strconv.ParseInt(parts[1], 10, 64) // thirteen digits always fit
		return Instant{Time: time.UnixMilli(milliseconds), Notation: UnixMilli, windows: true}
	}
	whole, fraction, _ := strings.Cut(text, ".")
	n, err := strconv.ParseUint(whole, 10, 63)
	if err != nil || strings.Trim(fraction, "0123456789") != "" {
		return Instant{}
	}
	switch n := int64(n); len(whole) {
	case 10:
		nanoseconds, _ := strconv.ParseInt((fraction + "000000000")[:9], 10, 64)
		return Instant{Time: time.Unix(n, nanoseconds), Notation: UnixSecond}
	case 13:
		return Instant{Time: time.UnixMilli(n), Notation: UnixMilli}
	case fileTimeDigits:
		return Instant{Time: time.Unix(n/fileTimePerSecond-fileTimeEpoch, n%fileTimePerSecond*100), Notation: FileTime, windows: true}
	default:
		return Instant{}
	}
}

func parseISO(date, minute, second, fraction, zone string) Instant {
	instant := Instant{Notation: ISO, coarse: second == ""}
	text := fmt.Sprintf("%s %s:%s%s", date, minute, cmp.Or(second, "00"), fraction)
	var err error
	switch {
	case zone == "":
		instant.Notation = LocalTime
		instant.Time, err = time.ParseInLocation(time.DateTime, text, time.Local)
	case zone[0] == '+' || zone[0] == '-':
		instant.Time, err = time.Parse(time.DateTime+"-0700", text+(strings.ReplaceAll(zone, ":", "") + "00")[:5])
	default:
		instant.Time, err = time.Parse(time.DateTime, text)
	}
	if err != nil {
		return Instant{}
	}
	return instant
}

func fileTime(t time.Time) int64 {
	return (t.Unix()+fileTimeEpoch)*fileTimePerSecond + int64(t.Nanosecond()/100)
}
