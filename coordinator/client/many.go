package client

import (
	"context"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// connectFor is Connect for a call that may need a feature.
func (c *Client) connectFor(ctx context.Context, feature protocol.Feature, needed bool) error {
	if err := c.Connect(ctx); err != nil || !needed || c.answer.Load().Features.Has(feature) {
		return err
	}
	// It may have been restarted since.
	if probe, err := c.Probe(ctx); err != nil || probe.Features.Has(feature) {
		return err
	}
	return protocol.Errorf(protocol.ProtocolMismatch, "the coordinator is an older dibs, which lacks the feature %s", feature).
		With("restart it (running jobs carry on):  dibs stop")
}

func (c *Client) connectForWant(ctx context.Context, want protocol.Want) error {
	if want.Consent != (lease.Consent{}) {
		return c.connectFor(ctx, protocol.Time, true)
	}
	if want.Demanding() {
		return c.connectFor(ctx, protocol.Demands, true)
	}
	return c.connectFor(ctx, protocol.Sweeps, want.Cardless)
}

func (c *Client) act(ctx context.Context, route protocol.Route, request protocol.Message, invalid error) (acted protocol.Acted, err error) {
	if err = invalid; err == nil {
		err = c.connectFor(ctx, protocol.Sweeps, true)
	}
	if err == nil {
		err = c.call(ctx, route, request, &acted)
	}
	return acted, err
}

// CancelMany is Cancel for several jobs, as one act: none of them starts meanwhile.
func (c *Client) CancelMany(ctx context.Context, jobs protocol.Selection) (protocol.Acted, error) {
	return c.act(ctx, protocol.RouteJobsCancel, &jobs, jobs.ForCancel().Validate())
}

// Retry queues again the jobs and tasks that did not succeed, and those that were cancelled for them.
func (c *Client) Retry(ctx context.Context, jobs protocol.Selection) (protocol.Acted, error) {
	return c.act(ctx, protocol.RouteJobsRetry, &jobs, jobs.Validate())
}

// Update changes jobs, which keep their places.
func (c *Client) Update(ctx context.Context, update protocol.JobsUpdate) (protocol.Acted, error) {
	err := update.Validate()
	if err == nil {
		err = c.connectFor(ctx, protocol.Demands, update.Change.Demanding())
	}
	return c.act(ctx, protocol.RouteJobsUpdate, &update, err)
}

// Select describes the jobs of a selection, the finished ones too.
func (c *Client) Select(ctx context.Context, s protocol.Selection) (jobs []protocol.Job, err error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	for _, name := range s.Jobs {
		reply, err := c.Job(ctx, name)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, reply.Job)
	}
	query := protocol.JobsQuery{States: s.States, Lane: s.Lane, User: s.User, Mine: s.User == "", Limit: protocol.MostJobsListed}
	for more := len(s.Jobs) == 0; more; query.Skip += query.Limit {
		page, err := c.EachJob(ctx, query, func(job protocol.Job) error {
			jobs = append(jobs, job)
			return nil
		})
		if err != nil {
			return nil, err
		}
		more = page.More
	}
	return jobs, nil
}
