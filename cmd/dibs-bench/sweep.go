package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// measureSweep has what an array costs to accept, to ask about and to run. Its sizes go with that of the long queue.
func (b bench) measureSweep(ctx context.Context) error {
	large := b.queued * 100
	if err := b.acceptArray(ctx, large); err != nil {
		return err
	}
	if err := b.askAboutArrays(ctx, 10, large); err != nil {
		return err
	}
	return b.drainBeside(ctx, "A WHOLE ARRAY, ms a task", b.queued/5, (*filled).runArray)
}

// submitArray queues so many tasks of true with the command, and returns the array's id.
func (f *filled) submitArray(ctx context.Context, tasks int) (string, error) {
	id, err := f.program(ctx, "submit", "--array", fmt.Sprint("1-", tasks), "--", "true").Output()
	if err != nil {
		return "", fmt.Errorf("dibs submit --array: %w", err)
	}
	return strings.TrimSpace(string(id)), nil
}

// newBlocked starts a box whose one card is reserved, so that no task starts. Stop it also after an error.
func (b bench) newBlocked(ctx context.Context) (*filled, error) {
	box, err := b.newFilled(ctx, 1)
	if err != nil {
		return box, err
	}
	return box, box.block(ctx, protocol.Want{Count: 1})
}

func (b bench) acceptArray(ctx context.Context, tasks int) error {
	var times samples
	var growths []int64
	for range b.few() {
		took, growth, err := b.acceptOnNewBox(ctx, tasks)
		if err != nil {
			return err
		}
		times, growths = append(times, took), append(growths, growth)
	}
	return table{
		{fmt.Sprintf("ACCEPTING %d TASKS (%d)", tasks, b.few()), ""},
		{"submit, ms", milliseconds(times.percentile(50))},
		{"the slowest submit, ms", milliseconds(times.percentile(100))},
		{"the most that the coordinator grew, MiB", fmt.Sprintf("%.1f", float64(slices.Max(growths))/(1<<20))},
	}.print(b.out)
}

// acceptOnNewBox returns the time of the submit, and the bytes that it adds to the coordinator's resident memory.
// A used coordinator could fit the array into memory that it had freed.
func (b bench) acceptOnNewBox(ctx context.Context, tasks int) (took time.Duration, growth int64, err error) {
	box, err := b.newBlocked(ctx)
	defer box.server.quit()
	if err != nil {
		return 0, 0, err
	}
	before, err := box.coordinator().MemoryInfo()
	if err != nil {
		return 0, 0, err
	}
	began := time.Now()
	if _, err := box.submitArray(ctx, tasks); err != nil {
		return 0, 0, err
	}
	took = time.Since(began)
	// A status is answered after the coordinator has planned for the array.
	if _, err := box.client.Status(ctx); err != nil {
		return 0, 0, err
	}
	after, err := box.coordinator().MemoryInfo()
	if err != nil {
		return 0, 0, err
	}
	return took, int64(after.RSS) - int64(before.RSS), nil
}

// askAboutArrays compares boxes that each have one queued array.
func (b bench) askAboutArrays(ctx context.Context, sizes ...int) error {
	const exitNotNow = 75
	var boxes []tool
	defer func() { stopAll(boxes) }()
	arrays := map[string]string{}
	for _, tasks := range sizes {
		box, err := b.newBlocked(ctx)
		box.name = fmt.Sprint(tasks, " tasks")
		if boxes = append(boxes, box.tool); err != nil {
			return err
		}
		if arrays[box.name], err = box.submitArray(ctx, tasks); err != nil {
			return err
		}
	}
	command := func(code int, args ...string) measurement {
		return measurement{strings.Join(args, " "), b.rounds, func(ctx context.Context, t tool) (time.Duration, error) {
			dibs := t.program(ctx, append(args, arrays[t.name])...)
			began := time.Now()
			err := dibs.Run()
			took := time.Since(began)
			if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
				return 0, err
			}
			if got := dibs.ProcessState.ExitCode(); got != code {
				return 0, fmt.Errorf("it exited with %d, and not %d", got, code)
			}
			return took, nil
		}}
	}
	return b.report(ctx, "A QUEUED ARRAY, ms", boxes, command(0, "show"), command(exitNotNow, "wait", "--wait", "0"))
}

// runArray times an array from its submit to the end of its wait, which fails unless every task has succeeded.
func (f *filled) runArray(ctx context.Context, tasks int) (time.Duration, error) {
	began := time.Now()
	id, err := f.submitArray(ctx, tasks)
	if err == nil {
		err = f.program(ctx, "wait", id).Run()
	}
	return time.Since(began), err
}
