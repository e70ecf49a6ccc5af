package cli

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/config"
)

// Moment is a flag that takes a time.
type Moment struct {
	time.Time
	// Past has it take the last 14:00 or Tuesday, and not the next. A duration then means so long ago.
	Past bool
}

// Set implements pflag.Value.
func (m *Moment) Set(text string) (err error) {
	m.Time, err = ParseMoment(text, time.Now(), m.Past)
	return err
}

// Type names the value in the help.
func (*Moment) Type() string { return "TIME" }

// String has all of it, so that a person can see how it was read.
func (m *Moment) String() string {
	if m.IsZero() {
		return ""
	}
	return m.Local().Format("Mon 2006-01-02 15:04:05 MST")
}

// ParseMoment reads ISO 8601, "14:00", "tomorrow 09:00", "Tue 14:00" or "+2h", in the zone of now. past is as in Moment.
func ParseMoment(text string, now time.Time, past bool) (time.Time, error) {
	spelled := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if span, later := strings.CutPrefix(spelled, "+"); later {
		length, err := config.ParseDuration(span)
		return now.Add(length), err
	}
	for _, clock := range []string{"", "T15:04", "T15:04:05"} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
			if t, err := time.ParseInLocation(time.DateOnly+clock+zone, strings.Replace(spelled, " ", "T", 1), now.Location()); err == nil {
				return t, checkExists(t, spelled)
			}
		}
	}
	if length, err := config.ParseDuration(spelled); err == nil && past {
		return now.Add(-length), nil
	}
	if t, ok := nearby(spelled, now, past); ok {
		return t, checkExists(t, spelled)
	}
	return time.Time{}, fmt.Errorf("%.100q is not a time; write 2027-01-31T14:00, 14:00, \"tomorrow 09:00\", \"Tue 14:00\" or +2h", text)
}

// checkExists refuses a time of day that the clocks jump over, for which package time has taken another.
func checkExists(t time.Time, spelled string) error {
	clock := regexp.MustCompile(`(?:^|[T ])0?(\d?\d:\d\d)`).FindStringSubmatch(spelled)
	if clock != nil && clock[1] != fmt.Sprintf("%d:%02d", t.Hour(), t.Minute()) {
		return fmt.Errorf("that day has no such time as %.100q, because the clocks go forward", spelled)
	}
	return nil
}

// nearby reads a day's name, a time of day, or both.
func nearby(spelled string, now time.Time, past bool) (t time.Time, ok bool) {
	day, clock, both := strings.Cut(spelled, " ")
	if !both && strings.Contains(day, ":") {
		day, clock = "", day
	} else if !both {
		clock = "00:00"
	}
	at, err := time.Parse("15:04", clock)
	if err != nil {
		at, err = time.Parse(time.TimeOnly, clock)
	}
	if err != nil || spelled == "" {
		return t, false
	}
	on := func(days int) time.Time {
		return time.Date(now.Year(), now.Month(), now.Day()+days, at.Hour(), at.Minute(), at.Second(), 0, now.Location())
	}
	if days, named := map[string]int{"YESTERDAY": -1, "TODAY": 0, "TOMORROW": 1}[day]; named {
		return on(days), true
	}
	step := 1
	if past {
		step = -1
	}
	for days := 0; days*step <= 7; days += step {
		t = on(days)
		onDay := day == "" || len(day) >= 3 && strings.HasPrefix(strings.ToUpper(t.Weekday().String()), day)
		if onDay && t.After(now) != past {
			return t, true
		}
	}
	return t, false
}
