//go:build browser

package frontends

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func (p tab) search(words string) {
	p.T.Helper()
	p.eval(`document.getElementById("filter").select()`)
	p.do(chromedp.SendKeys("#filter", words))
	p.shows("#scope", "“"+strings.ToLower(words)+"”")
}

// follow opens the first link that matches, once there is one.
func (p tab) follow(selector string) {
	p.T.Helper()
	p.Await("there is a link "+selector, func() bool { return p.count(selector) != "0" })
	p.do(chromedp.Navigate(p.eval(fmt.Sprintf("document.querySelector(%q).href", selector))))
}

func TestBrowserFindsARequestWhereverItIsInTheQueue(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("holder")
	for place := 1; place <= 60; place++ {
		lane := "sweep"
		if place > 10 {
			lane = fmt.Sprint("lane", place)
		}
		b.SubmitLine("true", "--lane", lane)
	}
	_, address := web(b)
	page := browse(b, address)
	page.shows("#queue tbody tr:first-child", "atlas #1 to #10", "10 jobs")
	page.has("#queue tbody tr", 25)
	page.follow("#queue [rel=next]")
	page.follow("#queue:has([rel=prev]) [rel=next]")
	page.shows("#queue", "page 3", "atlas #60")
	page.has("#queue [rel=next]", 0)

	page.search("lane40")
	page.shows("#queue", "atlas #40")
	page.has("#queue tbody tr, .card", 1)
	page.search("holder")
	page.shows("#queue", "No such request")
	page.has(".card", 1)

	page.do(chromedp.Navigate(address))
	page.follow("#queue .lane a")
	page.shows("#scope", "Lane sweep of", "Waiting: 10")
	page.has("#queue .id", 10)
}

func TestBrowserFindsEveryFailedJobAndNoCommand(t *testing.T) {
	b := harness.NewBox(t)
	var last string
	for n := range 35 {
		last = b.SubmitLine(fmt.Sprintf(": hunter2; [ %d -ge 5 ] || exit 3", n), "--note", "the free tier failed")
	}
	b.Line(0, "wait "+last)
	lost := strings.TrimSpace(b.Line(0, "submit --id hunter2 --after "+last+" -- ./hunter2/train.sh").Stdout())
	b.Line(127, "wait "+lost)
	_, address := web(b)
	page := browse(b, address)
	page.has("#finished tbody tr", 25)
	page.follow("#finished [rel=next]")
	page.has("#finished tbody tr", 11)
	page.search("Failed")
	page.has("#finished tbody tr", 6)
	page.shows("#finished", "exited with code 3", "could not be started")
	page.search("atlas/0 tier succeeded")
	page.has("#finished [rel=next]", 1)
	page.search("free")
	page.has("#finished tbody tr", 0)

	page.do(chromedp.Navigate(address + "?q=hunter2"))
	page.shows("#finished", "None.")
	page.do(chromedp.Navigate(address + "?job=hunter2"))
	page.shows("#job", "there is no job")
	page.do(chromedp.Navigate(address + "?job=" + lost))
	page.shows("#job", "could not be started")
	harness.Equal(t, "that the command shows", strings.Contains(page.eval("document.body.textContent"), "hunter2"), false)
	page.do(chromedp.Navigate(address + "?period=year"))
	page.shows("#message", "hour, day or week")
}

func TestBrowserHasAPageForAJobAndForAnArray(t *testing.T) {
	b := harness.NewBox(t)
	job := b.SubmitLine(`for n in 1 2 3 4 5 6 7 8 9 10 11; do dibs report-check --name unit$n --status pass; done
		dibs report-check --name parity --status fail; exit 4`)
	b.Line(4, "wait "+job)
	b.Line(0, "retry "+job)
	b.Line(4, "wait "+job)
	_, address := web(b)
	page := browse(b, address)
	page.shows("#finished .checks li:first-child", "parity")
	page.shows("#finished", "and 8 more", "attempt 2")
	page.follow("#finished .id")
	page.has(".facts .checks li", 12)
	page.shows("#attempts", "attempt 1", "attempt 2", "exited with code 4")
	page.picture("job", 375, 3000)

	array := b.SubmitLine("[ {task} != 28 ]", "--array", "1-30")
	page.do(chromedp.Navigate(address + "?job=" + array))
	page.shows("#job .counts", "29 succeeded", "1 failed")
	page.has("#tasks tbody tr", 25)
	page.picture("array", 1360, 3000)
	page.follow(".counts .failed a")
	page.has("#tasks tbody tr", 1)
	page.follow("#tasks .id")
	page.shows("#job", "Job "+array+".28", "exited with code 1")
}

