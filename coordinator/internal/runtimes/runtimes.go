// Package runtimes asks a model runtime what it has loaded, and has it unload.
// It talks only to the URL, or runs only the commands, that the config names.
package runtimes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/tool"
	"github.com/dibs-gpu/dibs/lease"
)

const (
	// Every probe waits for the answer. A command is given time to start an interpreter.
	askTimeout     = time.Second
	commandTimeout = 5 * time.Second
	unloadTimeout  = 30 * time.Second
	largestReply   = 4 << 20
)

// Runtime is a configured runtime. Ask and Unload may run beside each other, but neither beside itself.
type Runtime struct {
	config            config.Runtime
	http              *http.Client
	asking, unloading *tool.Runner
}

// New returns nil if no runtime is configured.
func New(c config.Runtime) *Runtime {
	if !c.Configured() {
		return nil
	}
	return &Runtime{
		config: c, asking: tool.NewRunner(commandTimeout), unloading: tool.NewRunner(unloadTimeout),
		// Neither a proxy nor a redirect may take a request elsewhere.
		http: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	}
}

// Answer is what the runtime has on the GPU.
type Answer struct {
	lease.Models
	// Memory is what the runtime says that its models use, if it says.
	Memory lease.MiB
	// Down says that nothing listens at Ollama's URL.
	Down bool
	// ollama names the models that Ollama has loaded.
	ollama []string
}

// Confirm asks again after a slow probe, during which a model may have been loaded. Only "no model" can end a hold.
// A runtime that is slow itself is not asked again, for that would outdate the probe.
func (r *Runtime) Confirm(ctx context.Context, a Answer) Answer {
	const moment = lease.ProbeLife / 2
	if a.State == lease.NoModel && time.Since(a.Answered) > moment && a.Answered.Sub(a.Asked) < moment {
		return r.Ask(ctx)
	}
	return a
}

// Ask returns within a few seconds. A nil Runtime answers that there is none.
func (r *Runtime) Ask(ctx context.Context) Answer {
	var a Answer
	if r == nil {
		return a
	}
	a.Asked = time.Now()
	err := r.askOllama(ctx, &a)
	a.Down = refused(err) && r.config.Command == ""
	loaded := a.ollama
	if r.config.Command != "" {
		out, failure := r.asking.RunLine(ctx, r.config.Command)
		if err = errors.Join(err, failure); failure == nil {
			loaded = append(strings.FieldsFunc(strings.TrimSpace(out), func(r rune) bool { return r == '\n' || r == '\r' }), loaded...)
		}
	}
	switch a.Answered = time.Now(); {
	case len(loaded) > 0:
		a.State, a.Detail = lease.ModelLoaded, fmt.Sprintf("%.200s", strings.Join(loaded, ", "))
	case err != nil:
		a.State, a.Detail = lease.NoAnswer, err.Error()
	default:
		a.State = lease.NoModel
	}
	return a
}

func refused(err error) bool {
	const onWindows syscall.Errno = 10061 // WSAECONNREFUSED
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, onWindows)
}

func (r *Runtime) askOllama(ctx context.Context, a *Answer) error {
	if r.config.Ollama == "" {
		return nil
	}
	body, err := r.call(ctx, askTimeout, http.MethodGet, "/api/ps", nil)
	if err != nil {
		return err
	}
	// expires_at is not read: for a model that is kept for ever, it lies beyond what nanoseconds can count.
	var reply struct {
		Models []struct {
			Name string `json:"name"`
			VRAM *int64 `json:"size_vram"`
		} `json:"models"`
	}
	if json.Unmarshal(body, &reply) != nil || reply.Models == nil {
		return fmt.Errorf("%s/api/ps gave no list of models", r.config.Ollama)
	}
	for _, model := range reply.Models {
		if model.VRAM != nil && *model.VRAM == 0 {
			continue // it runs on the CPU
		}
		if a.ollama = append(a.ollama, model.Name); model.VRAM != nil {
			a.Memory += lease.MiB(*model.VRAM >> 20)
		}
	}
	return nil
}

// Unload asks the runtime to drop what it reported. That can take minutes to happen.
func (r *Runtime) Unload(ctx context.Context, loaded Answer) (err error) {
	for _, name := range loaded.ollama {
		// Without keep_alive, the same call loads the model.
		request, _ := json.Marshal(struct {
			Model     string `json:"model"`
			KeepAlive int    `json:"keep_alive"`
		}{Model: name})
		_, failure := r.call(ctx, unloadTimeout, http.MethodPost, "/api/generate", request)
		err = errors.Join(err, failure)
	}
	if r.config.UnloadCommand != "" {
		_, failure := r.unloading.RunLine(ctx, r.config.UnloadCommand)
		err = errors.Join(err, failure)
	}
	return err
}

func (r *Runtime) call(ctx context.Context, timeout time.Duration, method, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, r.config.Ollama+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := r.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s%s answered %s", r.config.Ollama, path, response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, largestReply))
}
