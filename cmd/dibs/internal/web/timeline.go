package web

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const day = 24 * time.Hour

// timelineView has every length in percent of its row.
type timelineView struct {
	Ticks []tick
	Zone  string
	// Now is zero unless the axis goes on past the present.
	Now  float64
	Rows []trackView
}

func (timelineView) template() string { return "timeline" }

type tick struct {
	X     float64
	Label string
}

type trackView struct {
	Card string
	Bars []bar
}

type bar struct {
	X, Width, Y, Height float64
	// Class is that of its colour.
	Class, Label, Title string
}

func (s *Server) serveTimeline(w http.ResponseWriter, r *http.Request) {
	// A browser draws about so many bars without a pause.
	const mostBars = 12_000
	at, err := parseAddress(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var cards []string
	for _, card := range s.knownCards() {
		cards = append(cards, card.ID)
	}
	s.reading.Lock()
	timeline, err := s.client.Timeline(r.Context(), protocol.TimelineQuery{UsageQuery: protocol.UsageQuery{Since: time.Now().Add(-at.period)}, Steps: min(max(mostBars/max(len(cards), 1), 24), 300)})
	s.reading.Unlock()
	var html string
	if err == nil {
		html, err = markup(viewTimeline(timeline, cards))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = io.WriteString(w, html)
}

// viewTimeline has a row for each of cards, and then for those that the lab no longer has.
func viewTimeline(timeline protocol.Timeline, cards []string) (v timelineView) {
	since, whole := timeline.Since.Local(), timeline.Until.Sub(timeline.Since)
	end := timeline.Until
	if len(timeline.Bookings) > 0 {
		end = end.Add(whole / 2)
	}
	percent := func(d time.Duration) float64 {
		return float64(10000*d.Milliseconds()/end.Sub(since).Milliseconds()) / 100
	}
	x := func(at time.Time) float64 { return percent(min(at.Sub(since), end.Sub(since))) }
	if end.After(timeline.Until) {
		v.Now = x(timeline.Until)
	}
	minutes, layout := 10, "15:04"
	if whole > 2*day {
		minutes, layout = 24*60, "Mon 2"
	} else if whole > 2*time.Hour {
		minutes = 4 * 60
	}
	// The labels of a longer axis would run into each other on a phone.
	if v.Now > 0 {
		minutes *= 2
	}
	for minute := 0; ; minute += minutes {
		at := time.Date(since.Year(), since.Month(), since.Day(), 0, minute, 0, 0, time.Local)
		if at.After(end) {
			break
		} else if at.After(since) {
			v.Ticks = append(v.Ticks, tick{x(at), at.Format(layout)})
		}
	}
	v.Zone, _ = timeline.Until.Local().Zone()

	rows := map[string]int{}
	for _, card := range cards {
		rows[card], v.Rows = len(v.Rows), append(v.Rows, trackView{Card: card})
	}
	for _, track := range timeline.Cards {
		if _, listed := rows[track.Card]; !listed {
			rows[track.Card], v.Rows = len(v.Rows), append(v.Rows, trackView{Card: track.Card})
		}
		levels, depth := stack(track.Spans)
		for i, s := range track.Spans {
			// The shortest hold still shows.
			b := bar{Width: max(percent(s.Until.Sub(s.From)), 0.2), Height: 100, Class: "several"}
			if b.X = min(x(s.From), 100-b.Width); s.Shared {
				b.Height = float64(100 / max(depth, 2))
				b.Y = float64(levels[i]) * b.Height
			}
			b.Title = fmt.Sprintf("several lanes (%s)", cmp.Or(s.User, "several users"))
			if s.Lane != "" {
				b.Class, b.Title = fmt.Sprint("hue", hue(s.User, s.Lane)), fmt.Sprintf("%s (%s)", s.Lane, s.User)
			}
			if b.Width > 2 && b.Height >= 50 {
				b.Label = cmp.Or(s.Lane, "several lanes")
			}
			b.Title += fmt.Sprintf(": %s from %s", lease.Span(time.Duration(s.HeldSeconds)*time.Second), s.From.Local().Format("Mon 15:04"))
			if s.Holds > 1 {
				b.Title += fmt.Sprintf(", in %d holds", s.Holds)
			}
			v.Rows[rows[track.Card]].Bars = append(v.Rows[rows[track.Card]].Bars, b)
		}
	}
	// Where several are beyond the end of the axis, the soonest lies on top.
	for _, b := range slices.Backward(soonestFirst(timeline.Bookings)) {
		for _, card := range b.Cards {
			if row, listed := rows[card]; listed {
				v.Rows[row].Bars = append(v.Rows[row].Bars, bookingBar(b, timeline.Until, x))
			}
		}
	}
	return v
}

// stack gives each shared span the first level that is vacant when it starts.
func stack(spans []protocol.Span) (levels []int, depth int) {
	var ends []time.Time
	for _, s := range spans {
		level := slices.IndexFunc(ends, func(end time.Time) bool { return !end.After(s.From) })
		if s.Shared && level < 0 {
			level, ends = len(ends), append(ends, s.Until)
		} else if s.Shared {
			ends[level] = s.Until
		}
		levels = append(levels, level)
	}
	return levels, len(ends)
}
