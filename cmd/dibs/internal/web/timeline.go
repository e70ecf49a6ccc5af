package web

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

const day = 24 * time.Hour

// timelineView has every length in percent of its row.
type timelineView struct {
	Ticks []tick
	Zone  string
	// Now is zero unless the axis goes on past the present.
	Now    float64
	Rows   []trackView
	Notice string
	// Searched says that rows may have been left out, and Plotted that some row has a plot.
	Searched, Plotted bool
}

func (timelineView) template() string { return "timeline" }

type trackView struct {
	Card string
	// Used is how much of the period the holds that are shown had the card, and Totals whose they were.
	Used   string
	Totals []total
	Bars   bars
	Plot   *plot
}

type total struct{ Class, Text string }

func (s *Server) serveTimeline(w http.ResponseWriter, r *http.Request) {
	at, err := parseAddress(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	html, err := s.renderTimeline(r.Context(), at)
	if err != nil {
		refusal := protocol.AsError(err, protocol.Failed)
		lines := append([]string{refusal.Message}, refusal.Remedies...)
		http.Error(w, strings.Join(lines, "; "), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = io.WriteString(w, html)
}

func (s *Server) renderTimeline(ctx context.Context, at address) (string, error) {
	// A browser draws about so many without a pause.
	const mostBars, mostLoadSteps = 12_000, 24_000
	cards := s.knownCards()
	rows := max(len(cards), 1)
	picked := pickRows(at.search, cards)
	query := protocol.ChartQuery{
		User: at.user, Lane: at.lane, Search: strings.Join(picked.words, " "),
		Detail:    min(max(mostBars/rows, protocol.LeastDetail), 400),
		LoadSteps: min(max(mostLoadSteps/rows, 24), 168),
	}
	s.reading.Lock()
	query.Since = time.Now().Add(-at.period)
	chart, err := s.client.Chart(ctx, query)
	s.reading.Unlock()
	if err != nil {
		return "", err
	}
	v := viewTimeline(chart, cards, picked)
	v.Searched = !at.isZero()
	return markup(v)
}

// rowSearch is a search, with the words that name a card's present state set apart: the history knows nothing of those.
type rowSearch struct {
	search
	states []string
}

func pickRows(s search, cards []protocol.Card) rowSearch {
	picked := rowSearch{search: search{user: s.user, lane: s.lane}}
	for _, word := range s.words {
		if slices.ContainsFunc(cards, func(c protocol.Card) bool { return presentState(c) == word }) {
			picked.states = append(picked.states, word)
		} else {
			picked.words = append(picked.words, word)
		}
	}
	return picked
}

func presentState(c protocol.Card) string {
	if c.Kept {
		return "kept"
	}
	return string(c.State)
}

// shows takes a row that has only the bars which the search finds.
func (s rowSearch) shows(row trackView, state string) bool {
	if slices.ContainsFunc(s.states, func(word string) bool { return word != state }) {
		return false
	}
	return len(row.Bars) > 0 || s.finds(protocol.Subject{Texts: []string{row.Card}})
}

// viewTimeline has a row for each of cards, and then for those that the lab no longer has.
func viewTimeline(chart protocol.Chart, cards []protocol.Card, picked rowSearch) timelineView {
	a := newAxis(chart)
	v := timelineView{Ticks: a.ticks(), Notice: chart.Notice}
	v.Zone, _ = a.now.Local().Zone()
	if a.end.After(a.now) {
		v.Now = a.x(a.now)
	}

	var order []string
	states, charts := map[string]string{}, map[string]protocol.CardChart{}
	for _, card := range cards {
		order = append(order, card.ID)
		states[card.ID] = presentState(card)
	}
	for _, c := range chart.Cards {
		if _, listed := states[c.Card]; !listed {
			order = append(order, c.Card)
		}
		charts[c.Card] = c
	}
	booked := bookingBars(chart.Bookings, a, picked.search)
	for _, card := range order {
		row := viewTrack(card, charts[card], a)
		row.Bars = append(row.Bars, booked[card]...)
		if picked.shows(row, states[card]) {
			v.Rows = append(v.Rows, row)
			v.Plotted = v.Plotted || row.Plot != nil
		}
	}
	return v
}

func viewTrack(card string, chart protocol.CardChart, a axis) trackView {
	row := trackView{Card: card, Bars: holdBars(chart.Blocks, a), Plot: viewPlot(chart.Load, a)}
	for _, p := range chart.Totals {
		row.Totals = append(row.Totals, total{Class: colour(p), Text: whose(p) + " " + gpuTime(p)})
	}
	row.Used = percentage(gpuSeconds(chart.Totals) / a.now.Sub(a.since).Seconds())
	return row
}

// bookingBars has those of each card. Where several are beyond the end of the axis, the soonest lies on top.
func bookingBars(bookings []protocol.Booking, a axis, s search) map[string]bars {
	byCard := map[string]bars{}
	for _, b := range slices.Backward(soonestFirst(bookings)) {
		for _, card := range b.Cards {
			if s.finds(protocol.Subject{User: b.User, Lane: b.Lane, States: []string{string(b.State)}, Texts: []string{card}}) {
				byCard[card] = append(byCard[card], bookingBar(b, a))
			}
		}
	}
	return byCard
}

// axis runs from since to end, which is later than now only while there are bookings.
type axis struct{ since, now, end time.Time }

func newAxis(chart protocol.Chart) axis {
	a := axis{since: chart.Since, now: chart.Until, end: chart.Until}
	if len(chart.Bookings) > 0 {
		a.end = a.now.Add(a.now.Sub(a.since) / 2)
	}
	return a
}

// x is the place of a time, in percent. One that is off the axis is at its edge.
func (a axis) x(at time.Time) float64 {
	length := cmp.Or(a.end.Sub(a.since), 1)
	return hundredths(100 * float64(min(max(at.Sub(a.since), 0), length)) / float64(length))
}

type tick struct {
	X     float64
	Label string
}

func (a axis) ticks() (ticks []tick) {
	minutes, layout := 10, "15:04"
	if period := a.now.Sub(a.since); period > 2*day {
		minutes, layout = 24*60, "Mon 2"
	} else if period > 2*time.Hour {
		minutes = 4 * 60
	}
	// The labels of a longer axis would run into each other on a phone.
	if a.end.After(a.now) {
		minutes *= 2
	}
	year, month, date := a.since.Local().Date()
	for minute := 0; ; minute += minutes {
		at := time.Date(year, month, date, 0, minute, 0, 0, time.Local)
		if at.After(a.end) {
			return ticks
		}
		if at.After(a.since) {
			ticks = append(ticks, tick{a.x(at), at.Format(layout)})
		}
	}
}
