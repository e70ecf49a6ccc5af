package gpu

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

var errHung = errors.New("did not answer")

// runner runs tools that may hang in a state where no signal ends them.
type runner struct {
	timeout time.Duration
	// abandoned holds, by command line, the calls that timed out. Each is tried again only once it has exited.
	abandoned map[string]chan error
}

func newRunner(timeout time.Duration) *runner {
	return &runner{timeout: timeout, abandoned: map[string]chan error{}}
}

// run returns the tool's stdout, also along with an error, because the tools report errors there.
func (r *runner) run(ctx context.Context, tool string, args ...string) (string, error) {
	hung := fmt.Errorf("%s %w within %v (gpu.probe_timeout)", tool, errHung, r.timeout)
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
			said := cmp.Or(firstLine(stdout.String()), firstLine(stderr.String()), "no output")
			err = fmt.Errorf("%s failed (%w): %s", tool, err, said)
		}
		return strings.ToValidUTF8(stdout.String(), "?"), err
	case <-ctx.Done():
	case <-time.After(r.timeout):
	}
	kill()
	select {
	case <-exited: //nolint:errcheck // it was killed
	case <-time.After(200 * time.Millisecond):
		r.abandoned[line] = exited
	}
	return "", hung
}

func firstLine(text string) string {
	const longest = 300
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return strings.TrimSpace(line[:min(len(line), longest)])
}
