package render

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

var noon = time.Date(2026, 9, 5, 12, 0, 0, 0, time.UTC)

// busyLab has 16 held cards on 4 boxes, and 500 requests of which no two are alike. pad lengthens names and notes.
func busyLab(pad string, sharers int) (status protocol.Status) {
	holder := func(n int) protocol.Holder {
		return protocol.Holder{
			Hold: lease.HoldID(fmt.Sprintf("%012x", n)), Kind: lease.Run, Program: "python" + pad, Verdict: lease.Alive,
			Lane: fmt.Sprint("claude-code-", pad, 41200+n), User: fmt.Sprint("user", pad, n), Note: "tuning the judge" + pad,
			Since: noon.Add(-3 * time.Hour), PID: new(lease.PID(412000)), TimeLimit: new(noon.Add(time.Hour)),
		}
	}
	for b := range 4 {
		box := fmt.Sprintf("gpu-node-%s%02d", pad, b)
		resources := protocol.Resources{Total: lease.Resources{CPUs: 64, RAM: 1 << 19}, Held: lease.Resources{CPUs: 8}}
		status.Boxes = append(status.Boxes, protocol.Box{Name: box, State: protocol.BoxUp, Queued: 125})
		if pad == "" {
			status.Boxes[b].Resources = resources
		}
		for i := range 4 {
			card := protocol.Card{
				ID: fmt.Sprint(box, "/", i), Box: box, Name: new("NVIDIA A100-SXM4-80GB"), Probed: true, State: lease.CardHeld,
				MemoryUsedMiB: new(lease.MiB(70000)), MemoryTotalMiB: new(lease.MiB(81920)), Utilization: new(100),
			}
			for s := range sharers {
				card.Holders = append(card.Holders, holder(100*s+4*b+i))
			}
			status.Cards = append(status.Cards, card)
		}
		for i := range 125 {
			h := holder(1000 + 125*b + i)
			status.Queue = append(status.Queue, protocol.Queued{
				ID: h.Hold, Lane: h.Lane, User: h.User, Note: h.Note, Box: box, GPUs: 1, Since: h.Since,
				Cause: "all 4 cards held", Reason: strings.Repeat("long ", 56), EstimatedStart: h.TimeLimit,
			})
		}
		for i := range 2 {
			h := holder(2000 + 2*b + i)
			status.Bookings = append(status.Bookings, protocol.Booking{
				ID: h.Hold, State: protocol.BookingUpcoming, Lane: h.Lane, User: h.User, Note: h.Note,
				Cards: []string{box + "/0"}, From: noon.Add(24 * time.Hour), Until: noon.Add(48 * time.Hour),
			})
		}
	}
	return status
}

func wantParts(t *testing.T, page string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(page, part) {
			t.Errorf("%q is missing from:\n%s", part, page)
		}
	}
}

func wantWidth(t *testing.T, page string, width int) {
	t.Helper()
	for line := range strings.Lines(page) {
		if got := columns(strings.TrimSuffix(line, "\n")); got > width {
			t.Errorf("a line has %d columns, want at most %d: %s", got, width, line)
		}
	}
}

func TestBusyLabFitsOneScreen(t *testing.T) {
	for name, status := range map[string]protocol.Status{
		"usual names": busyLab("", 1),
		"long names":  busyLab(strings.Repeat("x", 100), 1),
		"wide names":  busyLab(strings.Repeat("評🚀", 20), 1),
		"shares":      busyLab("", 4),
	} {
		t.Run(name, func(t *testing.T) {
			page := Status(status, View{}, noon, Style{})
			wantWidth(t, page, 100)
			if lines := strings.Count(page, "\n"); lines > 40 {
				t.Errorf("it has %d lines:\n%s", lines, page)
			}
			left := fmt.Sprintf("and %d more requests", 500-strings.Count(page, "all 4 cards held"))
			wantParts(t, page, left, "within 1h00m", "and 5 more bookings")
			wantWidth(t, Status(status, View{}, noon, Style{Width: 80}), 80)
		})
	}
}

func TestWhatNeedsAPersonIsInEveryView(t *testing.T) {
	status := busyLab("", 4)
	card := &status.Cards[15]
	card.Holders[3].Verdict = lease.Undecidable
	card.Reason = strings.Repeat("held by somebody, and ", 10) + "undecidable"
	command := lease.ForceCommand(card.Holders[3].Hold)
	card.Remedies = []string{"on gpu-node-03, only if its owner confirms that it is finished:  " + command}
	status.Cards[14].Warnings = []string{"faulty: it fell off the bus"}
	for _, view := range []View{{}, {User: "nobody"}, {Lane: "claude-code-41200"}} {
		page := Status(status, view, noon, Style{})
		wantWidth(t, page, 100)
		wantParts(t, page, "41515", "undecidable\n", command, "it fell off the bus")
	}
	wantParts(t, Status(status, View{}, noon, Style{}), "with 3 more", "and 47 more holders")
}

func TestReasonOfAnOlderCoordinatorIsCutShort(t *testing.T) {
	counts := lease.Counts{Queued: 7}
	status := protocol.Status{Queue: []protocol.Queued{
		{ID: "a", Reason: `atlas/0 is held by lane judge (ana) for 3h12m: "200 rows", alive; atlas/1 is held`},
		{ID: "b", Counts: &counts, Reason: "7 queued; --max-running is 2"},
	}}
	page := Status(status, View{}, noon, Style{})
	wantParts(t, page, "atlas/0 is held by lane judge (ana) for 3h12m\n", "7 tasks", "  --max-running is 2\n")
}
