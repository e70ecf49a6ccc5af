package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// testAgent is the SDK's own client, with a real dibs mcp.
type testAgent struct {
	*mcp.ClientSession
	box    *box
	server *exec.Cmd
}

func (b *box) agent(argv ...string) testAgent {
	b.t.Helper()
	if argv == nil {
		argv = []string{"dibs", "mcp"}
	}
	a := testAgent{box: b, server: b.command(argv...)}
	var err error
	a.ClientSession, err = mcp.NewClient(&mcp.Implementation{Name: "Some Agent"}, nil).Connect(b.t.Context(), &mcp.CommandTransport{Command: a.server, TerminateDuration: patience}, nil)
	must(b.t, err)
	b.t.Cleanup(func() { _ = a.Close() })
	return a
}

// result has the fields of every tool's.
type result struct {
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

func (a testAgent) send(tool, arguments string) (text string, failed bool) {
	a.box.t.Helper()
	reply, err := a.CallTool(a.box.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage("{" + arguments + "}")})
	must(a.box.t, err)
	if reply.IsError {
		return reply.Content[0].(*mcp.TextContent).Text, true
	}
	data, err := json.Marshal(reply.StructuredContent)
	must(a.box.t, err)
	return string(data), false
}

func (a testAgent) call(tool, arguments string) (r result) {
	a.box.t.Helper()
	text, failed := a.send(tool, arguments)
	equal(a.box.t, "the failure of "+tool+" ("+text+")", failed, false)
	must(a.box.t, json.Unmarshal([]byte(text), &r))
	return r
}

func (a testAgent) refused(tool, arguments string, parts ...string) {
	a.box.t.Helper()
	text, failed := a.send(tool, arguments)
	equal(a.box.t, "the failure of "+tool+" ("+text+")", failed, true)
	contains(a.box.t, text, parts...)
}

func TestAgentHasNineTypedToolsThatNameTheThreeVerdicts(t *testing.T) {
	a := newBox(t).agent()
	var names []string
	for tool, err := range a.Tools(t.Context(), nil) {
		must(t, err)
		schema, err := json.Marshal(tool.OutputSchema)
		must(t, err)
		if names = append(names, tool.Name); tool.Name != "logs" {
			contains(t, string(schema), `"enum":["alive","dead","undecidable"`)
		}
	}
	equal(t, "the tools", strings.Join(names, " "), "cancel check extend logs release reserve status submit wait")
	for arguments, want := range map[string]string{`"for":"2"`: "unit", `"for":"0s"`: "longer than 0", `"mem":"8"`: "size", `"gpus":2`: "IMPOSSIBLE", `"gpus":"two"`: "gpus", `"force":true`: "force"} {
		a.refused("reserve", arguments, want)
	}
	a.refused("submit", `"command":[]`, "no command")
	a.refused("submit", `"command":["no-such-program"]`, "not found")
	a.refused("wait", `"job":"0000"`, "JOB_NOT_FOUND")
	a.refused("status", `"box":"nowhere"`, "no box")
	a.refused("extend", `"for":"1h"`, "no such reservation")
}

