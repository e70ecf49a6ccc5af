package render

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Bar shows on one line how far some jobs have come. A nil one shows nothing.
type Bar struct {
	screen Screen
	drawn  time.Time
}

// BarFor is nil unless the file is a terminal, and there is more than one job or task to wait for.
func BarFor(file *os.File, jobs []protocol.Job) *Bar {
	screen := ScreenFor(file)
	if !screen.terminal || len(jobs) < 2 && !slices.ContainsFunc(jobs, func(j protocol.Job) bool { return j.Counts != nil }) {
		return nil
	}
	return &Bar{screen: screen}
}

// Draw does so at most ten times a second. It leaves the cursor at the start of the line, for any message that comes between.
func (b *Bar) Draw(jobs []protocol.Job) {
	if b == nil || time.Since(b.drawn) < time.Second/10 {
		return
	}
	b.drawn = time.Now()
	columns := cmp.Or(b.screen.Style().Width, 80)
	fmt.Fprintf(b.screen.file, "%.*s\x1b[K\r", columns-1, progress(jobs, b.drawn, min(max(columns-56, 4), 24)))
}

// Clear takes it away.
func (b *Bar) Clear() {
	if b != nil {
		fmt.Fprint(b.screen.file, "\x1b[K")
	}
}

// progress is the text of a bar. Its estimate takes the rest to go at the pace that the finished ones did.
func progress(jobs []protocol.Job, now time.Time, width int) string {
	var total, finished, good int
	began := now
	for _, j := range jobs {
		switch {
		case j.Counts != nil:
			total, finished, good = total+j.Counts.Total(), finished+j.Counts.Finished(), good+j.Counts.Succeeded
		case j.State == lease.Succeeded:
			total, finished, good = total+1, finished+1, good+1
		case j.State.Finished():
			total, finished = total+1, finished+1
		default:
			total++
		}
		if j.Started != nil && j.Started.Before(began) {
			began = *j.Started
		}
	}
	filled := width * finished / max(total, 1)
	text := fmt.Sprintf("[%s%s] %d of %d", strings.Repeat("#", filled), strings.Repeat(".", width-filled), finished, total)
	if finished > good {
		text += fmt.Sprintf(", %d did not succeed", finished-good)
	}
	if finished > 0 && finished < total && began.Before(now) {
		left := now.Sub(began).Seconds() * float64(total-finished) / float64(finished)
		text += ", about " + lease.Span(time.Duration(min(left, 1e9))*time.Second) + " left"
	}
	return text
}
