package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// job is a shell under a lock. It prints its pids when it starts, and exits when a line arrives on its FIFO.
type job struct {
	wrapper *exec.Cmd
	stdout  io.Reader
	fifo    *os.File
	// parent is the keeper under dibs, and else the wrapper.
	pid, parent int
}

func (b bench) launch(ctx context.Context, t tool, name string) (*job, error) {
	// Not stdin, which etcdctl does not pass on.
	fifo := filepath.Join(b.dir, name)
	_ = os.Remove(fifo)
	if err := exec.CommandContext(ctx, "mkfifo", fifo).Run(); err != nil {
		return nil, err
	}
	j := &job{wrapper: t.command(ctx, "sh", "-c", `exec 3<"$0"; echo $$ $PPID; read line <&3`, fifo)}
	var err error
	if j.stdout, err = j.wrapper.StdoutPipe(); err != nil {
		return nil, err
	}
	if j.fifo, err = os.OpenFile(fifo, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	return j, j.wrapper.Start()
}

func (j *job) awaitStart() error {
	_, err := fmt.Fscanln(j.stdout, &j.pid, &j.parent)
	return err
}

func (j *job) finish() error {
	_, err := j.fifo.WriteString("\n")
	return err
}

// kill ends the whole tree, parents first, so that none of it can release the lock.
func (j *job) kill() error {
	for _, pid := range []int{j.wrapper.Process.Pid, j.parent, j.pid} {
		process, err := os.FindProcess(pid)
		if err == nil {
			err = errors.Join(process.Kill(), process.Release())
		}
		if err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	return nil
}

func (j *job) close() {
	_, _, _ = j.finish(), j.wrapper.Wait(), j.fifo.Close()
}

// relay times how long a waiter takes to start, from the moment that end is applied to the holder.
func (b bench) relay(ctx context.Context, t tool, end func(*job) error) (time.Duration, error) {
	// Every tool has started and queued well within this time.
	const queueing = 150 * time.Millisecond
	holder, waiter := t, t
	if t.places != nil {
		holder, waiter = t.places()
	}
	first, err := b.launch(ctx, holder, "first")
	if err != nil {
		return 0, err
	}
	defer first.close()
	if err := first.awaitStart(); err != nil {
		return 0, err
	}
	second, err := b.launch(ctx, waiter, "second")
	if err != nil {
		return 0, err
	}
	defer second.close()
	time.Sleep(queueing)

	began := time.Now()
	if err := end(first); err != nil {
		return 0, err
	}
	err = second.awaitStart()
	return time.Since(began), err
}