func TestTwoAgentsOfOneUserTakeTurnsAndKeepTheirPlaces(t *testing.T) {
	b := newBox(t)
	first, second := b.agent(), b.agent()
	equal(t, "the check", first.call("check", "").Answer, "free")
	held := first.call("reserve", `"for":"10m","note":"200 rows"`)
	equal(t, "the grant", fmt.Sprintln(held.Answer, held.Environment["CUDA_VISIBLE_DEVICES"], held.Environment["DIBS_LANE"]), fmt.Sprintf("granted 0 Some-Agent-%d\n", first.server.Process.Pid))
	equal(t, "the checks", first.call("check", "").Answer+" "+second.call("check", "").Answer, "yours taken")
	b.with("DIBS_LANE="+held.Lane).dibs(0, "run", "--no-wait", "--", "true")
	equal(t, "the extension", first.call("extend", `"for":"1h"`).Holds[0].Deadline.Sub(held.Deadline), time.Hour)

	second.refused("release", `"hold":"`+held.Hold+`"`, "NOT_ALLOWED")
	equal(t, "the holds that the other gave back", len(second.call("release", "").Holds), 0)
	refusal := second.call("reserve", `"wait":"0s"`)
	equal(t, "the refusal", fmt.Sprintln(refusal.Answer, refusal.Blockers[0].Holders[0].Verdict, b.queue()), "taken alive \n")
	b.await("it is told its place", func() bool { return second.call("reserve", `"wait":"50ms"`).Position == 1 })
	b.enqueue("later")
	equal(t, "the place of a reworded request", second.call("reserve", `"wait":"50ms","note":"again","for":"2h"`).Position, 1)
	equal(t, "the queue", b.queue(), refusal.Lane+" later")

	first.call("release", `"hold":"`+held.Hold[:4]+`"`)
	b.stillWaits("later")
	equal(t, "the next call", second.call("reserve", "").Answer, "granted")
	equal(t, "a request", first.call("reserve", `"wait":"50ms"`).Answer, "waiting")
	equal(t, "the requests withdrawn", first.call("release", "").Withdrawn, 1)
	equal(t, "the queue", b.queue(), "later")
}

func TestAgentIsToldThatUndecidableIsNotFreeAndNotHowToForceIt(t *testing.T) {
	b := newBox(t)
	b.write("gpu.lock", "lane=harness\n")
	b.dibs(0, "legacy", "import", "gpu.lock")
	a := b.agent()
	for tool, arguments := range map[string]string{"status": "", "check": "", "reserve": `"wait":"0s"`} {
		text, _ := a.send(tool, arguments)
		contains(t, text, `"verdict":"undecidable"`)
		equal(t, "an answer of "+tool+" other than undecidable", tool != "status" && !strings.Contains(text, `"answer":"undecidable"`), false)
		equal(t, "a remedy in "+text, strings.Contains(text, "--force"), false)
	}
	b.await("one who waits is told too", func() bool { return a.call("reserve", `"wait":"50ms"`).Answer == "undecidable" })
	a.call("release", "")
	b.dibs(0, "stop")
	equal(t, "the check with no coordinator", b.with("DIBS_AUTOSTART=false").agent().call("check", "").Answer, "undecidable")
}

func TestReservationEndsWithItsAgent(t *testing.T) {
	t.Parallel()
	kill := func(a testAgent) {
		p, err := holder.Identify(lease.PID(a.server.Process.Pid))
		must(a.box.t, err)
		a.box.kill(p)
	}
	for name, c := range map[string]struct {
		argv []string
		end  func(testAgent)
	}{
		"it closes":            {nil, func(a testAgent) { must(a.box.t, a.Close()) }},
		"the server is killed": {nil, kill},
		// The shell is the agent here, and the pipe stays open.
		"it is killed": {[]string{"sh", "-c", "dibs mcp; exit"}, kill},
		"no coordinator runs": {nil, func(a testAgent) {
			a.box.crash()
			kill(a)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			a := b.agent(c.argv...)
			a.call("reserve", `"for":"1d"`)
			equal(t, "what it is told that it has", strings.Contains(fmt.Sprint(a.send("reserve", `"wait":"1ms"`)), "also_holding"), true)
			b.dibs(0, "stop")
			b.awaitState(0, lease.CardHeld)
			c.end(a)
			b.dibs(0, "run", "--", "true")
			equal(t, "the end", b.history()[0].Reason, "the process that made it has ended")
		})
	}
}

func TestServerEndsWhenStdinClosesInTheMiddleOfACall(t *testing.T) {
	b := newBox(t)
	b.hold("first")
	command := b.command("dibs", "mcp", "--lane", "agent")
	stdin, err := command.StdinPipe()
	must(t, err)
	server := b.spawn(command)
	fmt.Fprintln(stdin, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"old","version":"1"}}}`)
	fmt.Fprintln(stdin, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	fmt.Fprintln(stdin, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"reserve","arguments":{"wait":"1d"}}}`)
	b.stillWaits("agent")
	must(t, stdin.Close())
	server.exits(0)
	b.await("the queue is empty", func() bool { return b.queue() == "" })
}

