package frontends

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

// fits checks the size of a whole result as it is sent.
func fits(a harness.Agent, tool, arguments string, most int, parts ...string) {
	t := a.Box.T
	t.Helper()
	reply, err := a.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage("{" + arguments + "}")})
	harness.Must(t, err)
	data, err := json.Marshal(mcp.CallToolResult{Content: reply.Content, StructuredContent: reply.StructuredContent})
	harness.Must(t, err)
	t.Logf("%s takes %d bytes", tool, len(data))
	if len(data) > most {
		t.Errorf("%s takes %d bytes, want at most %d: %s", tool, len(data), most, data)
	}
	harness.Contains(t, reply.Content[0].(*mcp.TextContent).Text, parts...)
}

func TestBriefResultsStaySmallWith64HeldCards(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=64")
	for i := range 64 {
		b.Reserve("--for", "5h", "--lane", fmt.Sprint("claude-code-", 41200+i), "--note", "fine-tuning the judge\non 200 rows of the new split")
	}
	a := b.Agent("dibs", "mcp", "--brief")
	fits(a, "check", "", 1200, "taken: atlas/0 is reserved by lane claude-code-41200", "64 held")
	fits(a, "status", "", 6000, "cards: 64 held", "atlas/63 held: claude-code-41263")
	harness.Contains(t, a.Text("submit", `"command":["true"],"id":"late"`), "queued")
	fits(a, "wait", `"job":"late","wait":"0s"`, 250, "queued")

	var whole harness.ToolResult
	harness.Must(t, json.Unmarshal([]byte(a.Text("wait", `"job":"late","wait":"0s","detail":true`)), &whole))
	harness.Equal(t, "the key in the detail", whole.Job.Key, "late")
}

func TestBriefLogsShowWhatATerminalWould(t *testing.T) {
	b := harness.NewBox(t)
	var bar strings.Builder
	for step := range 3001 {
		fmt.Fprintf(&bar, "\r\x1b[32m%3d%%|%s|\x1b[0m %d/3000 [00:12<00:30, 81.2it/s]", step/30, strings.Repeat("█", step/300), step)
	}
	b.Write("bar", "start\r\n"+bar.String()+"\nloss 0.25\n")
	a := b.Agent("dibs", "mcp", "--brief")
	a.Text("submit", `"command":["script","bar"],"script":"cat $1; cat $1 >&2; exit 3","id":"bar"`)
	const shown = "start\n100%|██████████| 3000/3000 [00:12<00:30, 81.2it/s]\nloss 0.25\n"
	fits(a, "wait", `"job":"bar"`, 1200, "failed: it exited with code 3", shown)
	fits(a, "logs", `"job":"bar"`, 1200, "offset 0,", "finished\n"+shown)
	harness.Contains(t, a.Text("logs", `"job":"bar","offset":0,"limit":10`), "next_offset 7,")
	harness.Contains(t, a.Text("logs", `"job":"bar","detail":true`), `\r\u001b[32m100%`)
	harness.Contains(t, b.Agent().Call("logs", `"job":"bar"`).Text, "\r\x1b[32m100%")
}

func TestAgentListsAndChangesJobs(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	a := b.Agent("dibs", "mcp", "--brief")
	harness.Equal(t, "the list", a.Text("jobs", ""), "no jobs")
	a.Text("submit", `"command":["sh","-c","echo $DIBS_GPUS","{lr}"],"id":"grid","params":[{"name":"lr","values":["1","2"]}],"paused":true,"output":"out.{task}"`)
	a.Text("submit", `"command":["true"],"id":"later","begin":"+2h"`)
	harness.Contains(t, a.Text("jobs", `"state":["queued"],"limit":1`), "there are more")
	harness.Equal(t, "the update", a.Text("update", `"job":"grid","gpus":2,"mem":"0","paused":false`), "done")
	harness.Contains(t, a.Text("wait", `"job":"grid"`), "2 succeeded")
	harness.Equal(t, "the output", b.Read("out.1"), "atlas/0,atlas/1\n")
	harness.Contains(t, a.Text("jobs", `"array":"grid"`), "lr:2", "succeeded")
	harness.Equal(t, "the lines about one", strings.Count(a.Text("jobs", `"grep":"later","since":"1h"`), "\n"), 0)
	harness.Contains(t, a.Text("cancel", `"job":"later","queued_only":true`), "cancelled")
}

