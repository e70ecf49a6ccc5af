package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes.
type Size int64

// The units of Size.
const (
	MiB Size = 1 << 20
	GiB Size = 1 << 30
)

var sizePattern = regexp.MustCompile(`^(\d{1,6}(?:\.\d+)?) ?([kmgt])(?:i?b|i)?$`)

// ParseSize reads "8G", "8GiB" or "512m". Every spelling is binary, as GPU memory always is.
func ParseSize(text string) (Size, error) {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf("%q is not a size: give a number and a unit, such as 512M or 8G", text)
	}
	amount, err := strconv.ParseFloat(parts[1], 64)
	return Size(amount * float64(Size(1)<<(10*(1+strings.Index("kmgt", parts[2]))))), err
}

// LongestDuration keeps every deadline well inside what a time can hold.
const LongestDuration = 3650 * day

const day = 24 * time.Hour

var daysPattern = regexp.MustCompile(`^(?:(\d+(?:\.\d+)?)d)?(\d.*)?$`)

// ParseDuration reads "90s", "2h30m" or "1d". Only zero may go without a unit.
func ParseDuration(text string) (time.Duration, error) {
	bad := fmt.Errorf("%q is not a duration: give a number and a unit, such as 90s, 2h or 1d, of at most 3650d", text)
	parts := daysPattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil || parts[0] == "" {
		return 0, bad
	}
	days, _ := strconv.ParseFloat("0"+parts[1], 64)
	rest, err := time.ParseDuration("0" + strings.TrimPrefix(parts[2], "0"))
	total := days*float64(day) + float64(rest)
	if err != nil || total > float64(LongestDuration) {
		return 0, bad
	}
	return time.Duration(days*float64(day)) + rest, nil
}

// ParseMemory reads a size as a number of MiB, rounded up.
func ParseMemory(text string) (int64, error) {
	size, err := ParseSize(text)
	if err == nil && size == 0 {
		err = fmt.Errorf("%q is no memory at all; leave it out to have whole cards", text)
	}
	return int64((size + MiB - 1) / MiB), err
}
