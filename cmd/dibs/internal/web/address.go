package web

import (
	"cmp"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// address is what a link says: whose work to show, and which part of it.
type address struct {
	search
	period time.Duration
	// job is set for the page of one job or array.
	job   string
	query url.Values
}

// search picks the work that is shown. The zero value picks all.
type search struct {
	// user and lane are whole names.
	user, lane string
	words      protocol.Words
}

func (s search) isZero() bool { return s.user == "" && s.lane == "" && len(s.words) == 0 }

func (s search) finds(subject protocol.Subject) bool {
	return (s.user == "" || s.user == subject.User) && (s.lane == "" || s.lane == subject.Lane) && s.words.Find(subject)
}

func parseAddress(query url.Values) (address, error) {
	query.Del("token") // links are made from the query
	a := address{job: strings.TrimSpace(query.Get("job")), query: query}
	a.search = search{user: query.Get("user"), lane: query.Get("lane"), words: protocol.ParseWords(query.Get("q"))}
	periods := map[string]time.Duration{"hour": time.Hour, "day": day, "week": 7 * day}
	if a.period = periods[cmp.Or(query.Get("period"), "day")]; a.period == 0 {
		return a, protocol.Errorf(protocol.InvalidRequest, "the period is hour, day or week")
	}
	return a, a.words.Validate()
}

// list names a table that has pages. It is the key of its page's number in the address.
type list string

const (
	queueList    list = "queue"
	runningList  list = "running"
	finishedList list = "finished"
	taskList     list = "tasks"
)

const rowsOnAPage = 25

// page counts from 1, which is also what anything but a number means.
func (a address) page(of list) int {
	const last = 1_000_000
	number, _ := strconv.Atoi(a.query.Get(string(of)))
	return min(max(number, 1), last)
}

func (a address) skipped(of list) int { return (a.page(of) - 1) * rowsOnAPage }

// pager has the links to a list's other pages, which are empty where there is none.
type pager struct {
	Page           int
	Previous, Next string
}

func (a address) pager(of list, more bool) pager {
	link := func(page int) string {
		query := maps.Clone(a.query)
		query.Set(string(of), strconv.Itoa(page))
		return "?" + query.Encode() + "#" + string(of)
	}
	p := pager{Page: a.page(of)}
	if p.Page > 1 {
		p.Previous = link(p.Page - 1)
	}
	if more {
		p.Next = link(p.Page + 1)
	}
	return p
}
