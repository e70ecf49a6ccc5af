//go:build wine

package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestOnlyAClientWithTheTokenIsServedAndUnderItsRealPid(t *testing.T) {
	b := newBox(t)
	b.status()
	ask := func(token string) string {
		conn, err := net.Dial("tcp", b.read("home/run/dibs.address"))
		must(t, err)
		defer conn.Close()
		const body = `{"protocol_version": 7}`
		_, err = fmt.Fprintf(conn, "%sPOST %s HTTP/1.1\r\nHost: dibs\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", token, protocol.RouteStatus, len(body), body)
		must(t, err)
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	token := b.read("home/run/dibs.token")
	contains(t, ask(token), "200 OK", "atlas/0")
	contains(t, ask(""), "403 Forbidden", "dibs.token")
	contains(t, ask(strings.ToLower(token)), "403 Forbidden")

	descriptor, err := windows.GetNamedSecurityInfo(b.path("home/run/dibs.token"), windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	must(t, err)
	contains(t, descriptor.String(), string(holder.Self()))
	for _, trustee := range regexp.MustCompile(`;([^;)]+)\)`).FindAllStringSubmatch(descriptor.String(), -1) {
		if !slices.Contains([]string{string(holder.Self()), "SY", "BA"}, trustee[1]) {
			t.Errorf("the token is open to %s", trustee[1])
		}
	}

	c := client.New(client.Options{Home: b.home, NoAutostart: true})
	defer c.Close()
	hold, err := c.Hold(t.Context(), protocol.Want{})
	must(t, err)
	equal(t, "the holder's pid", int(*b.card(0).Holders[0].PID), os.Getpid())
	must(t, hold.Release(t.Context()))

	b.dibs(0, "stop")
	b.status()
	contains(t, ask(token), "403 Forbidden")
}

func TestStaleAddressIsNeverCalled(t *testing.T) {
	b := newBox(t)
	b.kill(b.coordinator())
	stranger, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer stranger.Close()
	var called atomic.Bool
	go func() {
		_, err := stranger.Accept()
		called.Store(err == nil)
	}()
	b.write("home/run/dibs.address", stranger.Addr().String())
	b.with("DIBS_AUTOSTART=false").dibs(exitCannotDecide, "status").says("none is running")
	b.dibs(0, "run", "--", "true")
	equal(t, "that the port's new owner was called", called.Load(), false)
}
