package agent

import (
	"cmp"
	"context"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

type updateQuery struct {
	jobQuery
	Timeout    string  `json:"timeout,omitempty" jsonschema:"its whole time limit, such as 2h, also while it runs"`
	Note       *string `json:"note,omitempty"`
	Paused     *bool   `json:"paused,omitempty" jsonschema:"keep its place, and do not start it"`
	MaxRunning *int    `json:"max_running,omitempty" jsonschema:"for an array; 0 is no limit"`
	Anywhere   bool    `json:"anywhere,omitempty" jsonschema:"run it on whichever box has the cards first"`

	Box       string  `json:"box,omitempty"`
	GPU       string  `json:"gpu,omitempty" jsonschema:"this and the rest are as in submit; 0 or an empty string takes one back"`
	GPUs      *int    `json:"gpus,omitempty"`
	Model     *string `json:"model,omitempty"`
	Linked    *bool   `json:"linked,omitempty"`
	CPUs      *int    `json:"cpus,omitempty"`
	Memory    *string `json:"mem,omitempty"`
	MinMemory *string `json:"min_mem,omitempty"`
	RAM       *string `json:"ram,omitempty"`
}

func (q updateQuery) change() (protocol.JobChange, error) {
	change := protocol.JobChange{
		Note: q.Note, Paused: q.Paused, MaxRunning: q.MaxRunning, Anywhere: q.Anywhere, Box: q.Box, Count: q.GPUs, Model: q.Model, Linked: q.Linked, CPUs: q.CPUs,
	}
	var err1, err2, err3, err4 error
	change.Memory, err1 = newSize("mem", q.Memory)
	change.MinMemory, err2 = newSize("min_mem", q.MinMemory)
	change.RAM, err3 = newSize("ram", q.RAM)
	if change.Cards, err4 = config.ParseCards(q.GPU); err4 != nil {
		err4 = invalid("gpu: %w", err4)
	}
	timeout, err5 := parseSpan("timeout", q.Timeout, 0)
	if q.Timeout != "" {
		change.Timeout = &timeout
	}
	return change, cmp.Or(err1, err2, err3, err4, err5)
}

// newSize is nil for an argument that was left out.
func newSize(name string, text *string) (*lease.MiB, error) {
	switch {
	case text == nil:
		return nil, nil
	case *text == "0":
		return new(lease.MiB), nil
	}
	size, err := parseMemory(name, *text)
	return &size, err
}

func (s *session) update(ctx context.Context, _ call, q updateQuery) (acted, error) {
	change, err := q.change()
	if err != nil {
		return acted{}, err
	}
	return actedOf(s.Client.Update(ctx, protocol.JobsUpdate{Selection: protocol.Selection{Jobs: []string{q.Job}}, Change: change}))
}
