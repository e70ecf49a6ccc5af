package main

import (
	"context"
	"errors"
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
	stop   func()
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
		etcdctl, err := b.startEtcd(ctx)
		if err != nil {
			return tools, err
		}
		tools = append(tools, etcdctl)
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

func (b bench) startEtcd(ctx context.Context) (tool, error) {
	clients, err1 := freeURL()
	peers, err2 := freeURL()
	if err := errors.Join(err1, err2); err != nil {
		return tool{}, err
	}
	server := exec.Command("etcd", "--data-dir", filepath.Join(b.dir, "etcd"), "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	if err := server.Start(); err != nil {
		return tool{}, err
	}
	t := tool{name: "etcdctl lock", prefix: []string{"etcdctl", "lock", "gpu", "--"}, env: []string{"ETCDCTL_ENDPOINTS=" + clients}}
	t.stop = func() { _, _ = server.Process.Kill(), server.Wait() }

	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for t.program(ctx, "endpoint", "health").Run() != nil {
		if ctx.Err() != nil {
			t.stop()
			return tool{}, errors.New("etcd did not become healthy")
		}
		time.Sleep(100 * time.Millisecond)
	}
	return t, nil
}

func freeURL() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return "http://" + listener.Addr().String(), listener.Close()
}
