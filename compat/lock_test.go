//go:build linux || (windows && wine)

package compat_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"
	"golang.org/x/text/encoding/unicode"

	"github.com/dibs-gpu/dibs/compat"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scene is a real live process, the pid of a real dead one, and a place for a lock.
type scene struct {
	t    *testing.T
	live *exec.Cmd
	born time.Time
	dead int
	path string
}

// idler runs until its stdin ends.
func idler() *exec.Cmd {
	if runtime.GOOS == "windows" {
		return exec.Command("cmd")
	}
	return exec.Command("cat")
}

func newScene(t *testing.T) *scene {
	t.Helper()
	s := &scene{t: t, live: idler(), path: filepath.Join(t.TempDir(), "gpu.lock")}
	// The birth is by our own clock, and owes nothing to the code under test.
	s.born = time.Now()
	_, err := s.live.StdinPipe()
	must(t, errors.Join(err, s.live.Start()))
	t.Cleanup(func() { _, _ = s.live.Process.Kill(), s.live.Wait() })
	gone := idler()
	must(t, gone.Run())
	// Windows gives a pid out again at once.
	if s.dead = gone.Process.Pid; runtime.GOOS == "windows" {
		s.dead = 8_000_000
	}
	return s
}

func fileTime(t time.Time) string { return fmt.Sprint(t.UnixNano()/100 + 116444736000000000) }

// fill puts the scene's values in the place of the words in capitals.
func (s *scene) fill(line string) string {
	host, _ := os.Hostname()
	identity, _ := holder.Identify(lease.PID(s.live.Process.Pid))
	psutil, _ := (&process.Process{Pid: int32(identity.PID)}).CreateTime()
	iso := func(t time.Time, minutes int) string {
		return t.In(time.FixedZone("", minutes*60)).Format(time.RFC3339)
	}
	hourAgo := s.born.Add(-time.Hour)
	return strings.NewReplacer(
		"LIVE", strconv.Itoa(s.live.Process.Pid), "DEAD", strconv.Itoa(s.dead), "HOST", strings.ToUpper(host), "TICKS", fmt.Sprint(identity.Start),
		"BORN", iso(s.born, 0), "INDIA", iso(s.born, 330), "NEWFOUNDLAND", iso(s.born, -210), "NANO", s.born.Format(time.RFC3339Nano), "LOCAL", s.born.Format(time.DateTime),
		"FILETIME", fileTime(s.born), "SECONDS", fmt.Sprint(s.born.Unix()), "MILLIS", fmt.Sprint(s.born.UnixMilli()), "PSUTIL", fmt.Sprint(psutil),
		"EARLIER", iso(hourAgo, 0), "ZONELESS", hourAgo.Format(time.DateTime), "OLDFILE", fileTime(hourAgo), "FUTURE", iso(s.born.Add(time.Hour), 0),
		"NOW", iso(time.Now(), 0), "PRESENT", fmt.Sprint(time.Now().Unix()), "PARENT", "1", "LSTART", s.born.Format(time.ANSIC),
		"FALSEZ", s.born.In(time.FixedZone("New York", -5*60*60)).Format("2006-01-02T15:04:05")+"Z", "BASIC", s.born.Format("20060102T150405-0700"),
	).Replace(line)
}

func (s *scene) look(setting compat.Setting) compat.Sighting {
	lock := compat.Open(s.path, "", "")
	defer lock.Close()
	return lock.Look(setting)
}

func (s *scene) judge(content string, setting compat.Setting) compat.Sighting {
	s.t.Helper()
	must(s.t, os.WriteFile(s.path, []byte(content), 0o644))
	return s.look(setting)
}

// judgeAged is judge for a file that was last written so long before the live process started.
func (s *scene) judgeAged(content string, age time.Duration, setting compat.Setting) compat.Sighting {
	s.t.Helper()
	must(s.t, errors.Join(os.WriteFile(s.path, []byte(content), 0o644), os.Chtimes(s.path, time.Time{}, s.born.Add(-age))))
	return s.look(setting)
}

func outcome(s compat.Sighting) string {
	if !s.Present {
		return "none"
	}
	return fmt.Sprint(s.Verdict, " ", s.Rule)
}

func (s *scene) expect(what string, got compat.Sighting, want string) {
	s.t.Helper()
	if outcome(got) != want || got.Reason == "" {
		s.t.Errorf("%.200q is %s (%s), want %s", what, outcome(got), got.Reason, want)
	}
}

