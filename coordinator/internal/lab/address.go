package lab

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

var hostPattern = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]*$`)

const longestHost = 253

// parseAddress returns an address in its one spelling. Its host is empty if it stands for every interface.
func parseAddress(flag, text string) (host, address string, err error) {
	host, port, err := net.SplitHostPort(strings.ToLower(strings.TrimSpace(text)))
	number, _ := strconv.ParseUint(port, 10, 17)
	ip, notIP := netip.ParseAddr(host)
	if err != nil || number == 0 || number > 65535 || notIP != nil && host != "" && !hostPattern.MatchString(host) || len(host) > longestHost || ip.Zone() != "" {
		return "", "", protocol.Errorf(protocol.InvalidRequest, "%s takes HOST:PORT, such as 10.0.0.5:7420, and not %.300q", flag, text)
	}
	if notIP == nil {
		host = ip.String()
	}
	if address = net.JoinHostPort(host, strconv.FormatUint(number, 10)); ip.IsUnspecified() {
		host = ""
	}
	return host, address, nil
}

// addresses returns where a box listens, and where the others call it.
func addresses(ctx context.Context, place protocol.LabPlace) (listen, advertised string, err error) {
	host, listen, err := parseAddress("--listen", place.Listen)
	if err != nil {
		return "", "", err
	}
	// Debian gives a machine's own name a loopback address, on which nobody else could reach it.
	if _, notIP := netip.ParseAddr(host); notIP != nil && host != "" && host != "localhost" {
		if ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host); slices.ContainsFunc(ips, netip.Addr.IsLoopback) {
			return "", "", protocol.Errorf(protocol.InvalidRequest, "on this box %s is a loopback address, which no other box can reach", host).
				With("give its address on the network, or:  --listen 0.0.0.0:PORT --advertise " + listen)
		}
	}
	host, advertised, err = parseAddress("--advertise", cmp.Or(place.Advertise, listen))
	if err == nil && host == "" {
		err = protocol.Errorf(protocol.InvalidRequest, "the other boxes cannot call %s", advertised).
			With("give this box's own address with --listen, or add:  --advertise HOST:PORT")
	}
	return listen, advertised, err
}
