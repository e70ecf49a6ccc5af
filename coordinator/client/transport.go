package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

const (
	probeTimeout = 5 * time.Second
	callTimeout  = 30 * time.Second
	// servicePatience covers the second that a service manager waits before a restart.
	servicePatience = 4 * time.Second
)

// errLost marks a failure of the connection, as opposed to an answer. The request may have been carried out.
var errLost = errors.New("cannot reach the coordinator")

// errNone is an errLost where no coordinator runs, and none may be started.
var errNone = fmt.Errorf("%w: none is running", errLost)

func (c *Client) lost(err error) error {
	c.probed.Store(false)
	if inner, ok := errors.AsType[*os.SyscallError](err); ok {
		err = inner.Err
	}
	if failure := c.endpoint().LastFailure(); failure != "" {
		err = fmt.Errorf("%w; it failed: %s", err, failure)
	}
	remedy := "to see what is wrong:  dibs doctor"
	if errors.Is(err, fs.ErrPermission) {
		remedy = "every user needs to enter that folder and those above it, and to write to the socket; have their owner allow that with chmod, or lift the sandbox's rule"
	}
	return protocol.Errorf(protocol.Unavailable, "%w at %s: %w", errLost, c.endpoint().Socket(), err).With(remedy)
}

func noCoordinator(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOTDIR)
}

// cutOff is true of a call to a coordinator that was just exiting.
func cutOff(err error) bool {
	return errors.Is(err, errLost) && !errors.Is(err, errNone) && !noCoordinator(err) && !errors.Is(err, fs.ErrPermission) &&
		!errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled)
}

func (c *Client) connect(ctx context.Context, mayStart bool) error {
	if c.probed.Load() {
		return nil
	}
	// A coordinator that is on its way out cuts the probe off, and one that has just started may be stopped again.
	const mostTries = 20
	for try := 1; ; try++ {
		err := c.probe(ctx)
		switch {
		case !cutOff(err) && !noCoordinator(err), try == mostTries:
			return err
		case cutOff(err):
			time.Sleep(time.Duration(try) * 10 * time.Millisecond)
		case c.endpoint() == protocol.ServiceEndpoint:
			if err := c.awaitService(ctx); err != nil {
				return err
			}
		default:
			if err := c.replace(ctx, mayStart); err != nil {
				return err
			}
		}
	}
}

// awaitService waits out a restart. It starts nothing: a coordinator of ours would keep the service manager's out.
func (c *Client) awaitService(ctx context.Context) error {
	for deadline := time.Now().Add(servicePatience); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(25 * time.Millisecond) {
		if err := c.probe(ctx); !noCoordinator(err) || c.endpoint() != protocol.ServiceEndpoint {
			return nil
		}
	}
	return protocol.Errorf(protocol.Unavailable, "%w at %s, where the system service belongs%s", errNone, c.endpoint().Socket(), c.lastFailure()).
		With("to start it, on the host if this is a container:  sudo systemctl start dibs, or sudo dibs service install [--no-manager]")
}

func (c *Client) lastFailure() string {
	if failure := c.endpoint().LastFailure(); failure != "" {
		return "; the last one failed: " + failure
	}
	return ""
}

// replace starts a coordinator where none answers, and says what became of the last one.
func (c *Client) replace(ctx context.Context, mayStart bool) error {
	failure := c.lastFailure()
	if !mayStart {
		return protocol.Errorf(protocol.Unavailable, "%w at %s%s", errNone, c.endpoint().Socket(), failure).With("to start one:  dibs serve --detach")
	}
	err := c.start(ctx)
	if err == nil && failure != "" {
		c.options.Notice("started a new coordinator" + failure)
	}
	return err
}

func (c *Client) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	response, err := c.send(ctx, http.MethodGet, protocol.RouteProbe, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, protocol.LargestBody))
	if err != nil {
		return c.lost(err)
	}
	var probe protocol.Probe
	// The version is read first, because another version may give the other fields other types.
	if err := json.Unmarshal(data, &probe.Envelope); err != nil {
		return protocol.Errorf(protocol.ProtocolMismatch, "what listens at %s does not speak protocol %d: %w", c.endpoint().Socket(), protocol.Version, err)
	}
	if err := probe.Preflight(); err != nil {
		return err
	}
	if err := json.Unmarshal(data, &probe); err != nil {
		return protocol.Errorf(protocol.ProtocolMismatch, "cannot read the probe of %s: %w", c.endpoint().Socket(), err)
	}
	c.answer.Store(&probe)
	c.probed.Store(true)
	return nil
}

