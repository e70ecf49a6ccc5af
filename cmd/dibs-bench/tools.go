package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// tool is a way to run a command under a lock.
type tool struct {
	name string
	// prefix goes before the command.
	prefix []string
	env    []string
	// wait is set for a queue, whose prefix only submits the command and prints an id. It is what waits for that id.
	wait []string
	// server is nil for a tool that has none.
	server *server
	// places, if it is set, gives the tools that a holder and a waiter use, anew for each round.
	places func() (holder, waiter tool)
}

func (t tool) command(ctx context.Context, argv ...string) *exec.Cmd {
	return t.program(ctx, slices.Concat(t.prefix[1:], argv)...)
}

func (t tool) program(ctx context.Context, args ...string) *exec.Cmd {
	return withEnvironment(exec.CommandContext(ctx, t.prefix[0], args...), t.env)
}

// withEnvironment keeps the caller's settings from what is measured, and it from the caller's own servers.
func withEnvironment(command *exec.Cmd, env []string) *exec.Cmd {
	command.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return slices.ContainsFunc([]string{"DIBS_", "ETCD", "TS_", "PUEUE_"}, func(prefix string) bool { return strings.HasPrefix(v, prefix) })
	}), env...)
	return command
}

// run returns when the command has ended, and the tool has said so.
func (t tool) run(ctx context.Context, argv ...string) error {
	command := t.command(ctx, argv...)
	if t.wait == nil {
		return command.Run()
	}
	id, err := command.Output()
	if err != nil {
		return err
	}
	return t.await(ctx, id)
}

func (t tool) await(ctx context.Context, id []byte) error {
	return t.program(ctx, append(slices.Clone(t.wait), strings.TrimSpace(string(id)))...).Run()
}

// server is a tool's own, with its files in the benchmark's folder.
type server struct {
	// start returns its pid once it serves.
	start func(context.Context) (int, error)
	// quit, if it is set, is used in place of a kill.
	quit    func()
	process *os.Process
}

func (s *server) boot(ctx context.Context) error {
	pid, err := s.start(ctx)
	if pid > 0 {
		s.process, _ = os.FindProcess(pid) // it fails only on Windows, for a process that is gone
	}
	return err
}

func (s *server) kill() {
	if s.process != nil {
		_, _ = s.process.Kill(), s.process.Release()
		s.process = nil
	}
}

// daemon starts a server that stays in the foreground, and waits until ready is true.
func daemon(ctx context.Context, command *exec.Cmd, ready func() bool) (int, error) {
	if err := command.Start(); err != nil {
		return 0, err
	}
	go func() { _ = command.Wait() }()
	return command.Process.Pid, await(ctx, command.Args[0]+" answers", ready)
}

func stopAll(tools []tool) {
	for _, t := range tools {
		if t.server != nil && t.server.quit != nil {
			t.server.quit()
		} else if t.server != nil {
			t.server.kill()
		}
	}
}

func await(ctx context.Context, what string, condition func() bool) error {
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(50 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting until %s", what)
		}
	}
	return nil
}

func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

// ask runs a dibs command, and reads its report.
func ask[Report any](ctx context.Context, dibs tool, args ...string) (report Report, err error) {
	output, err := dibs.program(ctx, append(args, "--json")...).Output()
	if err != nil {
		return report, fmt.Errorf("dibs %s: %w: %s", strings.Join(args[:min(len(args), 2)], " "), err, output)
	}
	return report, json.Unmarshal(output, &report)
}
