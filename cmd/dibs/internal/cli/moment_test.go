package cli

import (
	"testing"
	"time"
)

func TestTimesAsPeopleTypeThem(t *testing.T) {
	tuesday := time.Date(2027, 1, 5, 12, 0, 0, 0, time.FixedZone("", 3600))
	for _, c := range []struct{ text, next, last string }{
		{"14:00", "01-05 14:00", "01-04 14:00"},
		{"9:30", "01-06 09:30", "01-05 09:30"},
		{" Tomorrow  09:00", "01-06 09:00", "01-06 09:00"},
		{"tue 11:00", "01-12 11:00", "01-05 11:00"},
		{"Friday", "01-08 00:00", "01-01 00:00"},
		{"+2h", "01-05 14:00", "01-05 14:00"},
		{"2h", "", "01-05 10:00"},
		{"2027-02-01 08:00", "02-01 08:00", "02-01 08:00"},
		{"2027-02-01T08:00:00Z", "02-01 09:00", "02-01 09:00"},
		{"01/02/2027", "", ""},
		{"25:00", "", ""},
		{"", "", ""},
	} {
		for past, want := range map[bool]string{false: c.next, true: c.last} {
			got := ""
			if moment, err := ParseMoment(c.text, tuesday, past); err == nil {
				got = moment.In(tuesday.Location()).Format("01-02 15:04")
			}
			if got != want {
				t.Errorf("%q, with past %v, is %q, want %q", c.text, past, got, want)
			}
		}
	}
}
