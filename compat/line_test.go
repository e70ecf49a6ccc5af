package compat_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/lease"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500")
	time.Local = time.FixedZone("two hours east", 2*60*60)
	os.Exit(m.Run())
}

func clock(i compat.Instant) string {
	if !i.Known() {
		return ""
	}
	return i.Time.UTC().Format("15:04:05.999")
}

// family maps a line to its lane, since, note, pid, birth and host. Times are of 5 September 2026, in UTC.
var family = map[string]string{
	`lane=judge since=2026-09-05T19:07:03Z pid=4120 born=2026-09-05T19:07:01Z host=atlas note="200 rows"`: "judge|19:07:03|200 rows|4120|19:07:01|atlas",
	`judge | 2026-09-05 20:18 | two hundred rows`:                                                         "judge|18:18:00|two hundred rows|0||",
	`harness since 2026-09-05T20:23:00+01:00 for bench run pid=4120 started=134331088210000000`:           "harness|19:23:00|bench run|4120|19:07:01|",
	`lane-a pid=4120 host=box1 acquired=2026-09-05T21:07:03+02:00`:                                        "lane-a|19:07:03||4120||box1",
	`bench pid=4120 since=2026-09-05 21:07:03`:                                                            "bench|19:07:03||4120||",
	`{"holder":"lane-a","pid":"4120","since":"2026-09-05T19:07:03.000Z","beat":1788635283000}`:            "lane-a|19:07:03||4120||",
	`{"pid": 4120, "start_time": 134331088210000001, "tag": "bench", "acquired": "2026-09-05T21:07:03"}`:  "bench|19:07:03||4120|19:07:01|",
	`{"PID": 4120.0, "start_time": null, "child": {"pid": 7}}`:                                            "|||4120||",
	`4120|lane-a|1788635223|judge run`:                                                                    "lane-a||judge run|0||",
	`lane-a 1788635223`:                                                                                   "lane-a|||0||",
	`4120`:                                                                                                "|||0||",
	`please leave the card alone, pid 4120`:                                                               "please||leave the card alone pid 4120|0||",
	"Owner: ana\nPID: 4120\nBirth: 1788635221.5\nPurpose: it's a long run":                                "ana||it's a long run|4120|19:07:01.5|",
	"user=ana,lane=judge;pid = 4120|pid_start=1788635221000\twhat='two words'":                            "judge||two words|4120|19:07:01|",
	`lane=a pid=4120 born=2026-09-05 14:07:01,25 -0500 time=2026-09-05 19:07:03 UTC`:                      "a|19:07:03||4120|19:07:01.25|",
	`judge (pid=4120) start=1788635223`:                                                                   "judge|19:07:03||4120||",
	`lane=a ppid=1 child_pid=2 note="after pid=3"`:                                                        "a||after pid=3|0||",
	`lane= pid=4120 note=see C:\runs and http://x/y`:                                                      `||see C:\runs and http://x/y|4120||`,
	"# pid=1\nlane-a\npid=4120":                                                                           "lane-a|||4120||",
}

func TestFamilyOfLines(t *testing.T) {
	for text, want := range family {
		l := compat.Parse([]byte(text+"\n"), nil)
		if got := fmt.Sprintf("%s|%s|%s|%d|%s|%s", l.Lane, clock(l.Since), l.Note, l.PID, clock(l.Born), l.Host); got != want || l.Flaw != "" {
			t.Errorf("%s\n got %s %s\nwant %s", text, got, l.Flaw, want)
		}
	}
}

func TestFileTimeIsExact(t *testing.T) {
	if got := compat.ParseInstant("134331088210000001").Time; !got.Equal(time.Unix(1788635221, 100)) {
		t.Errorf("got %v", got)
	}
}

func TestReaderReadsBackWhateverTheWriterWrites(t *testing.T) {
	awkward := rapid.SampledFrom([]string{" pid=7 ", "pid: 7", `"`, "'", `\`, "\n", "|", "{pid}", "$(id)", "`", " ", "\ufeff", "#", "2026-09-05 20:18", "for ", "7", "pid"})
	texts := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.OneOf(awkward, rapid.String(), rapid.StringOf(rapid.RuneFrom(nil, unicode.Cc))), 0, 4).Draw(t, "parts"), "")
	})
	for template, pattern := range map[string]*regexp.Regexp{
		"": nil,
		`{"holder":{lane},"pid":{pid},"start_time":{born:filetime},"since":{since},"what":"{note}"}`: nil,
		"Lane: {lane}\nSince: {since:unix}\nPID: {pid}\nBorn: {born:unix_ms}\nNote: {note}":          nil,
		`{lane} since {since} for "{note}"[ pid={pid} started={born:filetime}]`:                      nil,
		`{pid}|{lane}|{since:unix}|{born:unix}|{note}`:                                               regexp.MustCompile(`^(?P<pid>\w+)\|(?P<lane>[^|]*)\|(?P<since>\d+)\|(?P<born>\w+)\|(?P<note>.*)$`),
	} {
		if err := compat.CheckTemplate(template); err != nil {
			t.Fatal(err)
		}
		rapid.Check(t, func(t *rapid.T) {
			facts := compat.Facts{
				Lane: texts.Filter(func(s string) bool { return s != "" }).Draw(t, "lane"), Note: texts.Draw(t, "note"), Host: "atlas",
				Since: time.Unix(rapid.Int64Range(11e8, 4e9).Draw(t, "since"), 0), PID: lease.PID(rapid.SampledFrom([]int{0, 1, 4120}).Draw(t, "pid")),
			}
			// Prose has only its place to tell a lane by, and there a number or a time could be anything.
			if strings.HasPrefix(template, "{lane} since") {
				facts.Lane = "lane " + facts.Lane
			}
			if facts.PID != 0 {
				facts.Born = facts.Since.Add(-2 * time.Second)
			}
			text, err := compat.Format(template, facts)
			l := compat.Parse([]byte(text), pattern)
			if err != nil || l.Flaw != "" || l.Lane != facts.Lane || l.Note != facts.Note || l.PID != facts.PID || !l.Since.Time.Equal(facts.Since) || !l.Born.Time.Equal(facts.Born) {
				t.Fatalf("%q reads back as %+v, %v", text, l, err)
			}
			if strings.Count(text, "\n") != strings.Count(template, "\n")+1 || strings.Contains(text, "pid=7") || strings.ContainsAny(text, "$`") {
				t.Fatalf("%q could mislead an old script", text)
			}
		})
	}
}

func TestDefaultLine(t *testing.T) {
	facts := compat.Facts{Lane: "judge", Note: "200 rows", Host: "atlas", Since: time.Unix(1788635223, 0), PID: 4120, Born: time.Unix(1788635221, 0)}
	run, _ := compat.Format("", facts)
	facts.PID = 0
	timed, _ := compat.Format("", facts)
	const want = `lane=judge since=2026-09-05T19:07:03Z pid=4120 born=2026-09-05T19:07:01Z host=atlas note="200 rows"
lane=judge since=2026-09-05T19:07:03Z host=atlas note="200 rows"
`
	if run+timed != want {
		t.Errorf("got:\n%s%s", run, timed)
	}
}

func TestBadTemplateIsRefused(t *testing.T) {
	for _, template := range []string{"{lnae}", "{since:epoch}", "{lane:unix}", `lane={lane} "`, `{"lane":{lane}`, `note="by {lane}: {note}"`, "note='{note}'"} {
		if err := compat.CheckTemplate(template); err == nil {
			t.Errorf("%s is accepted", template)
		}
	}
}
