package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// EachJob is Jobs for a page that is too large to keep in memory. It calls each as the jobs arrive, and returns the page without them.
func (c *Client) EachJob(ctx context.Context, query protocol.JobsQuery, each func(protocol.Job) error) (page protocol.Jobs, err error) {
	if err := c.connectForQuery(ctx, query); err != nil {
		return page, err
	}
	var body io.ReadCloser
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// Only the coordinator's silence counts, because each may be writing to a pager.
	silence := time.AfterFunc(callTimeout, func() { cancel(context.DeadlineExceeded) })
	defer silence.Stop()
	err = c.attempt(ctx, protocol.RouteJobs, func() (err error) {
		body, err = c.post(ctx, protocol.RouteJobs, &query)
		return err
	})
	if err != nil {
		return page, err
	}
	defer body.Close()
	var refusal error
	err = decodeJobs(json.NewDecoder(body), &page, func(job protocol.Job) error {
		silence.Stop()
		defer silence.Reset(callTimeout)
		refusal = each(job)
		return refusal
	})
	if err != nil && refusal == nil {
		return page, c.lost(err)
	}
	return page, cmp.Or(refusal, page.Gate())
}

// decodeJobs puts every field of the reply into page, but for the jobs.
func decodeJobs(decoder *json.Decoder, page *protocol.Jobs, each func(protocol.Job) error) error {
	others := map[string]json.RawMessage{}
	err := decodeEach(decoder, func() error {
		name, err := decoder.Token()
		if err != nil {
			return err
		}
		if name != "jobs" {
			var value json.RawMessage
			err := decoder.Decode(&value)
			others[fmt.Sprint(name)] = value
			return err
		}
		return decodeEach(decoder, func() error {
			var job protocol.Job
			if err := decoder.Decode(&job); err != nil {
				return err
			}
			return each(job)
		})
	})
	if err != nil {
		return err
	}
	rest, _ := json.Marshal(others) // they have just been read from JSON
	return json.Unmarshal(rest, page)
}

// decodeEach has decode read each member of an object or a list.
func decodeEach(decoder *json.Decoder, decode func() error) error {
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		err = decode()
	}
	if err == nil {
		_, err = decoder.Token()
	}
	return err
}
