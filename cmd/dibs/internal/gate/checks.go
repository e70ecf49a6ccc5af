package gate

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}

func parseUpstream(text string) (*url.URL, error) {
	if text == "" {
		return nil, protocol.Errorf(protocol.InvalidRequest, "the gate has no server to stand in front of").
			With("set runtime.ollama in the config, or name one:  dibs gate --listen HOST:PORT --to URL")
	}
	upstream, err := url.Parse(text)
	if err != nil || upstream.Scheme != "http" && upstream.Scheme != "https" || upstream.Host == "" || upstream.User != nil {
		return nil, protocol.Errorf(protocol.InvalidRequest, "--to takes a URL such as http://127.0.0.1:8000, with no password")
	}
	return upstream, nil
}

func parseAddress(text string) (*net.TCPAddr, error) {
	host, _, err := net.SplitHostPort(text)
	if err != nil {
		return nil, protocol.Errorf(protocol.InvalidRequest, "--listen takes HOST:PORT, such as 127.0.0.1:11435, and not %.100q", text)
	}
	if !isLoopback(host) {
		return nil, protocol.Errorf(protocol.InvalidRequest, "the gate listens on loopback only, and %.100q is not that", text).
			With("use --listen 127.0.0.1:PORT, and from another box a tunnel:  ssh -L PORT:127.0.0.1:PORT BOX")
	}
	address, err := net.ResolveTCPAddr("tcp", text)
	if err != nil {
		return nil, protocol.Errorf(protocol.InvalidRequest, "--listen: %w", err)
	}
	return address, nil
}

func checkNoLoop(address *net.TCPAddr, options Options) error {
	if leadsTo(options.To, address) {
		return protocol.Errorf(protocol.InvalidRequest, "the gate would call itself: %s is both its address and its server's", address).
			With("give --listen another port")
	}
	// The coordinator's own call to unload a model would queue for the card that it is to free.
	if leadsTo(options.Runtime.Ollama, address) {
		return protocol.Errorf(protocol.InvalidRequest, "runtime.ollama is %s, which is the gate's address", options.Runtime.Ollama).
			With("set runtime.ollama to Ollama's own address, then restart the coordinator (running jobs carry on):  dibs stop")
	}
	return nil
}

func leadsTo(text string, address *net.TCPAddr) bool {
	target, err := url.Parse(text)
	if err != nil || target.Host == "" {
		return false
	}
	port, err := strconv.Atoi(target.Port())
	if err != nil {
		port, _ = net.LookupPort("tcp", target.Scheme) // http or https
	}
	if port != address.Port {
		return false
	}
	ips, _ := net.LookupIP(target.Hostname()) // a name that does not resolve leads nowhere
	return slices.ContainsFunc(ips, func(ip net.IP) bool { return ip.Equal(address.IP) || ip.IsUnspecified() })
}

func checkCards(ctx context.Context, options Options) error {
	self, err := holder.Identify(lease.PID(os.Getpid()))
	if err != nil {
		return err
	}
	// Inside a run, the gate's own holds would be granted from that run's cards, and so to every caller at once.
	own, err := options.Client.Holding(ctx, protocol.HoldingQuery{Process: self})
	if err != nil {
		return err
	}
	if own.Hold != "" {
		return protocol.Errorf(protocol.Impossible, "this command is inside hold %s, and a gate takes holds of its own", own.Hold).
			With("start it from a shell that holds no card")
	}
	for _, card := range options.Cards {
		// Any other failure may pass, as that of a probe does.
		if _, err := options.Client.Check(ctx, protocol.Check{Card: card}); protocol.HasCode(err, protocol.Impossible) {
			return err
		}
	}
	_, err = options.Client.Holding(ctx, protocol.HoldingQuery{Cards: options.Cards})
	return err
}
