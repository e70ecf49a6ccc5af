package web

import (
	"fmt"
	"hash/fnv"
	"html/template"
	"reflect"
	"slices"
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

// part is a section of the page, with the view that it was rendered from.
type part struct {
	id, html string
	view     view
}

// view is the data of one template. It has no exact times, so most of a large lab is the same from one frame to the next.
type view interface{ template() string }

func markup(v view) (string, error) {
	var html strings.Builder
	err := templates().ExecuteTemplate(&html, v.template(), v)
	return html.String(), err
}

// compose renders only the parts that differ from those of the last edition.
func compose(status protocol.Status, jobs []protocol.Job, now time.Time, last edition) (e edition, err error) {
	e.parts = []part{{id: "summary", view: summarize(status)}}
	for _, box := range status.Boxes {
		e.parts = append(e.parts, part{id: "box-" + box.Name, view: viewBox(box, status.Cards, now)})
	}
	e.parts = append(e.parts, part{id: "queue", view: viewQueue(status, now)})
	if len(status.Bookings) > 0 {
		e.parts = append(e.parts, part{id: "bookings", view: viewBookings(status.Bookings)})
	}
	e.parts = append(e.parts, part{id: "jobs", view: viewJobs(jobs, now)})
	for i := range e.parts {
		p := &e.parts[i]
		if j := slices.IndexFunc(last.parts, func(old part) bool { return old.id == p.id }); j >= 0 && reflect.DeepEqual(last.parts[j].view, p.view) {
			p.html = last.parts[j].html
		} else if p.html, err = markup(p.view); err != nil {
			return last, err
		}
	}
	digest := fnv.New64a()
	for _, card := range status.Cards {
		e.cards = append(e.cards, card)
		fmt.Fprint(digest, card.ID)
		for _, h := range card.Holders {
			fmt.Fprint(digest, h.Hold)
		}
	}
	for _, b := range status.Bookings {
		fmt.Fprint(digest, b.ID, b.State, b.Until.Unix())
	}
	if e.holds = fmt.Sprint(digest.Sum64()); status.Stale != nil {
		e.problem = status.Stale.Reason
	}
	return e, nil
}