var verdicts = map[string]string{
	"judge | 2026-09-05 15:18 | two hundred rows": "undecidable no-pid",
	"DEAD":                                      "undecidable no-pid",
	"DEAD|lane-a|1788635223|run":                "undecidable no-pid",
	"it was pid DEAD":                           "undecidable no-pid",
	`lane=a note="pid=DEAD"`:                    "undecidable no-pid",
	"lane=a pid=0":                              "undecidable no-pid",
	"lane=a pid=-DEAD":                          "undecidable no-pid",
	"lane=a pid=DEADx":                          "undecidable no-pid",
	"lane=a pid=99999999999":                    "undecidable no-pid",
	"lane=a pid=DEAD pid=LIVE":                  "undecidable flawed",
	`{"pid":LIVE,"pid":DEAD}`:                   "undecidable flawed",
	`{"pid":DEAD,"lane":"a`:                     "undecidable flawed",
	`lane=a pid=DEAD note="200 r`:               "undecidable flawed",
	"lane=a\nlane=b pid=DEAD":                   "undecidable flawed",
	"judge | 2026-09-05 15:18 | rows\npid=DEAD": "undecidable flawed",
	"lane=a pid=DEAD\nbob acquired=NOW":         "undecidable flawed",
	"lane=a pid=DEAD\nholder=bob since=NOW":     "undecidable flawed",
	"lane=a pid=DEAD LIVE":                      "undecidable flawed",
	"lane=a note=“rerun, pid=DEAD”":             "undecidable no-pid",
	"judge | 2026-09-05 20:18 | rerun after crash of pid=DEAD":                      "undecidable no-pid",
	"lane=a note=rerun, first job (pid: DEAD) crashed":                              "undecidable no-pid",
	"owner=ana@elsewhere pid=DEAD":                                                  "undecidable other-host",
	"a host elsewhere pid=DEAD":                                                     "undecidable other-host",
	`{"pid":DEAD,"owner":{"host":"elsewhere"}}`:                                     "undecidable other-host",
	"Lane: judge run\nUser: ana\nPID: DEAD\nCmd: python train.py\nGPU: RTX 4090 Ti": "dead pid-gone",
	"lane=a note=bench run pid=DEAD host=localhost":                                 "dead pid-gone",
	"lane=a pid=LIVE born=BASIC":                                                    "alive births-agree",
	"a since PRESENT for a run pid=LIVE born=EARLIER":                               "undecidable clock-in-doubt",
	"since=20:34:08 acquired=EARLIER pid=LIVE born=EARLIER":                         "undecidable clock-in-doubt",
	"lane=a pid=DEAD host=elsewhere":                                                "undecidable other-host",
	"lane=a pid=LIVE born=BORN host=elsewhere":                                      "undecidable other-host",

	"lane=a pid=DEAD":                    "dead pid-gone",
	"lane=a pid=DEAD born=unknown":       "dead pid-gone",
	"lane=a pid=DEAD born=NOW host=HOST": "dead pid-gone",
	`{"pid": DEAD, "start_time": null}`:  "dead pid-gone",

	"lane=a pid=LIVE born=BORN":                              "alive births-agree",
	"lane=a pid=LIVE born=BORN started_at=EARLIER":           "alive births-agree",
	"lane=a pid=LIVE born=INDIA":                             "alive births-agree",
	"lane=a pid=LIVE born=NEWFOUNDLAND":                      "alive births-agree",
	"lane=a pid=LIVE born=NANO":                              "alive births-agree",
	"lane=a pid=LIVE born=LOCAL":                             "alive births-agree",
	"lane=a pid=LIVE born=SECONDS":                           "alive births-agree",
	"lane=a pid=LIVE born=MILLIS":                            "alive births-agree",
	"lane=a pid=LIVE born=PSUTIL":                            "alive births-agree",
	"harness since NOW for a run pid=LIVE started=FILETIME":  "alive births-agree",
	`{"pid": LIVE, "start_time": FILETIME, "tag": "a"}`:      "alive births-agree",
	"lane=a pid=LIVE born=BORN note=non‑breaking hyphen, 你好": "alive births-agree",

	"lane=a pid=LIVE born=LSTART":                          "alive births-agree",
	`lane=a lstart="LSTART" pid=LIVE`:                      "alive births-agree",
	"pid=LIVE StartTime=/Date(MILLIS)/ lane=a":             "alive births-agree",
	`{"pid":LIVE,"StartTime":"\/Date(MILLIS)\/"}`:          "alive births-agree",
	`{"pid":LIVE,"StartTime":"\/Date(MILLIS-0400)\/"}`:     "alive births-agree",
	`{"pid":LIVE,"startedAt":"NANO"}`:                      "alive births-agree",
	`{"pid":LIVE,"create_time":SECONDS.37,"lane":"judge"}`: "alive births-agree",

	"lane=a pid=LIVE born=EARLIER":                  "dead recycled",
	"lane=a since=EARLIER pid=LIVE started=OLDFILE": "dead recycled",
	"lane=a since=NOW pid=LIVE born=EARLIER":        "undecidable clock-in-doubt",
	"lane=a pid=LIVE born=ZONELESS":                 "undecidable clock-in-doubt",

	"lane=a pid=LIVE":                             "undecidable no-comparable-birth",
	"lane=a pid=LIVE born=unknown":                "undecidable no-comparable-birth",
	"lane=a pid=LIVE start=EARLIER":               "undecidable no-comparable-birth",
	"lane=a pid=LIVE start_time=TICKS":            "undecidable no-comparable-birth",
	"lane=a pid=LIVE born=1999-12-31T00:00:00Z":   "undecidable no-comparable-birth",
	"lane=a pid=LIVE born=2020-01-01T00:00Z":      "undecidable no-comparable-birth",
	"lane=a pid=LIVE born=FUTURE":                 "undecidable no-comparable-birth",
	"lane=a pid=LIVE born=EARLIER started=MILLIS": "undecidable no-comparable-birth",
}

