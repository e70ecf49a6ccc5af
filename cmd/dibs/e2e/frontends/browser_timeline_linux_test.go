//go:build browser

package frontends

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

const aWeek = 7 * 24 * time.Hour

func timelineRow(card string) string { return fmt.Sprintf(`.line[aria-label="%s"]`, card) }

// weekOfUse has a box with a long name, and a different kind of week on each of its first four cards.
func weekOfUse(t *testing.T) (b *harness.Box, address string, now time.Time) {
	b = harness.NewBox(t, "DIBS_CARDS=5", "TZ=UTC").Sibling("gpu-node-01").Found()
	now = time.Now().UTC()
	var history []lease.Ending
	add := func(user, lane string, card int, ago, length time.Duration, share float64) {
		e := past(user, lane, fmt.Sprint("gpu-node-01/", card), ago, length)
		e.Hold.Granted, e.At, e.Hold.Share = now.Add(-ago), now.Add(length-ago), share
		history = append(history, e)
	}
	users, lanes := []string{"ana", "bob", "cyd"}, []string{"judge", "sweep", "embed"}
	for turn := range 3 * 24 * 12 {
		add(users[turn%3], lanes[turn%3], 0, time.Duration(turn+1)*5*time.Minute, 5*time.Minute, 0)
	}
	for ago := 15 * time.Minute; ago < aWeek; ago += 30 * time.Minute {
		add("dee", "cron", 1, ago, time.Minute, 0)
	}
	for _, lane := range []string{"first", "second", "third"} {
		add("eve", lane, 2, 9*time.Hour, 4*time.Hour, 0.25)
	}
	add("ana", "pretrain", 3, 10*24*time.Hour, 9*24*time.Hour+12*time.Hour, 0)
	plantMany(b, history, historyKey)
	var sheets []lease.Sheet
	for _, hours := range []int{22, 21, 20, 19, 15, 14, 13} {
		sheets = append(sheets, steadySheet(time.Duration(hours)*time.Hour, byte(hours*4), 40, "gpu-node-01/3"))
	}
	plantMany(b, sheets, sheetKey)
	_, address = web(b)
	return b, address, now
}

// inked is the percentage of a row that its bars cover.
func (p tab) inked(card string) string {
	p.T.Helper()
	return p.eval(fmt.Sprintf(`Math.round([...document.querySelectorAll('%s rect')]
		.reduce((sum, bar) => sum + parseFloat(bar.getAttribute("width")) * parseFloat(bar.getAttribute("height")), 0) / 100)`, timelineRow(card)))
}

func (p tab) hasRows(want string) {
	p.T.Helper()
	p.Await("the timeline's rows are "+want, func() bool {
		return p.eval(`[...document.querySelectorAll(".line")].map(row => row.ariaLabel.split("/")[1]).join()`) == want
	})
}