func TestWrongArgumentIsToldTheRightOne(t *testing.T) {
	b := harness.NewBox(t)
	for _, a := range []harness.Agent{b.Agent(), b.Agent("dibs", "mcp", "--brief")} {
		a.Refused("wait", `"job_id":"x"`, "INVALID_REQUEST", `no argument "job_id"; use job`)
		a.Refused("wait", `"job":"x","timeout":"1m"`, "use wait")
		a.Refused("wait", "", "wait needs job, which is a string")
		a.Refused("reserve", `"duration":"1h"`, "use for")
		a.Refused("reserve", `"min-mem":"8G"`, "use min_mem")
		a.Refused("reserve", `"gpu":0`, "gpu must be a string")
		a.Refused("reserve", `"colour":"red"`, "it takes all_gpus, box")
		a.Refused("submit", `"command":"python train.py"`, "command must be a list of strings")
		a.Refused("logs", `"job":"x","stream":"err"`, `out of ["stdout","stderr"]`)
	}
}

func TestLongCallReportsProgressAndThenAFreshReason(t *testing.T) {
	b := harness.NewBox(t)
	b.Reserve("--for", "1h", "--lane", "judge")
	progress := make(chan float64, 100)
	options := &mcp.ClientOptions{ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { progress <- r.Params.Progress }}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "patient"}, options).Connect(t.Context(), &mcp.CommandTransport{Command: b.Command("dibs", "mcp", "--brief")}, nil)
	harness.Must(t, err)
	t.Cleanup(func() { _ = session.Close() })

	ctx, cancel := context.WithCancel(t.Context())
	gaveUp := make(chan error)
	go func() {
		params := &mcp.CallToolParams{Name: "reserve", Arguments: json.RawMessage(`{"wait":"1h"}`)}
		params.SetProgressToken("token")
		_, err := session.CallTool(ctx, params)
		gaveUp <- err
	}()
	b.Await("progress has come twice", func() bool { return len(progress) >= 2 })
	harness.Equal(t, "that it rises", <-progress < <-progress, true)
	cancel()
	harness.Equal(t, "that the call was given up", errors.Is(<-gaveUp, context.Canceled), true)

	a := harness.Agent{ClientSession: session, Box: b}
	harness.Equal(t, "that the age is one of now", regexp.MustCompile(`^waiting, .* for ([3-9]|\d\d)s`).MatchString(a.Text("reserve", `"wait":"1s"`)), true)
}

func TestAgentNeverQueuesBehindItsOwnReservation(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	a := b.Agent()
	first := a.Call("reserve", "")
	harness.Equal(t, "the answer while another card is free", a.Call("reserve", "").Answer, "granted")
	for _, arguments := range []string{"", `"gpus":2`, `"gpu":"0"`, `"all_gpus":true`} {
		again := a.Call("reserve", arguments)
		harness.Equal(t, "the answer and the queue", again.Answer+b.Queue(), "taken")
		harness.Contains(t, again.Reason, "your own reservation "+first.Hold)
	}

	text, _ := a.Send("release", fmt.Sprintf(`"hold":%q`, first.Hold))
	harness.Contains(t, text, `"released":true`, `"verdict":"dead"`, "you have released it")
	b.AwaitState(0, lease.CardFree)
	b.Reserve("--for", "1h")
	harness.Equal(t, "the answer behind another", a.Call("reserve", `"wait":"1s"`).Answer, "waiting")
}
