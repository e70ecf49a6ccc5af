package frontends

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
)

// wide takes two columns.
const wide = "評"

func fitsOneScreen(t *testing.T, page string) {
	t.Helper()
	lines, widest := strings.Split(strings.TrimSuffix(page, "\n"), "\n"), 0
	for _, line := range lines {
		widest = max(widest, utf8.RuneCountInString(line)+strings.Count(line, wide))
	}
	t.Logf("%d lines of %d columns:\n%s", len(lines), widest, page)
	if len(lines) > 40 || widest > 100 {
		t.Error("want at most 40 lines of 100 columns")
	}
}

func hasRow(t *testing.T, page, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?m)^" + pattern + "$").MatchString(page) {
		t.Errorf("no row is like %q in:\n%s", pattern, page)
	}
}

func TestStatusOf16CardsAnd500RequestsFitsOneScreen(t *testing.T) {
	atlas, borg := harness.NewPair(t, "DIBS_CARDS=8")
	for i := range 8 {
		atlas.Reserve("--for", "5h", "--lane", fmt.Sprint("claude-code-", 41200+i), "--note", strings.Repeat("a long note ", 30))
		borg.Reserve("--for", "5h", "--lane", fmt.Sprint(strings.Repeat(wide, 30), i), "--note", strings.Repeat(wide, 200))
	}
	atlas.Sh(`for i in $(seq 400); do dibs submit --lane sweep --timeout 1h --note "seed $i" -- true || exit; done`)
	page := atlas.Line(0, "status").Stdout()
	fitsOneScreen(t, page)
	hasRow(t, page, `1-400 +400 +atlas .* sweep .* within \dh\d\dm .*all 8 cards held`)

	atlas.Sh(`for i in $(seq 401 500); do dibs submit --lane lane-$i -- true || exit; done`)
	page = atlas.Line(0, "status").Stdout()
	fitsOneScreen(t, page)
	hidden := 100 - strings.Count(page, " lane-4")
	harness.Contains(t, page, "atlas/7", "borg/7", fmt.Sprintf("and %d more requests; --mine lists yours", hidden))

	hasRow(t, borg.Line(0, "status --lane lane-499").Stdout(), `499 +atlas .* lane-499 .* all 8 cards held`)
	whole := atlas.Line(0, "status --verbose").Stdout()
	harness.Equal(t, "the whole reasons", strings.Count(whole, "atlas/0 is reserved by lane claude-code-41200"), 500)

	watch := atlas.Start("status", "--watch")
	atlas.Await("it has drawn two pages", func() bool { return strings.Count(watch.Stdout(), "\nCARD ") > 1 })
	fitsOneScreen(t, "CARD "+strings.Split(watch.Stdout(), "\nCARD ")[1])
}

func TestEachKindOfWaitHasAShortCause(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Reserve("--for", "1h", "--gpu", "0", "--lane", "judge", "--note", "200 rows")
	b.Line(0, "reserve --gpu 1 --at +2h --for 1h --lane paper")
	first := printed(b.Line(0, "submit --gpu 0 -- true"))
	b.Line(0, "submit --gpu 1 -- true")
	b.Line(0, "submit --after "+first+" -- true")
	b.Line(0, "submit --paused -- true")
	b.Line(0, "submit --gpu 0 --array 1-90 -- true")
	want := []string{"atlas/0 is held", "atlas/1 is booked", "waits for job " + first, "paused", "atlas/0 is held"}
	b.Await("each has its cause", func() bool {
		var causes []string
		for _, q := range b.Status().Queue {
			causes = append(causes, q.Cause)
		}
		return fmt.Sprint(causes) == fmt.Sprint(want)
	})
	harness.Contains(t, b.Status().Queue[0].Reason, "200 rows")
	hasRow(t, b.Line(0, "status").Stdout(), `5 +90 tasks .* atlas/0 is held`)

	jobs := b.Line(0, "jobs").Stdout()
	harness.Contains(t, jobs, want...)
	harness.Equal(t, "that jobs quotes the holder's note", strings.Contains(jobs, "200 rows"), false)
	harness.Contains(t, b.Line(0, "show "+first).Stdout(), "reserved by lane judge", "200 rows")
}

func TestStatusOfOneLaneOrUser(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Reserve("--for", "1h", "--lane", "other")
	hold := b.Reserve("--for", "1h", "--lane", "judge")
	b.Line(0, "reserve --gpu 0 --at +2h --for 1h --lane other")
	booking := printed(b.Line(0, "reserve --gpu 1 --at +2h --for 1h --lane judge"))
	b.Line(0, "submit --paused --lane other -- true")
	job := printed(b.Line(0, "submit --paused --lane judge -- true"))

	page := b.Line(0, "status --lane judge").Stdout()
	harness.Contains(t, page, hold, booking)
	hasRow(t, page, `2 +`+job+` +judge .* paused`)
	harness.Equal(t, "that another lane is shown", strings.Contains(page, "other"), false)
	harness.Contains(t, b.Line(0, "status --mine").Stdout(), hold, booking, job, "other")
	harness.Equal(t, "an idle lane's page", b.Line(0, "status --lane idle").Stdout(), "No holds, requests or bookings of lane idle.\n")

	own := harness.Decode[render.Selected](b.Line(0, "status --mine --lane judge --json"))
	harness.Equal(t, "the cards, requests and bookings", fmt.Sprint(len(own.Cards), len(own.Queue), len(own.Bookings)), "1 1 1")
	harness.Equal(t, "the request's place", own.Queue[0].Place, 2)

	b.Dibs(harness.ExitUsage, "status", "--lane", "").Says("--lane is empty")
	b.Line(harness.ExitUsage, "status --mine --groups").Says("neither --mine nor --lane")
}

func TestHelpGroupsEveryCommandByTask(t *testing.T) {
	help := harness.NewBox(t).Line(0, "--help").Stdout()
	harness.Contains(t, help, "Take a card:\n  run ", "follow them:\n  submit ", "See who has what:\n  status ")
	harness.Equal(t, "that a command is in no group", strings.Contains(help, "Additional Commands"), false)
}

func TestStatusSaysOnceForWhomCardsAreKept(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=16")
	b.Hold("first")
	b.Enqueue("wide", "--gpus", "16")
	page := b.Line(0, "status").Stdout()
	harness.Equal(t, "the kept cards", strings.Count(page, "free, kept"), 15)
	harness.Equal(t, "the reasons", strings.Count(page, "kept for lane wide"), 1)
}