func TestBrowserTimelineSaysWhoHadACardAndHowMuch(t *testing.T) {
	b, address, now := weekOfUse(t)
	date := func(ago time.Duration) string { return now.Add(-ago).Format("Mon 2 Jan 15:04") }
	page := browse(b, address+"?period=week")
	page.prefer("light")
	page.shows(timelineRow("gpu-node-01/0")+" > p", "43% used", "judge (ana) 1d0h", "sweep (bob) 1d0h", "embed (cyd) 1d0h")
	page.shows(timelineRow("gpu-node-01/1")+" > p", " 3% used", "cron (dee) 5h36m")
	harness.Equal(t, "how full the turns look", page.inked("gpu-node-01/0"), "43")
	harness.Equal(t, "how full the short runs look", page.inked("gpu-node-01/1"), "3")
	for _, lane := range []string{"first", "second", "third"} {
		page.shows("#tracks title", fmt.Sprintf("%s (eve): 4h00m from %s until %s, with 25%% of the card", lane, date(9*time.Hour), date(5*time.Hour)))
	}
	page.shows("#tracks title", fmt.Sprintf("pretrain (ana): 9d12h from %s until %s", date(10*24*time.Hour), date(12*time.Hour)))
	page.picture("timeline-week", 1360, 3000)

	for query, rows := range map[string]string{
		"q=bob": "0", "user=ana": "0,3", "lane=embed": "0", "q=node-01/4": "4", "q=gpu-node": "0,1,2,3,4", "q=free+eve": "2",
	} {
		page.do(chromedp.Navigate(address + "?period=week&" + query))
		page.hasRows(rows)
	}
	page.do(chromedp.Navigate(address + "?period=week&q=cyd"))
	page.shows("#tracks .line > p", "14% used", "embed (cyd) 1d0h")
	harness.Equal(t, "how full one user's turns look", page.inked("gpu-node-01/0"), "14")
	page.do(chromedp.Navigate(address + "?q=nobody"))
	page.shows("#tracks", "No card, user or lane")

	page.do(chromedp.Navigate(address))
	page.shows(".plot title", "Measured for 29% of the period", "memory 40% on average")
	harness.Equal(t, "the stretches that were measured", page.eval(`document.querySelector("path.filled").getAttribute("d").split("M").length - 1`), "2")
	for _, scheme := range []string{"light", "dark"} {
		page.prefer(scheme)
		harness.Equal(t, "the texts that are faint in "+scheme, page.eval(faintInTimeline), "")
		page.picture("timeline-day-"+scheme, 1360, 3000)
	}
}

// faintInTimeline lists the texts whose contrast is below 4.5 to 1, and the colours on which a bar's label would be.
const faintInTimeline = `(() => {
	const luminance = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((c) => c / 255)
		.map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
		.reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
	const faint = (a, b) => Math.max(luminance(a) / luminance(b), luminance(b) / luminance(a)) < 4.5;
	const paper = getComputedStyle(byId("tracks")).backgroundColor;
	const texts = [...document.querySelectorAll("#tracks :is(p, b, span, bdi, .axis text), #picked")]
		.filter((e) => faint(getComputedStyle(e)[e.nodeName === "text" ? "fill" : "color"], paper))
		.map((e) => e.textContent);
	const label = document.querySelector(".bars text"), bar = label.parentNode.previousSibling, own = bar.getAttribute("class");
	const colours = ["several", ...Array.from({ length: 8 }, (_, i) => "hue" + i)].filter((colour) => {
		bar.setAttribute("class", colour);
		return faint(getComputedStyle(label).fill, getComputedStyle(bar).fill);
	});
	bar.setAttribute("class", own);
	return [...texts, ...colours].join();
})()`

func TestBrowserTimelineAnswersTheKeyboardAndAFingerOnScreen(t *testing.T) {
	b, address, _ := weekOfUse(t)
	page := browse(b, address)
	page.hasRows("0,1,2,3,4")
	page.picture("timeline-phone", 375, 5000)
	page.do(chromedp.EmulateViewport(375, 400))
	answers := func(parts ...string) {
		t.Helper()
		page.shows("#picked", parts...)
		const inSight = `[byId("picked"), document.activeElement].map(e => e.getBoundingClientRect())
			.every((box, i, all) => box.top >= 0 && box.bottom <= (i ? all[0].top : innerHeight) + 1)`
		page.Await("the answer and its row are on the screen", func() bool { return page.eval(inSight) == "true" })
	}

	page.eval(`document.querySelector(".periods > :last-child").focus()`)
	page.do(chromedp.KeyEvent(kb.Tab))
	answers("gpu-node-01/0: 100% used", "(ana)", "(bob)", "(cyd)")
	page.do(chromedp.KeyEvent(kb.ArrowDown + kb.ArrowDown + kb.ArrowRight + kb.ArrowRight))
	answers("gpu-node-01/2: ", "(eve): 4h00m")
	harness.Equal(t, "the bars that are marked", page.count("rect.picked"), "1")
	page.do(chromedp.KeyEvent(kb.ArrowDown))
	answers("gpu-node-01/3: 50% used", "memory 40%")

	// The middle of the row is above its bars, which are one pixel high.
	var x, y float64
	_, err := fmt.Sscan(page.eval(fmt.Sprintf(`(() => {
		const bars = document.querySelector('%s .bars');
		bars.scrollIntoView({ block: "center" });
		const box = bars.getBoundingClientRect();
		return [box.x + box.width / 2, box.y + box.height / 2].join(" ");
	})()`, timelineRow("gpu-node-01/1"))), &x, &y)
	harness.Must(t, err)
	page.do(chromedp.MouseClickXY(x, y))
	answers("gpu-node-01/1: cron (dee): 1m00s from ")
	harness.Equal(t, "the names that are cut off", page.eval(`[...document.querySelectorAll(".line > p")].filter(p => p.scrollWidth > p.clientWidth).length`), "0")
	page.picture("timeline-tapped", 375, 600)
}

