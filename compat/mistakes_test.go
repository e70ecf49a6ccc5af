//go:build linux || (windows && wine)

package compat_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// misspelt draws a time as a script might write it: on another day, in the wrong zone, or in the wrong unit.
func misspelt(t *rapid.T, truth time.Time) string {
	errors := rapid.OneOf(rapid.Int64Range(-10, 10), rapid.Int64Range(-14*3600, 14*3600), rapid.Int64Range(-30*365*86400, 86400))
	zone := time.FixedZone("", 15*60*rapid.IntRange(-48, 56).Draw(t, "zone"))
	moment := truth.Add(time.Duration(errors.Draw(t, "error")) * time.Second).In(zone)
	return rapid.SampledFrom([]string{
		moment.Format(time.RFC3339), moment.Format(time.RFC3339Nano), moment.Format(time.DateTime), moment.Format(time.ANSIC), moment.Format(time.UnixDate),
		moment.Format("2006-01-02T15:04:05") + "Z", moment.Format(time.DateTime) + "Z", moment.Format("2006-01-02T03:04:05-07"), moment.Format("20060102T150405-0700"),
		fileTime(moment), fmt.Sprint(moment.Unix()), fmt.Sprint(moment.UnixMilli()), fmt.Sprintf("/Date(%d)/", moment.UnixMilli()),
	}).Draw(t, "notation")
}

func TestNoMistakeInALineMakesItsRunningWriterDead(t *testing.T) {
	s := newScene(t)
	// On Linux, a file that is dated before its writer's start is what a step of the clock leaves.
	longestStep := time.Second
	if runtime.GOOS == "linux" {
		longestStep = 9 * time.Minute
	}
	deadIfOlder := 0
	rapid.Check(t, func(t *rapid.T) {
		key := rapid.SampledFrom(strings.Fields("born birth started start_time pid_start StartTime startedAt create_time")).Draw(t, "key")
		shape := rapid.SampledFrom([]string{
			"lane=a pid=%[1]d %[2]s=%[3]s\n", "lane=a since=%[4]s pid=%[1]d %[2]s=%[3]s\n", "a since %[4]s for a run %[2]s=%[3]s pid=%[1]d",
			"PID: %[1]d\r\n%[2]s: %[3]s\r\n", `{"pid": %[1]d, %[2]q: %[3]q, "acquired": %[4]q}`,
		}).Draw(t, "shape")
		line := fmt.Sprintf(shape, s.live.Process.Pid, key, misspelt(t, s.born), misspelt(t, s.born))
		if rapid.Bool().Draw(t, "cut short") {
			line = line[:rapid.IntRange(0, len(line)).Draw(t, "length")]
		}
		step := time.Duration(rapid.Int64Range(-int64(time.Hour), int64(longestStep)).Draw(t, "step"))
		if got := s.judgeAged(line, step, compat.Setting{}); !got.Blocks() {
			t.Fatalf("%q is %s: %s", line, outcome(got), got.Reason)
		}
		if s.judgeAged(line, 11*time.Minute, compat.Setting{}).Rule == compat.Recycled {
			deadIfOlder++
		}
	})
	if deadIfOlder == 0 {
		t.Error("no line was one that only its file's time saves")
	}
}

func TestLocalTimeWithAZIsUndecidableAndSaysSo(t *testing.T) {
	s := newScene(t)
	got := s.judge(s.fill("lane=judge since=FALSEZ pid=LIVE born=FALSEZ\n"), compat.Setting{})
	if s.expect("the line", got, "undecidable clock-in-doubt"); !strings.Contains(got.Reason, "local time with a Z") {
		t.Errorf("the reason is %q", got.Reason)
	}
}

func TestPinOfADeadProcessDoesNotCoverASuccessorWithItsPid(t *testing.T) {
	s := newScene(t)
	line := s.fill("pid=LIVE born=EARLIER\n")
	pin, _ := s.judge(line, compat.Setting{}).Pin()
	pin.Process, _ = holder.Identify(lease.PID(s.live.Process.Pid))
	pin.Process.Start--
	s.expect("a line that is written again", s.judge(line, compat.Setting{Pin: pin}), "undecidable clock-in-doubt")
	s.expect("the line that was left", s.judgeAged(line, time.Hour, compat.Setting{Pin: pin}), "dead recycled")
}

// A line whose pid exists is never stale, so legacy.free_stale cannot free its card.
func TestFlawedLineStillShowsThatItsPidExists(t *testing.T) {
	s := newScene(t)
	for _, line := range []string{`pid=%s note="never closed`, "pid=%s host=misspelt", "lane=a lane=b pid=%s"} {
		for pid, want := range map[string]bool{"LIVE": true, "DEAD": false} {
			if got := s.judge(s.fill(fmt.Sprintf(line, pid))+"\n", compat.Setting{}); got.Verdict != lease.Undecidable || got.PIDExists != want {
				t.Errorf("%q with a pid that is %s is %s, and PIDExists is %v", line, pid, outcome(got), got.PIDExists)
			}
		}
	}
}