func TestWorkThatAnAgentLeavesRunningKeepsTheCard(t *testing.T) {
	b := newProbedBox(t)
	a := b.agent()
	a.call("reserve", `"gpu":"0"`)
	b.computes("GPU-aaaa", b.outsider("training").Process)
	must(t, a.Close())
	b.await("the reservation is overdue", func() bool { return b.card(0).Holders[0].Overdue })
	b.enqueue("next", "--gpu", "0", "--despite-busy")
	b.write("tools/apps", "")
	b.started("next")
}

func TestWorkerWithNoGPUMemoryYetKeepsItsAgentsReservation(t *testing.T) {
	t.Parallel()
	for name, newBox := range map[string]func(*testing.T) *box{
		"probed":   func(t *testing.T) *box { return newProbedBox(t) },
		"unprobed": func(t *testing.T) *box { return newBox(t) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			a := b.agent()
			hold := a.call("reserve", `"gpu":"0"`).Hold
			b.with("DIBS_HOLD="+hold).outsider("worker", "-child", "hidden")
			child := b.started("worker-child")
			b.enqueue("next", "--gpu", "0")
			keptBy := func(p lease.Process) {
				b.await("the status names the worker", func() bool {
					b.notStarted("next")
					return strings.Contains(b.card(0).Reason, fmt.Sprintf("has ended, but pid %d (job)", p.PID))
				})
			}

			must(t, a.server.Process.Kill())
			keptBy(b.started("worker").Process)
			b.crash()
			keptBy(b.started("worker").Process)
			// Its child has no environment.
			b.end("worker")
			keptBy(child.Process)
			b.end("worker-child")
			b.startsAlone("next")
		})
	}
}

func TestWorkerDoesNotKeepItsAgentsReservationPastTheDeadline(t *testing.T) {
	b := newBox(t)
	a := b.agent()
	b.with("DIBS_HOLD=" + a.call("reserve", `"for":"2s"`).Hold).outsider("editor")
	must(t, a.Close())
	b.dibs(0, "run", "--", "true")
	equal(t, "the end", b.history()[0].Reason, "its deadline passed")
}

func TestAgentSubmitsWaitsReadsAndCancels(t *testing.T) {
	b := newBox(t, "WORD=old")
	must(t, os.Mkdir(b.path("folder"), 0o755))
	const script = `"id":"key","dir":"folder","env":{"WORD":"naïve"},"command":["sh","-c","echo $WORD ${PWD##*/} $DIBS_GPUS; printf '\\377' >&2; dibs report-check --name unit --status pass; exit 3"]`
	a := b.agent()
	a.call("submit", script)
	done := a.call("wait", `"job":"key"`)
	equal(t, "the result", fmt.Sprintln(done.Finished, done.Job.State, *done.Job.ExitCode, done.Job.Checks[0].Name, done.Tail), "true failed 3 unit \ufffd\n")
	equal(t, "the log", a.call("logs", `"job":"key"`).Text, "naïve folder atlas/0\n")
	equal(t, "its end", a.call("logs", `"job":"key","limit":8`).Text, "atlas/0\n")
	equal(t, "a part from the start", a.call("logs", `"job":"key","offset":0,"limit":4`).NextOffset, 4)
	equal(t, "its stderr", a.call("logs", `"job":"key","stream":"stderr"`).Text, "\ufffd")

	running := a.call("submit", fmt.Sprintf(`"command":["job",%q,"long"],"timeout":"1h"`, b.jobs)).Job.ID
	b.started("long")
	equal(t, "the check beside its own job", a.call("check", "").Answer, "taken")
	must(t, a.Close())
	next := b.agent()
	equal(t, "that the key names the same job", next.call("submit", script).Unchanged, true)
	name := fmt.Sprintf(`"job":%q`, running)
	equal(t, "the verdict on the job of an agent that has ended", *next.call("wait", name+`,"wait":"0s"`).Job.Verdict, lease.Alive)
	next.call("cancel", name)
	equal(t, "the state", next.call("wait", name).Job.State, lease.Cancelled)
}