func (c *Client) start(ctx context.Context) error {
	command := exec.CommandContext(ctx, c.options.Program, "serve", "--detach")
	command.Env = append(os.Environ(), "DIBS_HOME="+c.options.Home)
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return c.lost(ctx.Err())
	}
	lines := strings.Split(strings.TrimSpace(strings.TrimPrefix(string(output), "dibs: ")), "\n")
	if lines[0] == "" {
		return protocol.Errorf(protocol.Unavailable, "cannot start a coordinator: %w", err).With("to start one by hand:  dibs serve")
	}
	failure := protocol.Errorf(protocol.Unavailable, "cannot start a coordinator: %s", lines[0])
	for _, remedy := range lines[1:] {
		failure = failure.With(strings.TrimSpace(remedy))
	}
	return failure
}

func (c *Client) send(ctx context.Context, method string, route protocol.Route, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://dibs"+string(route), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	who, given := callerOf(ctx)
	if given {
		request.Header.Set(protocol.CallerHeader, who.Header())
	}
	via := c.http
	if route == protocol.RouteSubmit {
		via = c.confiding
	}
	response, err := via.Do(request)
	if refusal, refused := errors.AsType[*protocol.Error](err); refused {
		return nil, refusal
	} else if err != nil {
		return nil, c.lost(errors.Unwrap(err))
	}
	who.hear(response.Header)
	return response, nil
}

// post returns the body of a successful reply.
func (c *Client) post(ctx context.Context, route protocol.Route, message protocol.Message) (io.ReadCloser, error) {
	if err := c.checkGuard(ctx, route); err != nil {
		return nil, err
	}
	message.Stamp()
	body, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	response, err := c.send(ctx, http.MethodPost, route, body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	var failure protocol.Failure
	if err := json.NewDecoder(response.Body).Decode(&failure); err != nil || failure.Error == nil {
		return nil, protocol.Errorf(protocol.Failed, "the coordinator answered %s", response.Status)
	}
	// It has been replaced since the probe. Its other codes may mean anything, so none of them is acted on.
	if err := (protocol.Probe{Envelope: failure.Envelope}).Preflight(); err != nil && route != protocol.RouteStop {
		if c.probed.Store(false); failure.Error.Code != protocol.IncompatibleProtocol {
			return nil, err
		}
	}
	return nil, failure.Error
}

func (c *Client) call(ctx context.Context, route protocol.Route, request, reply protocol.Message) error {
	return c.attempt(ctx, route, func() error { return c.exchange(ctx, route, request, reply) })
}

func (c *Client) attempt(ctx context.Context, route protocol.Route, exchange func() error) error {
	// A client that has been idle may remember a coordinator that has gone since. Then nothing was sent, so try again.
	// A call that was cut off may have been carried out, so it is repeated only where that is harmless.
	// A crowded coordinator closes idle connections, and may do so just as a call is sent, several times in a row.
	const mostTries = 4
	terms, _ := route.Terms()
	for try := 1; ; try++ {
		if err := c.Connect(ctx); err != nil {
			return err
		}
		if err := exchange(); try == mostTries || !noCoordinator(err) && (!terms.Repeatable || !cutOff(err)) {
			return err
		}
	}
}

func (c *Client) exchange(ctx context.Context, route protocol.Route, request, reply protocol.Message) error {
	terms, _ := route.Terms()
	ctx, cancel := context.WithTimeout(ctx, terms.Timeout)
	defer cancel()
	body, err := c.post(ctx, route, request)
	if err != nil {
		return err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return c.lost(err)
	}
	if err := json.Unmarshal(data, reply); err != nil {
		return err
	}
	if reply.Gate() != nil {
		c.probed.Store(false)
		return protocol.Errorf(protocol.ProtocolMismatch, "the coordinator's answer is not of protocol %d", protocol.Version)
	}
	return nil
}
