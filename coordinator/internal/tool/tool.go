// Package tool runs outside programs that may hang.
package tool

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// ErrHung is in the error of a call that ran out of time.
var ErrHung = errors.New("did not answer")

// Runner runs tools that may hang in a state where no signal ends them.
type Runner struct {
	timeout time.Duration
	// abandoned holds, by command line, the calls that timed out. Each is tried again only once it has exited.
	abandoned map[string]chan error
}

// NewRunner gives each call this long. A Runner is not safe for concurrent use.
func NewRunner(timeout time.Duration) *Runner {
	return &Runner{timeout: timeout, abandoned: map[string]chan error{}}
}

// Run returns the tool's stdout, also along with an error, because the tools report errors there.
func (r *Runner) Run(ctx context.Context, tool string, args ...string) (string, error) {
	return r.RunWithin(ctx, r.timeout, tool, args...)
}

// RunWithin is Run for a call that should need less time than others.
func (r *Runner) RunWithin(ctx context.Context, timeout time.Duration, tool string, args ...string) (string, error) {
	timeout = min(timeout, r.timeout)
	hung := fmt.Errorf("%s %w within %v", tool, ErrHung, timeout)
	line := strings.Join(append([]string{tool}, args...), " ")
	if exited, ok := r.abandoned[line]; ok {
		if len(exited) == 0 {
			return "", hung
		}
		delete(r.abandoned, line)
	}

	var stdout, stderr bytes.Buffer
	command := exec.Command(tool, args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	kill := isolate(command)
	if err := command.Start(); err != nil {
		return "", fmt.Errorf("cannot run %s: %w", tool, err)
	}
	exited := make(chan error, 1)
	go func() { exited <- command.Wait() }()

	select {
	case err := <-exited:
		if err != nil {
			said := cmp.Or(FirstLine(stdout.String()), FirstLine(stderr.String()), "no output")
			err = fmt.Errorf("%s failed (%w): %s", tool, err, said)
		}
		return strings.ToValidUTF8(stdout.String(), "?"), err
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	kill()
	select {
	case <-exited: //nolint:errcheck // it was killed
	case <-time.After(200 * time.Millisecond):
		r.abandoned[line] = exited
	}
	return "", hung
}

// RunLine is Run for a line of the system's shell.
func (r *Runner) RunLine(ctx context.Context, line string) (string, error) {
	return r.Run(ctx, shell, "-c", line)
}

// FirstLine shortens a tool's output for a message.
func FirstLine(text string) string {
	const longest = 300
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return strings.TrimSpace(line[:min(len(line), longest)])
}
