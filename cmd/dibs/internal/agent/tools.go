package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// effect tells a client which tools to ask its user about.
type effect int

const (
	reads effect = iota
	adds
	ends
)

// result is a tool's. A brief server gives its summary, unless the call asks for detail.
type result interface{ summary() string }

// call is what a tool knows of its caller, beside its arguments.
type call struct {
	// lane is the agent's own.
	lane  string
	brief bool
}

// add registers a tool.
func add[In any, Out result](s *session, does effect, name, description string, serve func(context.Context, call, In) (Out, error)) error {
	input, err1 := schemaOf[In]()
	output, err2 := schemaOf[Out]()
	if err := errors.Join(err1, err2); err != nil {
		return fmt.Errorf("cannot describe the tool %s: %w", name, err)
	}
	s.inputs[name] = input
	hints := &mcp.ToolAnnotations{ReadOnlyHint: does == reads, DestructiveHint: new(does == ends), OpenWorldHint: new(false)}
	tool := &mcp.Tool{Name: name, Description: description, InputSchema: input, Annotations: hints}
	if !s.Brief {
		tool.OutputSchema = output
		mcp.AddTool(s.server, tool, func(ctx context.Context, request *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
			out, err := serve(ctx, call{lane: s.laneOf(request)}, in)
			return nil, out, explain(err)
		})
		return nil
	}
	input.Properties["detail"] = &jsonschema.Schema{Type: "boolean", Description: "give all, as JSON"}
	// With no type of result, the SDK sends no structured copy.
	mcp.AddTool(s.server, tool, func(ctx context.Context, request *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		var asks struct{ Detail bool }
		_ = json.Unmarshal(request.Params.Arguments, &asks) // there may be none
		out, err := serve(ctx, call{lane: s.laneOf(request), brief: !asks.Detail}, in)
		var text strings.Builder
		switch {
		case err != nil:
		case asks.Detail:
			err = render.JSON(&text, out)
		default:
			text.WriteString(out.summary())
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text.String()}}}, nil, explain(err)
	})
	return nil
}

// aroundTools does what all calls need: it checks the arguments, names the lane, reports progress, and adds the lane's notices.
func (s *session) aroundTools(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, received mcp.Request) (mcp.Result, error) {
		request, isCall := received.(*mcp.CallToolRequest)
		if !isCall || s.inputs[request.Params.Name] == nil {
			return next(ctx, method, received)
		}
		if err := checkArguments(request.Params.Name, s.inputs[request.Params.Name], request.Params.Arguments); err != nil {
			refusal := &mcp.CallToolResult{}
			refusal.SetError(explain(err))
			return refusal, nil
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.life, cancel)()
		var progress sync.WaitGroup
		progress.Go(func() { reportProgress(ctx, request) })

		reply, err := next(client.As(ctx, s.callerIn(s.laneOf(request)), s.hear), method, received)
		abandoned := ctx.Err() != nil
		cancel()
		progress.Wait()
		if done, ok := reply.(*mcp.CallToolResult); ok && done != nil && !abandoned {
			for _, notice := range s.takeNews() {
				done.Content = append(done.Content, &mcp.TextContent{Text: "notice: " + render.Text(notice)})
			}
		}
		return reply, err
	}
}

// reportProgress keeps a client waiting that would give up after a silent minute.
func reportProgress(ctx context.Context, request *mcp.CallToolRequest) {
	token, began := request.Params.GetProgressToken(), time.Now()
	for pause := time.Second; token != nil; pause = min(2*pause, 10*time.Second) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		waited := time.Since(began).Round(time.Second)
		// A client that has gone cancels the call.
		_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: waited.Seconds(), Message: "waiting for " + waited.String()})
	}
}

// laneOf keeps two agents of one user apart. In the same lane, each would take the other's reservation for its own.
func (s *session) laneOf(request *mcp.CallToolRequest) string {
	name := ""
	if info := request.ClientInfo(); info != nil {
		name = strings.Join(strings.Fields(info.Name), "-")
	}
	return cmp.Or(s.Lane, fmt.Sprintf("%.24s-%d", cmp.Or(name, "agent"), os.Getpid()))
}

func (s *session) callerIn(lane string) protocol.Caller {
	return protocol.Caller{Lane: lane, Guard: s.Guard, Agent: true, Listens: true}
}

func (s *session) hear(notice string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.news = append(s.news, notice)
}

func (s *session) takeNews() (news []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	news, s.news = s.news, nil
	return news
}

func explain(err error) error {
	if err == nil {
		return nil
	}
	failure := protocol.AsError(err, protocol.Failed)
	harmless := slices.DeleteFunc(slices.Clone(failure.Remedies), func(remedy string) bool {
		return slices.ContainsFunc([]string{"--force", "kill ", "--despite-busy", "dibs stop", "lab recover"}, func(harm string) bool { return strings.Contains(remedy, harm) })
	})
	return errors.New(strings.Join(append([]string{fmt.Sprintf("%s: %s", failure.Code, failure.Message)}, harmless...), "\n"))
}

func invalid(format string, args ...any) error {
	return protocol.Errorf(protocol.InvalidRequest, format, args...)
}