// Every row is in a file that is older than the live process, and is also tried as people and Windows really save it.
func TestTableOfVerdicts(t *testing.T) {
	s := newScene(t)
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		must(t, err)
		return encoded
	}
	for line, want := range verdicts {
		// A Windows process's start token is its FILETIME.
		if runtime.GOOS == "windows" && strings.Contains(line, "TICKS") {
			want = "alive births-agree"
		}
		text := s.fill(line) + "\n"
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		for _, saved := range []string{
			text, crlf, "\ufeff" + crlf, utf16(unicode.LittleEndian, crlf), utf16(unicode.BigEndian, text), "\n \n" + text + "\n\n", strings.TrimSpace(text),
			strings.ReplaceAll(strings.ToUpper(text), "NULL", "null"), strings.ToLower(text), "  " + strings.NewReplacer(" ", "   ", "=", " = ").Replace(text),
		} {
			s.expect(saved, s.judgeAged(saved, time.Hour, compat.Setting{}), want)
		}
	}
}

func TestNoteInAnOldCodePageChangesNoVerdict(t *testing.T) {
	s := newScene(t)
	line := s.fill("note=caf\xe9 pid=LIVE born=BORN\n")
	s.expect(line, s.judge(line, compat.Setting{}), "alive births-agree")
}

func TestNoPartOfALiveLineIsDead(t *testing.T) {
	s := newScene(t)
	for line, want := range verdicts {
		for text := s.fill(line); strings.HasPrefix(want, "alive") && text != ""; {
			text = text[:len(text)-1]
			if got := s.judgeAged(text, time.Hour, compat.Setting{}); !got.Blocks() {
				t.Errorf("%q is %s", text, outcome(got))
			}
		}
	}
}

func TestDialects(t *testing.T) {
	s := newScene(t)
	positional := compat.Setting{Dialect: lease.Dialect{Pattern: `^(?P<pid>\d+)\|(?P<lane>[^|]*)\|(?P<born>\d+)$`}}
	for _, c := range []struct {
		line    string
		setting compat.Setting
		want    string
	}{
		{"DEAD|a|SECONDS\r\n", positional, "dead pid-gone"},
		{"LIVE|a|SECONDS\n", positional, "alive births-agree"},
		{"DEAD|a|SECONDS\nLIVE|b|SECONDS\n", positional, "undecidable flawed"},
		{"DEAD|a|SECONDS\njudge | 2026-09-05 15:18 | rows\n", positional, "undecidable flawed"},
		{"DEAD|a host=elsewhere|SECONDS\n", positional, "undecidable other-host"},
		{"DEAD|a\n", positional, "undecidable no-pid"},
		{"pid=DEAD\n", compat.Setting{Dialect: lease.Dialect{DistrustPID: true}}, "undecidable untrusted-pid"},
		{"pid=DEAD host=atlas\n", compat.Setting{Box: "atlas"}, "dead pid-gone"},
		{"pid=LIVE born=EARLIER\n", compat.Setting{ClockStepped: true}, "undecidable clock-in-doubt"},
		{"pid=LIVE born=BORN\n", compat.Setting{Dialect: lease.Dialect{Flock: true}}, "none"},
	} {
		s.expect(c.line, s.judgeAged(s.fill(c.line), time.Hour, c.setting), c.want)
	}
}