func TestBrowserTimelineIsNeverBlank(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	borg.Hold("pretrain")
	_, address := web(borg)
	page := browse(borg, address)
	page.shows("#tracks", "pretrain")

	// The first box is the only voter.
	atlas.Crash()
	page.Await("it says that its rows are old", func() bool {
		page.eval(`timeline.shown = ""`)
		return page.count("#outdated:not([hidden])") == "1"
	})
	page.shows("#outdated", "Last known at ")
	page.shows("#tracks", "pretrain")
	page.do(chromedp.Navigate(address + "?period=hour"))
	page.shows("#outdated:not([hidden])", "Not known now: ")
	page.shows("#tracks", "unknown")
	page.picture("timeline-unknown", 1360, 3000)

	atlas.Serve()
	page.shows("#tracks", "pretrain")
	harness.Equal(t, "the notes that it is old", page.count("#outdated:not([hidden])"), "0")
}

// BenchmarkTimeline has 512 cards, a week of their load, and 100,000 holds of 20 users in 60 lanes within that week.
func BenchmarkTimeline(b *testing.B) {
	atlas, _ := harness.NewPair(b, "DIBS_CARDS=256")
	random := rand.New(rand.NewPCG(1, 0))
	var cards []string
	for i := range 512 {
		cards = append(cards, fmt.Sprint([]string{"atlas", "borg"}[i/256], "/", i%256))
	}
	history := make([]lease.Ending, 100_000)
	for i := range history {
		lane, ago := random.IntN(60), time.Duration(i/512+1)*50*time.Minute
		length := time.Duration(1+random.IntN(49)) * time.Minute
		history[i] = past(fmt.Sprint("user", lane%20), fmt.Sprint("lane", lane), cards[i%512], ago, length)
	}
	plantMany(atlas, history, historyKey)
	var sheets []lease.Sheet
	for ago := time.Hour; ago <= aWeek; ago += time.Hour {
		for box := range slices.Chunk(cards, 256) {
			sheets = append(sheets, steadySheet(ago, byte(random.IntN(101)), byte(random.IntN(101)), box...))
		}
	}
	for chunk := range slices.Chunk(sheets, 8) {
		plantMany(atlas, chunk, sheetKey)
	}
	_, address := web(atlas)
	// Some browser must be watching for the server to know the cards.
	events, err := http.Get(address + "events")
	harness.Must(b, err)
	defer events.Body.Close()
	_, err = events.Body.Read(make([]byte, 1))
	harness.Must(b, err)

	answer := func(query string) time.Duration {
		began := time.Now()
		code, _ := fetch{address: address + "timeline?" + query}.by(atlas, http.DefaultClient)
		harness.Equal(b, "the answer to "+query, code, http.StatusOK)
		return time.Since(began)
	}
	times := map[string][]time.Duration{"first-day": {answer("period=day")}, "first-week": {answer("period=week")}}
	for b.Loop() {
		for name, query := range map[string]string{"day": "period=day", "week": "period=week", "search": "period=week&q=user7"} {
			times[name] = append(times[name], answer(query))
		}
	}
	for name, each := range times {
		slices.Sort(each)
		b.ReportMetric(float64(each[len(each)/2].Milliseconds()), name+"-ms")
	}
}
