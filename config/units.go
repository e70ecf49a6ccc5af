package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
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
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(text), " ")))
	if parts == nil {
		return 0, fmt.Errorf("%q is not a size: give a number and a unit, such as 512M or 8G", text)
	}
	amount, err := strconv.ParseFloat(parts[1], 64)
	return Size(amount * float64(Size(1)<<(10*(1+strings.Index("kmgt", parts[2]))))), err
}

// ParseMemory reads a size as a number of MiB, rounded up.
func ParseMemory(text string) (int64, error) {
	size, err := ParseSize(text)
	if err == nil && size == 0 {
		err = fmt.Errorf("%q is no memory at all; leave it out to have whole cards", text)
	}
	return int64((size + MiB - 1) / MiB), err
}

var rangePattern = regexp.MustCompile(`^((?:.*/)?(?:amd)?)(\d{1,6})-(\d{1,6})$`)

// ParseCards reads a list of cards, such as "0-3,6", "atlas/0-1" or UUIDs.
func ParseCards(text string) (cards []string, err error) {
	for name := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		parts := rangePattern.FindStringSubmatch(name)
		if parts == nil {
			cards = append(cards, name)
			continue
		}
		first, _ := strconv.Atoi(parts[2]) // six digits always fit
		last, _ := strconv.Atoi(parts[3])
		if last < first || len(cards)+last-first >= mostCards {
			return nil, fmt.Errorf("%q is not a range that counts up, in a list of at most %d cards", name, mostCards)
		}
		for index := first; index <= last; index++ {
			cards = append(cards, parts[1]+strconv.Itoa(index))
		}
	}
	return cards, nil
}