func TestBrowserKeepsItsPlaceFilterAndPeriod(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=64", "DIBS_WEB_TOKEN=a+token/of=my~own")
	_, printed := web(b)
	address, _, _ := strings.Cut(printed, "?")
	page := browse(b, address+"?token=a+token/of=my~own&q=atlas#jobs")
	const top = `Math.round(document.getElementById("jobs")?.getBoundingClientRect().top)`
	page.shows("#tracks", "atlas/63")
	page.Await("it has gone to the jobs", func() bool { return page.eval(top+" < 200") == "true" })
	harness.Equal(t, "the address", page.eval("location.search + location.hash"), "?q=atlas#jobs")

	page.do(chromedp.Click(`button[value="week"]`))
	page.eval("scrollBy(0, -300)")
	place := page.eval(top)
	page.Await("it has noted its place", func() bool {
		return page.eval(`history.state?.top == document.getElementById(history.state?.id)?.getBoundingClientRect().top && !!history.state`) == "true"
	})
	page.do(chromedp.Reload())
	page.Await("it is back at "+place, func() bool { return page.eval(top) == place })
	page.shows(`[aria-pressed="true"]`, "Week")
	harness.Equal(t, "the filter", page.eval(`document.getElementById("filter").value`), "atlas")
}

func TestBrowserKeepsTheLastStateWhileItsCoordinatorIsPaused(t *testing.T) {
	b := harness.NewBox(t, harness.NoAutostart).Serve()
	b.Submit("train")
	_, address := web(b)
	page := browse(b, address)
	page.shows("#running", "train")
	coordinator := b.Coordinator()
	b.Signal(coordinator, syscall.SIGSTOP)
	page.shows("body.stale #problem", "coordinator", "last known state", " s ago")
	page.Await("it has lasted for longer than any timeout", func() bool { return page.eval("performance.now() - knownAt > 13000") == "true" })
	page.shows("#jobs", "train", "last that was known")
	page.do(chromedp.Reload())
	page.shows("body.stale .card", "train")
	page.shows("#jobs", "Unknown")
	page.isLegible()
	b.Signal(coordinator, syscall.SIGCONT)
	page.shows("body:not(.stale) #running", "train")
}

func TestBrowserOpenedWithoutAQuorumCallsNothingFreeOrAbsent(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	borg.Submit("train")
	borg.Started("train")
	atlas.Crash()
	borg.Await("it has no quorum", func() bool { return borg.Status().Stale != nil })
	_, address := web(borg)
	page := browse(borg, address)
	page.shows("body.stale .card", "train")
	page.shows("#jobs", "Unknown")
	page.search("free")
	page.has(".card", 0)
}

func TestBrowserLaysOutLongNamesAndRightToLeftNotes(t *testing.T) {
	base := harness.NewBox(t, harness.LabTTL, harness.AcceptRemote).Ordinary()
	first := base.Sibling("gpu-node-01-in-the-basement-of-the-physics-building-rack-12").Found()
	second := base.Sibling("borg").Join(first)
	for _, b := range []*harness.Box{first, second} {
		b.Reserve("--for", "1h", "--lane", "desk", "--note", "ניסוי 12 (ארוך)!")
	}
	for _, b := range []*harness.Box{first, second} {
		b.SubmitLine("true", "--anywhere", "--lane", b.Name())
	}
	first.SubmitLine("true")
	_, address := web(first)
	page := browse(first, address)
	page.has("#queue tbody tr", 3)
	harness.Equal(t, "the distinct places", page.eval(`new Set([...document.querySelectorAll("#queue td:first-child")].map(e => e.textContent)).size`), "3")
	harness.Equal(t, "the note's direction", page.eval(`getComputedStyle(document.querySelector(".note")).direction`), "rtl")
	for _, width := range []int64{375, 768, 970} {
		page.picture(fmt.Sprint("long-", width), width, 3000)
	}
}

func TestBrowserAlertsToAnExcessThatIsNobodys(t *testing.T) {
	b := harness.NewProbedBox(t)
	b.Hold("first", "--gpu", "0", "--mem", "2G")
	b.Hold("second", "--gpu", "0", "--mem", "2G")
	b.Write("tools/gpus", "0, GPU-aaaa, 24564, 20000, P2, [N/A], NVIDIA GeForce RTX 4090\n")
	_, address := web(b)
	page := browse(b, address)
	page.shows(".alerts .over", "atlas/0", "cannot tell")
	page.do(chromedp.Navigate(address + "metrics"))
	page.shows("body", `dibs_card_over_memory{box="atlas",card="atlas/0"} 1`)
}

func TestBrowserFindsABegunArrayAQueuedProgramAndARunWithNoCard(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("driver", "--gpus", "0")
	array := b.SubmitLine("[ {task} != 1 ] && sleep 600", "--array", "1-3", "--lane", "sweep")
	b.AwaitJob(array+".2", lease.Running)
	b.Line(0, "submit -- tail -f /dev/null")
	_, address := web(b)
	page := browse(b, address+"?period=week")
	page.shows("#queue tbody tr:first-child", "atlas #1", array, "1 queued")
	page.search("tail")
	page.shows("#queue", "atlas #2")
	page.search("failed")
	page.shows("#running", array, "1 failed")
	page.search("driver")
	page.shows(".card", "With no card", "driver")
	page.follow(".card .lane a")
	page.shows("#scope", "Lane driver")
	page.shows(`[aria-pressed="true"]`, "Week")
}
