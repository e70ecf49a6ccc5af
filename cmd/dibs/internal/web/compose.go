package web

import (
	"fmt"
	"hash/fnv"
	"html/template"
	"strings"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// templates has text, which shows a control character and does not act on it, as in a terminal.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{"text": render.Text}).ParseFS(files, "*.html"))
})

// part is a section of the page.
type part struct {
	id   string
	view view
}

// view is the data of one template. It has no exact times, so most of a large lab is the same from one frame to the next.
type view interface{ template() string }

func markup(v view) (string, error) {
	var html strings.Builder
	err := templates().ExecuteTemplate(&html, v.template(), v)
	return html.String(), err
}

func (out *stream) compose(lab snapshot) []part {
	// The times of a state that is not live stand still.
	at, now := out.at, lab.received
	switch {
	case out.mistake != nil:
		return []part{{"message", messageView{"This address cannot be shown: " + out.mistake.Error() + "."}}}
	case lab.status == nil:
		return []part{{"message", messageView{"Nothing is known of the lab yet."}}}
	case at.job != "":
		return []part{{"job", viewJob(out.jobs, at, lab.live(), now)}}
	}

	status := *lab.status
	if whole, _ := out.whole.current(); out.deep && whole.status != nil && lab.received.Sub(whole.received) < time.Minute {
		status.Queue = wholeQueue(&status, whole.status)
	}
	queue := viewQueue(&status, at, now)
	scope := scopeView{User: at.user, Lane: at.lane, Words: strings.Join(at.words, " "), Queued: queue.Found}
	var boxes []part
	for _, box := range status.Boxes {
		if v := viewBox(box, &status, at.search, now); at.isZero() || len(v.Cards)+len(v.Cardless) > 0 {
			boxes = append(boxes, part{"box-" + box.Name, v})
			scope.Cards += len(v.Cards)
		}
	}

	parts := []part{{"summary", summarize(status)}}
	if !at.isZero() {
		parts = append(parts, part{"scope", scope})
	}
	parts = append(append(parts, boxes...), part{"queue", queue})
	if v := viewBookings(status.Bookings, at.search); len(v.Rows) > 0 {
		parts = append(parts, part{"bookings", v})
	}
	return append(parts, part{"jobs", viewJobs(out.jobs, at, lab.live(), now)})
}

// digestOf covers who has or has booked which card.
func digestOf(status *protocol.Status) string {
	if status == nil {
		return "unknown"
	}
	digest := fnv.New64a()
	fmt.Fprint(digest, status.Stale == nil)
	for _, card := range status.Cards {
		fmt.Fprint(digest, card.ID)
		for _, h := range card.Holders {
			fmt.Fprint(digest, h.Hold)
		}
	}
	for _, b := range status.Bookings {
		fmt.Fprint(digest, b.ID, b.State, b.Until.Unix())
	}
	return fmt.Sprint(digest.Sum64())
}
