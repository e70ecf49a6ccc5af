package render_test

import (
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func acts(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }

func TestUsersTextStaysText(t *testing.T) {
	texts := rapid.StringOf(rapid.OneOf(rapid.Rune(), rapid.RuneFrom(nil, unicode.Cc, unicode.Bidi_Control)))
	rapid.Check(t, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		status := protocol.Status{
			Cards: []protocol.Card{{ID: "atlas/0", State: lease.CardHeld, Holders: []protocol.Holder{{Lane: text, Note: text, Program: text, Verdict: lease.Alive}}}},
			Queue: []protocol.Queued{{Lane: text, Note: text, Reason: text}},
		}
		if page := render.Status(status, render.View{}, time.Time{}, render.Style{}); strings.ContainsFunc(page, acts) || strings.Count(page, "\n") != 5 {
			t.Fatalf("the page is %q", page)
		}
		var line strings.Builder
		var back protocol.Status
		if render.JSON(&line, status) != nil || strings.ContainsFunc(line.String(), acts) || json.Unmarshal([]byte(line.String()), &back) != nil || back.Queue[0].Note != text {
			t.Fatalf("the JSON is %q", line.String())
		}
	})
}

func TestStatusLinesUp(t *testing.T) {
	now := time.Date(2026, 9, 5, 18, 30, 0, 0, time.UTC)
	status := protocol.Status{Cards: []protocol.Card{
		{ID: "atlas/0", Name: new("RTX 4090"), Probed: true, MemoryUsedMiB: new(lease.MiB(9000)), MemoryTotalMiB: new(lease.MiB(24564)), Utilization: new(97), State: lease.CardHeld, Holders: []protocol.Holder{
			{Hold: "7f3a", Kind: lease.Reservation, Lane: "評価", User: "ana", Since: now.Add(-192 * time.Minute), Deadline: new(now.Add(time.Hour)), Verdict: lease.Alive},
			{Hold: "c0de", Kind: lease.Run, Program: "python", Lane: "評価", User: "ana", Note: "200 rows", Since: now, PID: new(lease.PID(4120)), Verdict: lease.Alive},
		}},
		{ID: "atlas/1", Probed: true, State: lease.CardFault, Reason: "faulty: lost", Remedies: []string{"see:  dibs doctor"}},
	}}
	const want = `CARD     NAME      MEMORY          UTIL  STATE  HOLD  LANE  USER  FOR    PID   WHAT                     NOTE
atlas/0  RTX 4090  9000/24564 MiB  97%   held   7f3a  評価  ana   3h12m        reservation, 1h00m left
                                                c0de  評価  ana   0s     4120  run python               200 rows
atlas/1            unknown               fault
    faulty: lost
    see:  dibs doctor
`
	if got := render.Status(status, render.View{Verbose: true}, now, render.Style{}); got != want {
		t.Errorf("got:\n%s", got)
	}
}
