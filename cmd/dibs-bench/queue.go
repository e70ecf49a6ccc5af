package main

import (
	"context"
	"fmt"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// forFirstCard leaves a box's second card free for a run.
var forFirstCard = protocol.Submit{Command: []string{"true"}, Want: protocol.Want{Cards: []string{"0"}}}

// measureQueue compares a box that has a short queue with one that has a long one.
func (b bench) measureQueue(ctx context.Context) error {
	var boxes []tool
	defer func() { stopAll(boxes) }()
	costs := table{{"COORDINATOR CPU, ms"}, {"for a submit"}, {"for a hand-off"}}
	for _, length := range []int{100, b.queued} {
		box, err := b.newFilled(ctx, 2)
		box.name = fmt.Sprint(length, " queued")
		boxes = append(boxes, box.tool)
		if err != nil {
			return err
		}
		submit, handOff, err := b.costsAt(ctx, box, length)
		if err != nil {
			return err
		}
		for i, cell := range []string{box.name, fmt.Sprintf("%.2f", submit.Seconds()*1000), fmt.Sprintf("%.2f", handOff.Seconds()*1000)} {
			costs[i] = append(costs[i], cell)
		}
	}
	if err := costs.print(b.out); err != nil {
		return err
	}
	command := func(name string, args ...string) measurement {
		return measurement{name, b.rounds, func(ctx context.Context, t tool) (time.Duration, error) {
			began := time.Now()
			err := t.program(ctx, args...).Run()
			return time.Since(began), err
		}}
	}
	return b.report(ctx, "WHOLE COMMANDS, ms", boxes, command("run on a free card", "run", "--gpu", "1", "--", "true"),
		command("status", "status"), command("jobs", "jobs"), command("submit", "submit", "--gpu", "0", "--", "true"))
}

// costsAt adds 50 jobs to a queue and lets 50 run, again and again. It leaves the queue as long as it was asked to be.
func (b bench) costsAt(ctx context.Context, box *filled, length int) (submit, handOff time.Duration, err error) {
	const batch = 50
	coordinator := []*process.Process{box.coordinator()}
	if err := box.block(ctx, forFirstCard.Want); err != nil {
		return 0, 0, err
	}
	if err := box.submit(ctx, length, forFirstCard); err != nil {
		return 0, 0, err
	}
	for round := range b.few() {
		submitting, err := cpuOver(coordinator, func() error { return box.submit(ctx, batch, forFirstCard) })
		if err != nil {
			return 0, 0, err
		}
		running, err := cpuOver(coordinator, func() error {
			if err := box.unblock(ctx); err != nil {
				return err
			}
			if _, err := box.client.Wait(ctx, string(box.ids[(round+1)*batch-2])); err != nil {
				return err
			}
			return box.block(ctx, forFirstCard.Want)
		})
		if err != nil {
			return 0, 0, err
		}
		submit, handOff = submit+submitting, handOff+running
	}
	jobs := time.Duration(b.few() * batch)
	return submit / jobs, handOff / jobs, nil
}

// drainCards is how many cards a draining box has, and how many slots task-spooler has beside it.
const drainCards = 8

// measureDrain times queued jobs of true.
func (b bench) measureDrain(ctx context.Context) error {
	return b.drainBeside(ctx, "DRAINING, ms a job", b.queued/10, (*filled).drain)
}

// drainBeside compares one way to run so many jobs of true with task-spooler. That starts each as it is submitted, so its time has the submits in it.
func (b bench) drainBeside(ctx context.Context, title string, jobs int, run func(box *filled, ctx context.Context, jobs int) (time.Duration, error)) error {
	box, err := b.newFilled(ctx, drainCards)
	queues := []tool{box.tool}
	defer func() { stopAll(queues) }()
	for _, c := range b.contenders {
		if c.name == "task-spooler" && err == nil {
			var t tool
			t, err = b.start(ctx, c)
			t.prefix, t.wait = []string{"tsp"}, []string{"-w"}
			queues = append(queues, t)
		}
	}
	if err != nil {
		return err
	}
	return b.report(ctx, title, queues, measurement{fmt.Sprint(jobs, " jobs of true"), max(1, b.rounds/30), func(ctx context.Context, t tool) (time.Duration, error) {
		drain := func() (time.Duration, error) { return run(box, ctx, jobs) }
		if t.name != "dibs" {
			drain = func() (time.Duration, error) { return spool(ctx, t, drainCards, jobs) }
		}
		took, err := drain()
		return took / time.Duration(jobs), err
	}})
}

func (f *filled) drain(ctx context.Context, jobs int) (time.Duration, error) {
	if err := f.block(ctx, protocol.Want{Count: drainCards}); err != nil {
		return 0, err
	}
	if err := f.submit(ctx, jobs, protocol.Submit{Command: []string{"true"}}); err != nil {
		return 0, err
	}
	began := time.Now()
	err := f.unblock(ctx)
	for i := len(f.ids) - 1; i >= len(f.ids)-2*drainCards && err == nil; i-- {
		_, err = f.client.Wait(ctx, string(f.ids[i]))
	}
	return time.Since(began), err
}

func spool(ctx context.Context, tsp tool, slots, jobs int) (time.Duration, error) {
	err := tsp.program(ctx, "-S", fmt.Sprint(slots)).Run()
	began := time.Now()
	var id []byte
	for i := 0; i < jobs && err == nil; i++ {
		id, err = tsp.command(ctx, "true").Output()
	}
	if err == nil {
		err = tsp.await(ctx, id)
	}
	return time.Since(began), err
}
