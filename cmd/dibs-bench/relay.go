package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// Every tool has started and queued well within this time.
const queueing = 150 * time.Millisecond

// shellJob is the least that a job can be. It talks through FIFOs, because not every tool passes stdio on.
// It leaves descriptor 3 alone, which is how flock keeps its lock.
var shellJob = []string{"sh", "-c", `exec 8<"$0/in"; echo $$ $PPID >"$0/out"; read line <&8`}

// job is a command under a lock. It writes its pid and its parent's when it starts, and exits when it reads a line.
type job struct {
	tool    tool
	dir     string
	wrapper *exec.Cmd
	in, out *os.File
	// parent is the keeper under dibs, the daemon under pueue, and else the wrapper.
	pid, parent int
}

// launch gives the command the job's folder as its last argument.
func (b bench) launch(ctx context.Context, t tool, command []string) (j *job, err error) {
	j = &job{tool: t}
	if j.dir, err = os.MkdirTemp(b.dir, "job-"); err != nil {
		return nil, err
	}
	in, out := filepath.Join(j.dir, "in"), filepath.Join(j.dir, "out")
	if err := exec.CommandContext(ctx, "mkfifo", in, out).Run(); err != nil {
		return nil, err
	}
	if j.in, err = os.OpenFile(in, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	if j.out, err = os.OpenFile(out, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	j.wrapper = t.command(ctx, append(slices.Clone(command), j.dir)...)
	return j, j.wrapper.Start()
}

// awaitStart fails with os.ErrDeadlineExceeded if patience runs out.
func (j *job) awaitStart(ctx context.Context, patience time.Duration) error {
	if err := j.out.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = j.out.SetReadDeadline(time.Now()) })()
	line := make([]byte, 64)
	n, err := j.out.Read(line)
	if err == nil {
		_, err = fmt.Sscan(string(line[:n]), &j.pid, &j.parent)
	}
	return errors.Join(ctx.Err(), err)
}

func (j *job) finish() error {
	_, err := j.in.WriteString("\n")
	return err
}

func send(sig os.Signal, pids ...int) error {
	for _, pid := range slices.Compact(pids) {
		process, err := os.FindProcess(pid)
		if err == nil {
			err = errors.Join(process.Signal(sig), process.Release())
		}
		if err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	return nil
}

// kill ends the whole tree, parents first, so that none of it can release the lock.
func (j *job) kill() error {
	if j.tool.wait != nil {
		return send(os.Kill, j.pid)
	}
	return send(os.Kill, j.wrapper.Process.Pid, j.parent, j.pid)
}

func (j *job) close() {
	patience := 10 * time.Second
	if j.pid == 0 {
		patience = 0
	}
	defer time.AfterFunc(patience, func() { _ = j.wrapper.Process.Kill() }).Stop()
	_, _ = j.finish(), j.wrapper.Wait()
	// Without the folder, a job that a queue has still to start ends at once.
	_, _, _ = os.RemoveAll(j.dir), j.in.Close(), j.out.Close()
}

// relay times how long a waiter takes to start, from the moment that end is applied to the holder.
func (b bench) relay(ctx context.Context, t tool, end func(*job) error) (time.Duration, error) {
	holder, waiter := t, t
	if t.places != nil {
		holder, waiter = t.places()
	}
	first, err := b.launch(ctx, holder, shellJob)
	if err != nil {
		return 0, err
	}
	defer first.close()
	if err := first.awaitStart(ctx, time.Minute); err != nil {
		return 0, err
	}
	second, err := b.launch(ctx, waiter, shellJob)
	if err != nil {
		return 0, err
	}
	defer second.close()
	time.Sleep(queueing)

	began := time.Now()
	if err := end(first); err != nil {
		return 0, err
	}
	err = second.awaitStart(ctx, time.Minute)
	return time.Since(began), err
}