func TestPinOutlastsAChangeOfTheClock(t *testing.T) {
	s := newScene(t)
	pin, matched := s.judge(s.fill("pid=LIVE born=BORN beat=1\n"), compat.Setting{}).Pin()
	if !matched {
		t.Fatal("the line was not matched")
	}
	// Had the clock gone forward an hour since the match, the line would now look like this.
	line := s.fill("pid=LIVE born=EARLIER beat=2\n")
	s.expect("another claim", s.judgeAged(line, time.Hour, compat.Setting{Pin: pin}), "dead recycled")
	stepped, _ := s.judge(line, compat.Setting{}).Pin()
	pin.Claim = stepped.Claim
	s.expect("the pinned claim", s.judgeAged(line, time.Hour, compat.Setting{Pin: pin}), "alive pinned")
	_, _ = s.live.Process.Kill(), s.live.Wait()
	s.expect("the pinned claim", s.judge(line, compat.Setting{Pin: pin}), "dead pinned")
}

func TestWriteNeverTouchesALineThatItDidNotExpect(t *testing.T) {
	for _, inner := range []string{"", "owner"} {
		s := newScene(t)
		lock := compat.Open(s.path, "", "")
		defer lock.Close()
		setting := compat.Setting{Dialect: lease.Dialect{File: inner}}
		step := func(from compat.Sighting, to string, keep bool, wantErr error, wantLine, wantFiles string) compat.Sighting {
			t.Helper()
			err := lock.Write(compat.Change{From: from, To: to, Keep: keep, File: inner})
			line, _ := os.ReadFile(filepath.Join(s.path, inner))
			entries, _ := os.ReadDir(filepath.Dir(s.path))
			var files []string
			for _, entry := range entries {
				files = append(files, entry.Name())
			}
			if !errors.Is(err, wantErr) || string(line) != wantLine || strings.Join(files, " ") != wantFiles {
				t.Fatalf("writing %q gave %v, the line %q and the files %v", to, err, line, files)
			}
			return lock.Look(setting)
		}
		none := lock.Look(setting)
		one := step(none, "one\n", false, nil, "one\n", "gpu.lock")
		step(none, "late\n", false, compat.ErrChanged, "one\n", "gpu.lock")
		two := step(one, "two\n", false, nil, "two\n", "gpu.lock")
		step(one, "late\n", false, compat.ErrChanged, "two\n", "gpu.lock")
		step(one, "", false, compat.ErrChanged, "two\n", "gpu.lock")
		three := step(two, "three\n", true, nil, "three\n", "gpu.lock gpu.lock.displaced")
		step(three, "", false, nil, "", "gpu.lock.displaced")
	}
}

// testdata/corpus.txt has the inputs that the fuzzer has found, one to a line. go test runs them all.
func FuzzNoLineIsDeadWithoutANamedPid(f *testing.F) {
	for line := range family {
		f.Add([]byte(line))
	}
	for line := range verdicts {
		f.Add([]byte(strings.ReplaceAll(line, "DEAD", "4194999")))
	}
	corpus, err := os.ReadFile("testdata/corpus.txt")
	must(f, err)
	for line := range strings.Lines(string(corpus)) {
		input, err := strconv.Unquote(strings.TrimSpace(line))
		must(f, err)
		f.Add([]byte(input))
	}
	path := filepath.Join(f.TempDir(), "gpu.lock")
	lock := compat.Open(path, "", "")
	f.Cleanup(lock.Close)
	// JSON may spell a key or a digit as an escape.
	named := regexp.MustCompile(`(?is)pid.*[=:].*[1-9]|\\u00`)
	f.Fuzz(func(t *testing.T, data []byte) {
		must(t, os.WriteFile(path, data, 0o644))
		s := lock.Look(compat.Setting{})
		if !s.Present || s.Reason == "" {
			t.Fatalf("a file that exists gave %+v", s)
		}
		if s.Verdict != lease.Undecidable && (s.Line.PID <= 0 || s.Line.Flaw != "" || !named.MatchString(strings.ReplaceAll(string(data), "\x00", ""))) {
			t.Fatalf("%q is %s", data, outcome(s))
		}
	})
}

func BenchmarkLook(b *testing.B) {
	path := filepath.Join(b.TempDir(), "gpu.lock")
	lock := compat.Open(path, "", "")
	defer lock.Close()
	for name, line := range map[string]string{"no file": "", "a dead line": "lane=a pid=4194999\n"} {
		if _ = os.Remove(path); line != "" {
			must(b, os.WriteFile(path, []byte(line), 0o644))
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				lock.Look(compat.Setting{})
			}
		})
	}
}
