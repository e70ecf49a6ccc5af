package protocol

import (
	"net/url"
	"strconv"
	"strings"
)

// CallerHeader has a request's Caller. Each NoticeHeader of a reply has news for that lane, escaped as in a URL's query.
const (
	CallerHeader = "Dibs-Caller"
	NoticeHeader = "Dibs-Notice"
)

// Caller says which of a user's lanes makes a call. It is the client's own word: lanes keep a user's agents from mistakes, and not from malice.
type Caller struct {
	// Lane defaults to the user's name.
	Lane string
	// Guard has the coordinator refuse to act on another lane's work, and keep this lane's keys apart. It needs the feature Lanes.
	Guard bool
	// Agent says that it is a coding agent, which is told to set a reservation's variable for all its work.
	Agent bool
	// Reason goes on record with whatever the call ends or changes.
	Reason string
	// Listens asks for the lane's notices, which are given out only once.
	Listens bool
}

// Header is the value of CallerHeader.
func (c Caller) Header() string {
	values := url.Values{"lane": {c.Lane}, "reason": {c.Reason}}
	for name, set := range map[string]bool{"guard": c.Guard, "agent": c.Agent, "listens": c.Listens} {
		values.Set(name, strconv.FormatBool(set))
	}
	return values.Encode()
}

// ParseCaller reads one.
func ParseCaller(header string) (Caller, error) {
	values, err := url.ParseQuery(header)
	if err != nil {
		return Caller{}, Errorf(InvalidRequest, "cannot read the header %s: %w", CallerHeader, err)
	}
	c := Caller{Lane: strings.TrimSpace(values.Get("lane")), Reason: values.Get("reason")}
	c.Guard, c.Agent, c.Listens = values.Get("guard") == "true", values.Get("agent") == "true", values.Get("listens") == "true"
	if len(c.Reason) > LongestNote {
		return c, Errorf(InvalidRequest, "the reason has %d bytes, and the limit is %d: shorten it", len(c.Reason), LongestNote)
	}
	return c, Want{Lane: c.Lane}.Validate()
}
