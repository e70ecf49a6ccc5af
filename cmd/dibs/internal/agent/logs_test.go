package agent

import (
	"flag"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func TestLineIsShownAsItWasLastDrawn(t *testing.T) {
	for raw, want := range map[string]string{
		"10%\r20%\r\n": "20%\n", "20%\r    \r": "20%", "\x1b[1;31merror\x1b[0m\n": "error\n", "\x1b]0;title\atext": "text",
		"1/9\b\b\b\r2/9": "2/9", "  indented\n": "  indented\n", "\xff\n": "\ufffd\n", "\n": "\n",
	} {
		if got := shown(raw); got != want {
			t.Errorf("%q is shown as %q, want %q", raw, got, want)
		}
	}
}

func TestPartsOfALogFitAndLeaveNoLineOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"word", "█", "\n", "\n", "\r", "\x1b[32m"})).Draw(t, "log"), "")
		limit := rapid.IntRange(utf8.UTFMax, 60).Draw(t, "limit")
		var whole, paged string
		var longest int
		for line := range strings.Lines(log) {
			whole, longest = whole+shown(line), max(longest, len(shown(line)))
		}
		for rest := log; rest != ""; {
			text, to := firstShown(rest, limit)
			if to == 0 || len(text) > limit || !utf8.ValidString(text) {
				t.Fatalf("%q gives %q, up to %d", rest, text, to)
			}
			paged, rest = paged+text, rest[to:]
		}
		if longest <= limit && paged != whole {
			t.Fatalf("the pages are %q, want %q", paged, whole)
		}
		if text, from := lastShown(log, limit); len(text) > limit || from < 0 || longest <= limit && !strings.HasSuffix(whole, text) {
			t.Fatalf("the end is %q, from %d", text, from)
		}
	})
}
