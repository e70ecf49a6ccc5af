package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// measureLoad has what a box pays for jobs that sleep, clients that wait, and a long list. Its sizes go with that of the long queue.
func (b bench) measureLoad(ctx context.Context) error {
	rows := table{{"LOAD", ""}}
	for _, measure := range []func(context.Context) ([]string, error){b.sleepingJobs, b.waitingClients, b.longList} {
		row, err := measure(ctx)
		if err != nil {
			return err
		}
		rows = append(rows, row)
	}
	return rows.print(b.out)
}

// crowdOf starts so many processes, and returns what ends them. Call that also after an error.
func crowdOf(n int, command func(i int) *exec.Cmd) (end func(), err error) {
	var started []*exec.Cmd
	for i := 0; i < n && err == nil; i++ {
		c := command(i)
		if err = c.Start(); err == nil {
			started = append(started, c)
		}
	}
	return func() {
		for _, c := range started {
			_, _ = c.Process.Kill(), c.Wait()
		}
	}, err
}

// shareOfCore lets things settle first, which for the watch on a new holder takes some seconds.
func (b bench) shareOfCore(processes []*process.Process) (string, error) {
	time.Sleep(b.idle / 2)
	used, err := cpuOver(processes, func() error {
		time.Sleep(b.idle)
		return nil
	})
	return fmt.Sprintf("%.2f%% of a core", 100*used.Seconds()/b.idle.Seconds()), err
}

func (b bench) sleepingJobs(ctx context.Context) (row []string, err error) {
	jobs, strangers := b.queued/200, b.queued/10
	box, err := b.newFilled(ctx, jobs)
	defer box.server.quit()
	end, failure := crowdOf(strangers, func(int) *exec.Cmd { return exec.CommandContext(ctx, "sleep", "3600") })
	defer end()
	if err = errors.Join(err, failure); err == nil {
		err = box.submit(ctx, jobs, protocol.Submit{Command: []string{"sleep", "3600"}})
	}
	defer func() {
		for _, id := range box.ids {
			_, cancelled := box.client.Cancel(context.WithoutCancel(ctx), string(id))
			_, ended := box.client.Wait(context.WithoutCancel(ctx), string(id))
			err = errors.Join(err, cancelled, ended)
		}
	}()
	if err != nil {
		return nil, err
	}
	status, err := box.client.Status(ctx)
	processes := []*process.Process{box.coordinator()}
	for _, card := range status.Cards {
		for _, h := range card.Holders {
			processes = append(processes, &process.Process{Pid: int32(*h.PID)})
		}
	}
	if err != nil || len(processes) != 1+jobs {
		return nil, errors.Join(err, errors.New("not all of the sleeping jobs have started"))
	}
	share, err := b.shareOfCore(processes)
	return []string{fmt.Sprintf("%d sleeping jobs beside %d other processes, keepers and coordinator", jobs, strangers), share}, err
}

func (b bench) waitingClients(ctx context.Context) ([]string, error) {
	queued, waits, watches := b.queued*3/10, b.queued/100, max(1, b.queued*3/1000)
	box, err := b.newFilled(ctx, 8)
	defer box.server.quit()
	if err == nil {
		err = errors.Join(box.block(ctx, protocol.Want{Count: 8}), box.submit(ctx, queued, protocol.Submit{Command: []string{"true"}}))
	}
	if err != nil {
		return nil, err
	}
	end, err := crowdOf(waits+watches, func(i int) *exec.Cmd {
		if i < waits {
			return box.program(ctx, "wait", string(box.ids[i*queued/waits]))
		}
		return box.program(ctx, "status", "--watch")
	})
	defer end()
	if err != nil {
		return nil, err
	}
	share, err := b.shareOfCore([]*process.Process{box.coordinator()})
	return []string{fmt.Sprintf("%d waits and %d watches with %d queued, coordinator", waits, watches, queued), share}, err
}

// byteCounter is an io.Writer.
type byteCounter int

func (c *byteCounter) Write(data []byte) (int, error) {
	*c += byteCounter(len(data))
	return len(data), nil
}

func (b bench) longList(ctx context.Context) ([]string, error) {
	jobs := b.queued * 3 / 10
	box, err := b.newFilled(ctx, 8)
	defer box.server.quit()
	if err == nil {
		err = box.submit(ctx, jobs, protocol.Submit{Command: []string{"true", strings.Repeat("x", 24<<10)}})
	}
	if err == nil {
		_, err = box.client.Wait(ctx, string(box.ids[jobs-1]))
	}
	// The peak is to be that of the list, and not of filling the store.
	if err == nil {
		err = errors.Join(box.program(ctx, "stop").Run(), box.server.boot(ctx))
	}
	if err != nil {
		return nil, err
	}
	var printed byteCounter
	list := box.program(ctx, "jobs", "--json", "--limit", fmt.Sprint(jobs))
	list.Stdout = &printed
	if err := list.Start(); err != nil {
		return nil, err
	}
	done := make(chan error, 1)
	go func() { done <- list.Wait() }()
	var peaks [2]uint64
	for len(done) == 0 {
		for i, p := range []*process.Process{box.coordinator(), {Pid: int32(list.Process.Pid)}} {
			// The command may have just exited.
			if memory, err := p.MemoryInfo(); err == nil {
				peaks[i] = max(peaks[i], memory.RSS>>20)
			}
		}
		time.Sleep(2 * time.Millisecond)
	}
	err = <-done
	return []string{fmt.Sprintf("jobs --json of %d MiB, peaks", printed>>20), fmt.Sprintf("%d MiB in the coordinator, %d in the command", peaks[0], peaks[1])}, err
}
