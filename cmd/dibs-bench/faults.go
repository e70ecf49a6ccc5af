package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// fault is done to a holder, or to its tool. The holder's work goes on through it, unless it is fatal.
type fault struct {
	name string
	// detach is how the command leaves its work to a grandchild, if it does.
	detach detachment
	// needs says what a tool must have for the fault to mean anything.
	needs func(tool) bool
	fatal bool
	harm  func(ctx context.Context, b bench, holder *job) error
}

func hasWrapper(t tool) bool { return t.wait == nil }

var faults = []fault{
	{name: "wrapper killed", needs: hasWrapper, harm: func(_ context.Context, _ bench, j *job) error { return j.wrapper.Process.Kill() }},
	{name: "wrapper paused", needs: hasWrapper, harm: func(_ context.Context, _ bench, j *job) error { return j.wrapper.Process.Signal(freeze) }},
	{name: "wrapper and keeper killed", needs: hasWrapper, harm: func(_ context.Context, _ bench, j *job) error { return send(os.Kill, j.wrapper.Process.Pid, j.parent) }},
	{name: "wrapper and command killed", fatal: true, harm: func(_ context.Context, _ bench, j *job) error { return j.kill() }},
	{name: "detached grandchild", detach: withDescriptors},
	{name: "the same, descriptors closed", detach: bare},
	{name: "store down past the lease", needs: func(t tool) bool { return t.server != nil }, harm: func(ctx context.Context, b bench, j *job) error {
		j.tool.server.kill()
		select {
		case <-time.After(b.lease * 3 / 2):
		case <-ctx.Done():
		}
		return j.tool.server.boot(ctx)
	}},
}

const doubleBooked = "double-booked"

// measureFaults gives each cell a new server. The cells of a row run side by side, since they mostly wait.
func (b bench) measureFaults(ctx context.Context) error {
	outcomes := table{{fmt.Sprintf("FAULTS, with leases of %v", b.lease)}}
	for _, c := range b.contenders {
		outcomes[0] = append(outcomes[0], c.name)
	}
	for _, f := range faults {
		row, failures := make([]string, len(b.contenders)), make([]error, len(b.contenders))
		var all sync.WaitGroup
		for i, c := range b.contenders {
			all.Go(func() {
				if row[i], failures[i] = b.inflict(ctx, f, c); failures[i] != nil {
					failures[i] = fmt.Errorf("%s, %s: %w", f.name, c.name, failures[i])
				}
			})
		}
		if all.Wait(); errors.Join(failures...) != nil {
			return errors.Join(failures...)
		}
		outcomes = append(outcomes, append([]string{f.name}, row...))
	}
	if err := outcomes.print(b.out); err != nil {
		return err
	}
	if slices.ContainsFunc(outcomes[1:], func(row []string) bool { return row[1] == doubleBooked || row[1] == stuck }) {
		return errors.New("dibs has failed under a fault")
	}
	return nil
}

const stuck = "never recovered"

// inflict says whether a waiter started beside the holder's work or, if not, how soon after the end of that work.
func (b bench) inflict(ctx context.Context, f fault, c contender) (string, error) {
	t, err := b.start(ctx, c)
	defer stopAll([]tool{t})
	if err != nil || f.needs != nil && !f.needs(t) {
		return "-", err
	}
	// Otherwise a client would end dibs's outage by starting the next coordinator.
	t.env = append(t.env, "DIBS_AUTOSTART=false")
	command := shellJob
	if f.detach != "" {
		command = []string{b.self, detachArgument, string(f.detach)}
	}
	first, err := b.launch(ctx, t, command)
	if err != nil {
		return "", err
	}
	defer first.close()
	if err = first.awaitStart(ctx, time.Minute); err == nil && f.harm != nil && !f.fatal {
		time.Sleep(queueing) // the fault comes in the middle of the work
		err = f.harm(ctx, b, first)
	}
	if err != nil {
		return "", err
	}
	waiter, err := b.launch(ctx, t, shellJob)
	if err != nil {
		return "", err
	}
	defer waiter.close()
	return b.observe(ctx, f, first, waiter)
}

func (b bench) observe(ctx context.Context, f fault, first, waiter *job) (string, error) {
	// A lease that is about to be renewed, or that a restart has just renewed, has run out well within this time.
	watch := b.lease*3/2 + 2*time.Second
	end := func() error { return errors.Join(send(thaw, first.wrapper.Process.Pid), first.finish()) }
	if f.fatal {
		watch, end = time.Second, func() error { return f.harm(ctx, b, first) }
	}
	switch err := waiter.awaitStart(ctx, watch); {
	case err == nil && !running(first.pid):
		return "killed the work", end()
	case err == nil:
		return doubleBooked, end()
	case ctx.Err() != nil || !errors.Is(err, os.ErrDeadlineExceeded):
		return "", err
	}
	began := time.Now()
	if err := end(); err != nil {
		return "", err
	}
	err := waiter.awaitStart(ctx, 2*b.lease+5*time.Second)
	if ctx.Err() == nil && errors.Is(err, os.ErrDeadlineExceeded) {
		return stuck, nil
	}
	return milliseconds(time.Since(began)) + " ms", err
}

func running(pid int) bool {
	_, judgement := holder.Find(lease.PID(pid))
	return judgement.Verdict != lease.Dead
}
