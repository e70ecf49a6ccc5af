package harness

import (
	"encoding/json"
	"os/exec"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Agent is the SDK's own client, with a real dibs mcp.
type Agent struct {
	*mcp.ClientSession
	Box    *Box
	Server *exec.Cmd
}

// Agent connects to dibs mcp, or to the server that argv starts.
func (b *Box) Agent(argv ...string) Agent {
	b.T.Helper()
	if argv == nil {
		argv = []string{"dibs", "mcp"}
	}
	a := Agent{Box: b, Server: b.Command(argv...)}
	var err error
	a.ClientSession, err = mcp.NewClient(&mcp.Implementation{Name: "Some Agent"}, nil).Connect(b.T.Context(), &mcp.CommandTransport{Command: a.Server, TerminateDuration: Patience}, nil)
	Must(b.T, err)
	b.T.Cleanup(func() { _ = a.Close() })
	return a
}

// ToolResult has the fields of every tool's.
type ToolResult struct {
	Answer, Lane, Reason, Hold, Text string
	Position, Withdrawn              int
	NextOffset                       int64  `json:"next_offset"`
	Tail                             string `json:"stderr_tail"`
	Finished, Unchanged              bool
	Deadline                         time.Time
	Environment                      map[string]string
	Blockers                         []protocol.Card
	Cards                            json.RawMessage
	Holds                            []protocol.Holder
	Job                              protocol.Job
}

// Send calls a tool. arguments are the members of a JSON object.
func (a Agent) Send(tool, arguments string) (text string, failed bool) {
	a.Box.T.Helper()
	reply, err := a.CallTool(a.Box.T.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage("{" + arguments + "}")})
	Must(a.Box.T, err)
	if reply.IsError {
		return reply.Content[0].(*mcp.TextContent).Text, true
	}
	data, err := json.Marshal(reply.StructuredContent)
	Must(a.Box.T, err)
	return string(data), false
}

// Call calls a tool, which must succeed.
func (a Agent) Call(tool, arguments string) (r ToolResult) {
	a.Box.T.Helper()
	text, failed := a.Send(tool, arguments)
	Equal(a.Box.T, "the failure of "+tool+" ("+text+")", failed, false)
	Must(a.Box.T, json.Unmarshal([]byte(text), &r))
	return r
}

// Refused calls a tool, which must fail with each of parts in its text.
func (a Agent) Refused(tool, arguments string, parts ...string) {
	a.Box.T.Helper()
	text, failed := a.Send(tool, arguments)
	Equal(a.Box.T, "the failure of "+tool+" ("+text+")", failed, true)
	Contains(a.Box.T, text, parts...)
}

// Text calls a tool, which must succeed, and returns all that a model would read.
func (a Agent) Text(tool, arguments string) string {
	a.Box.T.Helper()
	reply, err := a.CallTool(a.Box.T.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage("{" + arguments + "}")})
	Must(a.Box.T, err)
	var parts []string
	for _, content := range reply.Content {
		parts = append(parts, content.(*mcp.TextContent).Text)
	}
	Equal(a.Box.T, "the failure of "+tool+" ("+parts[0]+")", reply.IsError, false)
	return strings.Join(parts, "\n")
}
