package cli

import (
	"testing"
	"time"
	_ "time/tzdata"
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

func TestTimeThatTheClocksJumpOverIsRefused(t *testing.T) {
	zone, err := time.LoadLocation("America/New_York")
	if err != nil {
		t.Fatal(err)
	}
	eve := time.Date(2027, 3, 13, 12, 0, 0, 0, zone)
	for text, exists := range map[string]bool{
		"2027-03-14T02:30": false, "2:30": false, "tomorrow 02:00": false,
		"2027-03-14T03:00": true, "00:00": true, "2027-03-14T02:30-05:00": true, "2027-03-14+01:00": true,
	} {
		if _, err := ParseMoment(text, eve, false); (err == nil) != exists {
			t.Errorf("%q gives the error %v", text, err)
		}
	}
}
