package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// contender is dibs or one of its peers.
type contender struct {
	name string
	// programs must all be on the PATH.
	programs []string
	// durable says that a grant is on disk before the command starts.
	durable bool
	// make returns a tool with its files in dir, whose server is not started yet.
	make func(b bench, dir string) (tool, error)
}

var contenders = []contender{
	{"dibs", nil, true, func(b bench, dir string) (tool, error) { return b.box(dir), nil }},
	{"flock", []string{"flock"}, false, func(_ bench, dir string) (tool, error) {
		return tool{prefix: []string{"flock", filepath.Join(dir, "lock")}}, nil
	}},
	{"etcdctl lock", []string{"etcd", "etcdctl"}, true, func(b bench, dir string) (tool, error) {
		members, err := b.etcd(dir, 1)
		return append(members, tool{})[0], err
	}},
	{"task-spooler", []string{"tsp"}, false, taskSpooler},
	{"pueue", []string{"pueue", "pueued"}, true, pueue},
}

// installedContenders has dibs first.
func installedContenders() (found []contender) {
	for _, c := range contenders {
		if i := slices.IndexFunc(c.programs, func(program string) bool { _, err := exec.LookPath(program); return err != nil }); i >= 0 {
			fmt.Fprintf(os.Stderr, "dibs-bench: %s is not on the PATH, so %s is left out\n", c.programs[i], c.name)
		} else {
			found = append(found, c)
		}
	}
	return found
}

func (b bench) has(name string) bool {
	return slices.ContainsFunc(b.contenders, func(c contender) bool { return c.name == name })
}

// start returns a new instance that works. Stop it also after an error.
func (b bench) start(ctx context.Context, c contender) (t tool, err error) {
	dir, err := os.MkdirTemp(b.dir, "")
	if err == nil {
		t, err = c.make(b, dir)
	}
	if t.name = c.name; err == nil && t.server != nil {
		err = t.server.boot(ctx)
	}
	if err == nil && t.wait == nil {
		err = t.run(ctx, "true")
	}
	if err != nil {
		return t, fmt.Errorf("%s does not work: %w", c.name, err)
	}
	return t, nil
}

func (b bench) box(home string, settings ...string) tool {
	t := tool{name: "dibs", prefix: []string{b.dibs, "run", "--"}, env: []string{"DIBS_HOME=" + home, "DIBS_CARDS=1", "DIBS_LEASE_TTL=" + b.lease.String()}}
	t.env = append(t.env, settings...)
	t.server = &server{
		start: func(ctx context.Context) (int, error) { return coordinatorOf(ctx, t) },
		quit: func() {
			_ = t.program(context.Background(), "stop").Run()
			_ = os.RemoveAll(home)
		},
	}
	return t
}

func coordinatorOf(ctx context.Context, dibs tool) (int, error) {
	status, err := ask[protocol.Status](ctx, dibs, "status")
	if err != nil {
		return 0, err
	}
	return int(*status.Boxes[0].PID), nil
}

// newBox returns dibs on a box of its own, whose coordinator is not started yet.
func (b bench) newBox() (tool, error) {
	home, err := os.MkdirTemp(b.dir, "box-")
	return b.box(home), err
}

// etcd returns etcdctl once for each member of a cluster. A member of several is not ready until the others have been started.
func (b bench) etcd(dir string, members int) (tools []tool, err error) {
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
		t := tool{name: "etcdctl lock", prefix: []string{"etcdctl", "lock", fmt.Sprint("--ttl=", int(b.lease.Seconds())), "gpu", "--"}, env: []string{"ETCDCTL_ENDPOINTS=" + clients}}
		t.server = &server{start: func(ctx context.Context) (int, error) {
			command := exec.Command("etcd", "--name", name, "--data-dir", filepath.Join(dir, name), "--listen-client-urls", clients, "--advertise-client-urls", clients,
				"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", strings.Join(cluster, ","))
			return daemon(ctx, withEnvironment(command, nil), func() bool { return i < members-1 || t.program(ctx, "endpoint", "health").Run() == nil })
		}}
		tools = append(tools, t)
	}
	return tools, nil
}

func taskSpooler(_ bench, dir string) (tool, error) {
	socket := "TS_SOCKET=" + filepath.Join(dir, "socket")
	t := tool{prefix: []string{"tsp", "-f", "-n"}, env: []string{socket, "TMPDIR=" + dir, "TS_SLOTS=1"}}
	// Its first client starts it, and nothing gives its pid. It is a fork of that client, with the same arguments and environment.
	t.server = &server{start: func(ctx context.Context) (pid int, err error) {
		if err := t.program(ctx, "-l").Run(); err != nil {
			return 0, err
		}
		all, err := process.ProcessesWithContext(ctx)
		for _, p := range all {
			env, _ := p.EnvironWithContext(ctx)
			if args, _ := p.CmdlineSliceWithContext(ctx); slices.Contains(env, socket) && slices.Equal(args, []string{"tsp", "-l"}) {
				return int(p.Pid), nil
			}
		}
		return 0, errors.Join(errors.New("its server cannot be found"), err)
	}}
	return t, nil
}

func pueue(_ bench, dir string) (tool, error) {
	config := filepath.Join(dir, "pueue.yml")
	t := tool{prefix: []string{"pueue", "add", "--print-task-id", "--escape", "--"}, wait: []string{"wait", "--quiet"}, env: []string{"PUEUE_CONFIG_PATH=" + config}}
	t.server = &server{start: func(ctx context.Context) (int, error) {
		// A killed one leaves this behind.
		_ = os.Remove(filepath.Join(dir, "pueue.pid"))
		return daemon(ctx, withEnvironment(exec.Command("pueued"), t.env), func() bool { return t.program(ctx, "group").Run() == nil })
	}}
	settings := fmt.Sprintf("shared: {pueue_directory: %q, runtime_directory: %[1]q, use_unix_socket: true, unix_socket_path: %q}\n", dir, filepath.Join(dir, "socket"))
	return t, os.WriteFile(config, []byte(settings), 0o600)
}
