package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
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
	// wait is the argument with which a job queue waits for a job.
	wait string
	stop func()
	// places, if it is set, gives the tools that a holder and a waiter use, anew for each round.
	places func() (holder, waiter tool)
}

func (t tool) command(ctx context.Context, argv ...string) *exec.Cmd {
	return t.program(ctx, slices.Concat(t.prefix[1:], argv)...)
}

func (t tool) program(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, t.prefix[0], args...)
	// The caller's settings must not reach the box that is measured.
	command.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DIBS_") }), t.env...)
	return command
}

// newBox returns dibs on a box of its own, whose coordinator is not started yet.
func (b bench) newBox() (tool, error) {
	home, err := os.MkdirTemp(b.dir, "box-")
	t := tool{name: "dibs", prefix: []string{b.dibs, "run", "--"}, env: []string{"DIBS_HOME=" + home, "DIBS_CARDS=1"}}
	t.stop = func() {
		_ = t.program(context.Background(), "stop").Run()
		_ = os.RemoveAll(home)
	}
	return t, err
}

// newLegacyBox returns a box on which these dibs legacy commands have been applied to a lock file.
func (b bench) newLegacyBox(ctx context.Context, steps []string) (tool, error) {
	t, err := b.newBox()
	t.name = "after " + steps[len(steps)-1]
	for i := 0; i < len(steps) && err == nil; i++ {
		err = t.program(ctx, "legacy", steps[i], filepath.Join(b.dir, t.name+".lock")).Run()
	}
	return t, err
}

// startTools returns dibs, and then each peer that is installed.
func (b bench) startTools(ctx context.Context) ([]tool, error) {
	dibs, err := b.newBox()
	if err != nil {
		return nil, err
	}
	tools := []tool{dibs}
	if installed("flock") {
		tools = append(tools, tool{name: "flock", prefix: []string{"flock", filepath.Join(b.dir, "lock")}, stop: func() {}})
	}
	if installed("etcd") && installed("etcdctl") {
		etcdctl, err := b.startEtcd(ctx, 1)
		if tools = append(tools, etcdctl...); err != nil {
			return tools, err
		}
	}
	for _, t := range tools {
		if output, err := t.command(ctx, "true").CombinedOutput(); err != nil {
			return tools, fmt.Errorf("%s does not work: %w: %s", t.name, err, output)
		}
	}
	return tools, nil
}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	if err != nil {
		fmt.Fprintf(os.Stderr, "dibs-bench: %s is not on the PATH, so its column is left out\n", program)
	}
	return err == nil
}

// startEtcd returns etcdctl once for each member of a new cluster. Stop them also after an error.
func (b bench) startEtcd(ctx context.Context, members int) (tools []tool, err error) {
	addresses, err := freeAddresses(2 * members)
	if err != nil {
		return nil, err
	}
	var cluster []string
	for i := range members {
		cluster = append(cluster, fmt.Sprintf("m%d=http://%s", i, addresses[i]))
	}
	for i := range members {
		name, peers, clients := fmt.Sprint("m", i), "http://"+addresses[i], "http://"+addresses[members+i]
		server := exec.Command("etcd", "--name", name, "--data-dir", filepath.Join(b.dir, fmt.Sprint("etcd-", members, name)),
			"--listen-client-urls", clients, "--advertise-client-urls", clients,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", strings.Join(cluster, ","))
		if err := server.Start(); err != nil {
			return tools, err
		}
		tools = append(tools, tool{
			name: "etcdctl lock", prefix: []string{"etcdctl", "lock", "gpu", "--"}, env: []string{"ETCDCTL_ENDPOINTS=" + clients},
			stop: func() { _, _ = server.Process.Kill(), server.Wait() },
		})
	}
	for _, t := range tools {
		if err := await(ctx, "etcd is healthy", func() bool { return t.program(ctx, "endpoint", "health").Run() == nil }); err != nil {
			return tools, err
		}
	}
	return tools, nil
}

func await(ctx context.Context, what string, condition func() bool) error {
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(100 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting until %s", what)
		}
	}
	return nil
}

func stopAll(tools []tool) {
	for _, t := range tools {
		t.stop()
	}
}

func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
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
