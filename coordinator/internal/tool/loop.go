package tool

import (
	"bufio"
	"context"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

// Line is one that a looping tool printed, with the time at which it came.
type Line struct {
	Text string
	At   time.Time
}

// Loop is a tool that prints its answer again and again.
type Loop struct {
	mu    sync.Mutex
	lines []Line
	ended bool
}

// StartLoop runs a tool until ctx ends, and keeps what it has printed within the last span. Where the tool could outlive a killed coordinator, it ends at once.
func StartLoop(ctx context.Context, span time.Duration, tool string, args ...string) *Loop {
	l := &Loop{}
	go func() {
		// The kernel ends the tool with the thread that started it.
		runtime.LockOSThread()
		l.follow(ctx, span, exec.Command(tool, args...))
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ended = true
	}()
	return l
}

func (l *Loop) follow(ctx context.Context, span time.Duration, command *exec.Cmd) {
	kill := isolate(command)
	if !tie(command) {
		return
	}
	stdout, err := command.StdoutPipe()
	if err != nil || command.Start() != nil {
		return
	}
	stop := context.AfterFunc(ctx, kill)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		l.mu.Lock()
		l.lines = append(since(l.lines, span), Line{strings.ToValidUTF8(lines.Text(), "?"), time.Now()})
		l.mu.Unlock()
	}
	stop()
	kill()
	_ = command.Wait()
}

func since(lines []Line, span time.Duration) []Line {
	for len(lines) > 0 && time.Since(lines[0].At) > span {
		lines = lines[1:]
	}
	return lines
}

// Recent returns the lines of the last span, oldest first, and whether the tool still runs.
func (l *Loop) Recent(span time.Duration) (lines []Line, running bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(since(l.lines, span)), !l.ended
}
