package lab

import (
	"bytes"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

// relay listens on loopback, and has pass connect each caller with an address. Both are hung up on when it returns.
func relay(t *testing.T, to string, pass func(caller, called net.Conn)) (address string) {
	t.Helper()
	listener, err := net.Listen("tcp", harness.Loopback())
	harness.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			go func() {
				if called, err := net.Dial("tcp", to); err == nil {
					pass(caller, called)
					_ = called.Close()
				}
				_ = caller.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }

// lossyRelay hangs up, while lossy is set, instead of passing back what follows the handshake.
func lossyRelay(t *testing.T, to string, lossy *atomic.Bool) (address string) {
	t.Helper()
	return relay(t, to, func(caller, called net.Conn) {
		var turns atomic.Int32
		go func() {
			_, _ = io.Copy(writerFunc(func(data []byte) (int, error) { turns.Add(1); return called.Write(data) }), caller)
			_ = called.Close()
		}()
		_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
			if lossy.Load() && turns.Load() > 1 {
				return 0, io.ErrClosedPipe
			}
			return caller.Write(data)
		}), called)
	})
}

// slowRelay delays the store's answers while slow is set. Those that are still on their way when the called side hangs up are lost.
func slowRelay(t *testing.T, to string, slow *atomic.Bool) (address string) {
	t.Helper()
	const delay = 50 * time.Millisecond
	type packet struct {
		data []byte
		due  time.Time
	}
	return relay(t, to, func(caller, called net.Conn) {
		line := make(chan packet, 1024)
		defer close(line)
		var toStore atomic.Bool
		go func() {
			_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
				// The TLS greeting names the service in the clear.
				if bytes.Contains(data, []byte(harness.Presenting("store").ServerName)) {
					toStore.Store(true)
				}
				return called.Write(data)
			}), caller)
			_ = called.Close()
		}()
		go func() {
			for p := range line {
				time.Sleep(time.Until(p.due))
				_, _ = caller.Write(p.data)
			}
		}()
		_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
			if !slow.Load() || !toStore.Load() {
				return caller.Write(data)
			}
			line <- packet{bytes.Clone(data), time.Now().Add(delay)}
			return len(data), nil
		}), called)
	})
}
