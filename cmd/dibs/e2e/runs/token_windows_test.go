//go:build wine

package runs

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

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestOnlyAClientWithTheTokenIsServedAndUnderItsRealPid(t *testing.T) {
	b := harness.NewBox(t)
	b.Status()
	ask := func(token string) string {
		conn, err := net.Dial("tcp", b.Read("home/run/dibs.address"))
		harness.Must(t, err)
		defer conn.Close()
		const body = `{"protocol_version": 7}`
		_, err = fmt.Fprintf(conn, "%sPOST %s HTTP/1.1\r\nHost: dibs\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", token, protocol.RouteStatus, len(body), body)
		harness.Must(t, err)
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	token := b.Read("home/run/dibs.token")
	harness.Contains(t, ask(token), "200 OK", "atlas/0")
	harness.Contains(t, ask(""), "403 Forbidden", "dibs.token")
	harness.Contains(t, ask(strings.ToLower(token)), "403 Forbidden")

	descriptor, err := windows.GetNamedSecurityInfo(b.Path("home/run/dibs.token"), windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	harness.Must(t, err)
	harness.Contains(t, descriptor.String(), string(holder.Self()))
	for _, trustee := range regexp.MustCompile(`;([^;)]+)\)`).FindAllStringSubmatch(descriptor.String(), -1) {
		if !slices.Contains([]string{string(holder.Self()), "SY", "BA"}, trustee[1]) {
			t.Errorf("the token is open to %s", trustee[1])
		}
	}

	c := client.New(client.Options{Home: b.Home, NoAutostart: true})
	defer c.Close()
	hold, err := c.Hold(t.Context(), protocol.Want{})
	harness.Must(t, err)
	harness.Equal(t, "the holder's pid", int(*b.Card(0).Holders[0].PID), os.Getpid())
	harness.Must(t, hold.Release(t.Context()))

	b.Dibs(0, "stop")
	b.Status()
	harness.Contains(t, ask(token), "403 Forbidden")
}

func TestStaleAddressIsNeverCalled(t *testing.T) {
	b := harness.NewBox(t)
	b.Kill(b.Coordinator())
	stranger, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer stranger.Close()
	var called atomic.Bool
	go func() {
		_, err := stranger.Accept()
		called.Store(err == nil)
	}()
	b.Write("home/run/dibs.address", stranger.Addr().String())
	b.With("DIBS_AUTOSTART=false").Dibs(harness.ExitCannotDecide, "status").Says("none is running")
	b.Dibs(0, "run", "--", "true")
	harness.Equal(t, "that the port's new owner was called", called.Load(), false)
}
