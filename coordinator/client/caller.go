package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

type (
	callerKey struct{}
	caller    struct {
		protocol.Caller
		tell func(notice string)
	}
)

// As returns a context whose calls are made as a lane. If the caller listens, tell gets that lane's notices as the calls come across them.
func As(ctx context.Context, c protocol.Caller, tell func(notice string)) context.Context {
	c.Listens = c.Listens && tell != nil
	return context.WithValue(ctx, callerKey{}, caller{c, tell})
}

func callerOf(ctx context.Context) (caller, bool) {
	c, given := ctx.Value(callerKey{}).(caller)
	return c, given
}

// checkGuard refuses a call whose guard an older coordinator would ignore.
func (c *Client) checkGuard(ctx context.Context, route protocol.Route) error {
	terms, _ := route.Terms()
	if who, _ := callerOf(ctx); !who.Guard || !terms.Guarded {
		return nil
	}
	return c.connectFor(ctx, protocol.Lanes, true)
}

func (c caller) hear(reply http.Header) {
	for _, escaped := range reply.Values(protocol.NoticeHeader) {
		if notice, err := url.QueryUnescape(escaped); err == nil && c.Listens {
			c.tell(notice)
		}
	}
}
