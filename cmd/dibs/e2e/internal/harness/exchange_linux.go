package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"net/http"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Exchange is one call, with the first line of its reply.
type Exchange struct {
	Route   protocol.Route  `json:"route"`
	Request json.RawMessage `json:"request"`
	Status  int             `json:"status"`
	Reply   json.RawMessage `json:"reply"`
}

// Exchange sends a request straight to the coordinator, and fills in the reply.
func (b *Box) Exchange(e Exchange) Exchange {
	b.T.Helper()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return protocol.Locate(b.Home).Dial(ctx) }
	request, err := http.NewRequestWithContext(b.T.Context(), http.MethodPost, "http://dibs"+string(e.Route), bytes.NewReader(e.Request))
	Must(b.T, err)
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	Must(b.T, err)
	defer response.Body.Close()
	e.Status, e.Reply = response.StatusCode, nil
	Must(b.T, json.NewDecoder(response.Body).Decode(&e.Reply))
	return e
}
