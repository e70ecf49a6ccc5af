//go:build netns

package partitions

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

// network joins boxes by a bridge. The bridge has a namespace of its own too, so nothing touches the machine's network.
type network struct {
	t     testing.TB
	id    string
	hosts []string
}

func (n *network) do(namespace string, argv ...string) {
	n.t.Helper()
	if namespace != "" {
		argv = append([]string{"ip", "netns", "exec", namespace}, argv...)
	}
	if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		n.t.Fatalf("%s: %v: %s", strings.Join(argv, " "), err, output)
	}
}

func (n *network) namespace(name string) string { return n.id + "-" + name }

func (n *network) addNamespace(name string) string {
	n.t.Helper()
	n.do("", "ip", "netns", "add", n.namespace(name))
	n.t.Cleanup(func() { n.do("", "ip", "netns", "delete", n.namespace(name)) })
	return n.namespace(name)
}

func newNetwork(t testing.TB) *network {
	t.Helper()
	n := &network{t: t, id: "dibs-" + rand.Text()[:6]}
	bridge := n.addNamespace("bridge")
	n.do(bridge, "ip", "link", "add", "lan", "up", "type", "bridge")
	return n
}

// plug gives a box a namespace and an address. Its clients reach it by its socket, from anywhere.
func (n *network) plug(b *harness.Box) *harness.Box {
	n.t.Helper()
	n.hosts = append(n.hosts, b.Name())
	host, bridge, ip := n.addNamespace(b.Name()), n.namespace("bridge"), fmt.Sprintf("192.0.2.%d", len(n.hosts))
	n.do(bridge, "ip", "link", "add", b.Name(), "type", "veth", "peer", "name", "eth0", "netns", host)
	n.do(bridge, "ip", "link", "set", b.Name(), "master", "lan", "up")
	n.do(host, "ip", "address", "add", ip+"/24", "dev", "eth0")
	n.do(host, "ip", "link", "set", "eth0", "up")
	n.do(host, "ip", "link", "set", "lo", "up")
	n.do(host, "nft", "add table ip faults; add chain ip faults input { type filter hook input priority 0; }")
	b = b.With("TEST_ADDRESS=" + ip + ":7420")
	b.Prefix = []string{"ip", "netns", "exec", host}
	return b
}

// deafen drops what one box sends to another, and not the other way round.
func (n *network) deafen(b, to *harness.Box) {
	n.t.Helper()
	ip, _, _ := strings.Cut(to.Address(), ":")
	n.do(n.namespace(b.Name()), "nft", "add rule ip faults input ip saddr "+ip+" drop")
}

func (n *network) sever(these, those []*harness.Box) {
	n.t.Helper()
	for _, a := range these {
		for _, b := range those {
			n.deafen(a, b)
			n.deafen(b, a)
		}
	}
}

func (n *network) heal() {
	n.t.Helper()
	for _, host := range n.hosts {
		n.do(n.namespace(host), "nft", "flush chain ip faults input")
	}
}
