package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// filled is a box whose queue is filled through the Go client, which spares a process for each job.
type filled struct {
	tool
	client *client.Client
	// ids are those of its jobs, roughly in the order of the queue.
	ids []lease.HoldID
}

// newFilled starts a box with an empty queue. Stop it also after an error.
func (b bench) newFilled(ctx context.Context, cards int) (*filled, error) {
	home, err := os.MkdirTemp(b.dir, "box-")
	f := &filled{tool: b.box(home, fmt.Sprint("DIBS_CARDS=", cards), "DIBS_QUEUE_LIMIT=1000000"), client: client.New(client.Options{Home: home, NoAutostart: true})}
	if err != nil {
		return f, err
	}
	return f, f.server.boot(ctx)
}

// submit queues so many like this one, a few at a time.
func (f *filled) submit(ctx context.Context, n int, job protocol.Submit) error {
	const together = 4
	ids, failures := make([]lease.HoldID, n), make([]error, together)
	job.Dir = os.TempDir()
	for _, assignment := range os.Environ() {
		job.Environment = append(job.Environment, []byte(assignment))
	}
	var all sync.WaitGroup
	for first := range together {
		all.Go(func() {
			for i := first; i < n && failures[first] == nil; i += together {
				var reply protocol.JobReply
				reply, failures[first] = f.client.Submit(ctx, job)
				ids[i] = reply.Job.ID
			}
		})
	}
	all.Wait()
	f.ids = append(f.ids, ids...)
	return errors.Join(failures...)
}

// block keeps jobs off these cards until unblock.
func (f *filled) block(ctx context.Context, want protocol.Want) error {
	want.Lane, want.Priority = "blocker", 1
	_, err := f.client.Acquire(ctx, protocol.Acquire{Kind: lease.Reservation, For: 24 * time.Hour, Want: want}, nil)
	return err
}

func (f *filled) unblock(ctx context.Context) error {
	_, err := f.client.Release(ctx, protocol.Release{Lane: "blocker"})
	return err
}

func (f *filled) coordinator() *process.Process {
	return &process.Process{Pid: int32(f.server.process.Pid)}
}

// cpuOver returns the CPU time that some processes use while work runs.
func cpuOver(processes []*process.Process, work func() error) (time.Duration, error) {
	var failure error
	used := func() (seconds float64) {
		for _, p := range processes {
			times, err := p.Times()
			if failure = errors.Join(failure, err); err == nil {
				seconds += times.User + times.System
			}
		}
		return seconds
	}
	before := used()
	err := work()
	spent := time.Duration((used() - before) * float64(time.Second))
	return spent, errors.Join(err, failure)
}
