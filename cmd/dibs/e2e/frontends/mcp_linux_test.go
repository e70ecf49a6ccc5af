package frontends

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestAgentHasTypedToolsThatNameTheThreeVerdicts(t *testing.T) {
	a := harness.NewBox(t).Agent()
	var names []string
	for tool, err := range a.Tools(t.Context(), nil) {
		harness.Must(t, err)
		schema, err := json.Marshal(tool.OutputSchema)
		harness.Must(t, err)
		if names = append(names, tool.Name); !slices.Contains([]string{"logs", "retry", "update"}, tool.Name) {
			harness.Contains(t, string(schema), `"enum":["alive","dead","undecidable"`)
		}
	}
	harness.Equal(t, "the tools", strings.Join(names, " "), "cancel check extend jobs logs release reserve retry status submit update wait")
	for arguments, want := range map[string]string{`"for":"2"`: "unit", `"for":"0s"`: "longer than 0", `"mem":"8"`: "size", `"gpus":2`: "IMPOSSIBLE", `"gpus":"two"`: "gpus", `"force":true`: "force"} {
		a.Refused("reserve", arguments, want)
	}
	a.Refused("submit", `"command":[]`, "no command")
	a.Refused("submit", `"command":["no-such-program"]`, "not found")
	a.Refused("wait", `"job":"0000"`, "JOB_NOT_FOUND")
	a.Refused("status", `"box":"nowhere"`, "no box")
	a.Refused("extend", `"for":"1h"`, "no such reservation")
}

func TestTwoAgentsOfOneUserTakeTurnsAndKeepTheirPlaces(t *testing.T) {
	b := harness.NewBox(t)
	first, second := b.Agent(), b.Agent()
	harness.Equal(t, "the check", first.Call("check", "").Answer, "free")
	held := first.Call("reserve", `"for":"10m","note":"200 rows"`)
	harness.Equal(t, "the grant", fmt.Sprintln(held.Answer, held.Environment["CUDA_VISIBLE_DEVICES"], held.Environment["DIBS_LANE"]), fmt.Sprintf("granted 0 Some-Agent-%d\n", first.Server.Process.Pid))
	harness.Equal(t, "the checks", first.Call("check", "").Answer+" "+second.Call("check", "").Answer, "yours taken")
	b.With("DIBS_LANE="+held.Lane).Dibs(0, "run", "--no-wait", "--", "true")
	harness.Equal(t, "the extension", first.Call("extend", `"for":"1h"`).Holds[0].Deadline.Sub(held.Deadline), time.Hour)

	second.Refused("release", `"hold":"`+held.Hold+`"`, "NOT_ALLOWED")
	harness.Equal(t, "the holds that the other gave back", len(second.Call("release", "").Holds), 0)
	refusal := second.Call("reserve", `"wait":"0s"`)
	harness.Equal(t, "the refusal", fmt.Sprintln(refusal.Answer, refusal.Blockers[0].Holders[0].Verdict, b.Queue()), "taken alive \n")
	b.Await("it is told its place", func() bool { return second.Call("reserve", `"wait":"50ms"`).Position == 1 })
	b.Enqueue("later")
	harness.Equal(t, "the place of a reworded request", second.Call("reserve", `"wait":"50ms","note":"again","for":"2h"`).Position, 1)
	harness.Equal(t, "the queue", b.Queue(), refusal.Lane+" later")

	first.Call("release", `"hold":"`+held.Hold[:4]+`"`)
	b.StillWaits("later")
	harness.Equal(t, "the next call", second.Call("reserve", "").Answer, "granted")
	harness.Equal(t, "a request", first.Call("reserve", `"wait":"50ms"`).Answer, "waiting")
	harness.Equal(t, "the requests withdrawn", first.Call("release", "").Withdrawn, 1)
	harness.Equal(t, "the queue", b.Queue(), "later")
}

func TestAgentIsToldThatUndecidableIsNotFreeAndNotHowToForceIt(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("gpu.lock", "lane=harness\n")
	b.Dibs(0, "legacy", "import", "gpu.lock")
	a := b.Agent()
	for tool, arguments := range map[string]string{"status": "", "check": "", "reserve": `"wait":"0s"`} {
		text, _ := a.Send(tool, arguments)
		harness.Contains(t, text, `"verdict":"undecidable"`)
		harness.Equal(t, "an answer of "+tool+" other than undecidable", tool != "status" && !strings.Contains(text, `"answer":"undecidable"`), false)
		harness.Equal(t, "a remedy in "+text, strings.Contains(text, "--force"), false)
	}
	b.Await("one who waits is told too", func() bool { return a.Call("reserve", `"wait":"50ms"`).Answer == "undecidable" })
	a.Call("release", "")
	b.Dibs(0, "stop")
	harness.Equal(t, "the check with no coordinator", b.With("DIBS_AUTOSTART=false").Agent().Call("check", "").Answer, "undecidable")
}

func TestReservationEndsWithItsAgent(t *testing.T) {
	t.Parallel()
	kill := func(a harness.Agent) {
		p, err := holder.Identify(lease.PID(a.Server.Process.Pid))
		harness.Must(a.Box.T, err)
		a.Box.Kill(p)
	}
	for name, c := range map[string]struct {
		argv []string
		end  func(harness.Agent)
	}{
		"it closes":            {nil, func(a harness.Agent) { harness.Must(a.Box.T, a.Close()) }},
		"the server is killed": {nil, kill},
		// The shell is the agent here, and the pipe stays open.
		"it is killed": {[]string{"sh", "-c", "dibs mcp; exit"}, kill},
		"no coordinator runs": {nil, func(a harness.Agent) {
			a.Box.Crash()
			kill(a)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := harness.NewBox(t)
			a := b.Agent(c.argv...)
			a.Call("reserve", `"for":"1d"`)
			harness.Equal(t, "what it is told that it has", strings.Contains(fmt.Sprint(a.Send("reserve", `"wait":"1ms"`)), "also_holding"), true)
			b.Dibs(0, "stop")
			b.AwaitState(0, lease.CardHeld)
			c.end(a)
			b.Dibs(0, "run", "--", "true")
			harness.Equal(t, "the end", b.History()[0].Reason, "the process that made it has ended")
		})
	}
}

func TestServerEndsWhenStdinClosesInTheMiddleOfACall(t *testing.T) {
	b := harness.NewBox(t)
	b.Hold("first")
	command := b.Command("dibs", "mcp", "--lane", "agent")
	stdin, err := command.StdinPipe()
	harness.Must(t, err)
	server := b.Spawn(command)
	fmt.Fprintln(stdin, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"old","version":"1"}}}`)
	fmt.Fprintln(stdin, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	fmt.Fprintln(stdin, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"reserve","arguments":{"wait":"1d"}}}`)
	b.StillWaits("agent")
	harness.Must(t, stdin.Close())
	server.Exits(0)
	b.Await("the queue is empty", func() bool { return b.Queue() == "" })
}

func TestWorkThatAnAgentLeavesRunningKeepsTheCard(t *testing.T) {
	b := harness.NewProbedBox(t)
	a := b.Agent()
	a.Call("reserve", `"gpu":"0"`)
	b.Computes("GPU-aaaa", b.Outsider("training").Process)
	harness.Must(t, a.Close())
	b.Await("the reservation is overdue", func() bool { return b.Card(0).Holders[0].Overdue })
	b.Enqueue("next", "--gpu", "0", "--despite-busy")
	b.Write("tools/apps", "")
	b.Started("next")
}

func TestWorkerWithNoGPUMemoryYetKeepsItsAgentsReservation(t *testing.T) {
	t.Parallel()
	for name, newBox := range map[string]func(*testing.T) *harness.Box{
		"probed":   func(t *testing.T) *harness.Box { return harness.NewProbedBox(t) },
		"unprobed": func(t *testing.T) *harness.Box { return harness.NewBox(t) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			a := b.Agent()
			hold := a.Call("reserve", `"gpu":"0"`).Hold
			b.With("DIBS_HOLD="+hold).Outsider("worker", "-child", "hidden")
			child := b.Started("worker-child")
			b.Enqueue("next", "--gpu", "0")
			keptBy := func(p lease.Process) {
				b.Await("the status names the worker", func() bool {
					b.NotStarted("next")
					return strings.Contains(b.Card(0).Reason, fmt.Sprintf("has ended, but pid %d (job)", p.PID))
				})
			}

			harness.Must(t, a.Server.Process.Kill())
			keptBy(b.Started("worker").Process)
			b.Crash()
			keptBy(b.Started("worker").Process)
			// Its child has no environment.
			b.End("worker")
			keptBy(child.Process)
			b.End("worker-child")
			b.StartsAlone("next")
		})
	}
}

func TestWorkerDoesNotKeepItsAgentsReservationPastTheDeadline(t *testing.T) {
	b := harness.NewBox(t)
	a := b.Agent()
	b.With("DIBS_HOLD=" + a.Call("reserve", `"for":"2s"`).Hold).Outsider("editor")
	harness.Must(t, a.Close())
	b.Dibs(0, "run", "--", "true")
	harness.Equal(t, "the end", b.History()[0].Reason, "its deadline passed")
}

func TestAgentSubmitsWaitsReadsAndCancels(t *testing.T) {
	b := harness.NewBox(t, "WORD=old")
	harness.Must(t, os.Mkdir(b.Path("folder"), 0o755))
	const script = `"id":"key","dir":"folder","env":{"WORD":"naïve"},"command":["sh","-c","echo $WORD ${PWD##*/} $DIBS_GPUS; printf '\\377' >&2; dibs report-check --name unit --status pass; exit 3"]`
	a := b.Agent()
	a.Call("submit", script)
	done := a.Call("wait", `"job":"key"`)
	harness.Equal(t, "the result", fmt.Sprintln(done.Finished, done.Job.State, *done.Job.ExitCode, done.Job.Checks[0].Name, done.Tail), "true failed 3 unit \ufffd\n")
	harness.Equal(t, "the log", a.Call("logs", `"job":"key"`).Text, "naïve folder atlas/0\n")
	harness.Equal(t, "its end", a.Call("logs", `"job":"key","limit":8`).Text, "atlas/0\n")
	harness.Equal(t, "a part from the start", a.Call("logs", `"job":"key","offset":0,"limit":4`).NextOffset, 4)
	harness.Equal(t, "its stderr", a.Call("logs", `"job":"key","stream":"stderr"`).Text, "\ufffd")

	running := a.Call("submit", fmt.Sprintf(`"command":["job",%q,"long"],"timeout":"1h"`, b.Jobs)).Job.ID
	b.Started("long")
	harness.Equal(t, "the check beside its own job", a.Call("check", "").Answer, "taken")
	harness.Must(t, a.Close())
	next := b.Agent()
	harness.Equal(t, "that the key names the same job", next.Call("submit", script).Unchanged, true)
	name := fmt.Sprintf(`"job":%q`, running)
	harness.Equal(t, "the verdict on the job of an agent that has ended", *next.Call("wait", name+`,"wait":"0s"`).Job.Verdict, lease.Alive)
	next.Call("cancel", name)
	harness.Equal(t, "the state", next.Call("wait", name).Job.State, lease.Cancelled)
}

func TestAgentRunsAGridAndRetriesWhatFailed(t *testing.T) {
	b := harness.NewBox(t)
	a := b.Agent()
	a.Call("submit", `"id":"grid","dir":"`+b.Dir+`","command":["test","-e","{name}"],"params":[{"name":"name","values":[".","late"]}]`)
	harness.Equal(t, "the counts", a.Call("wait", `"job":"grid"`).Job.Counts.String(), "1 succeeded, 1 failed")
	b.Write("late", "")
	a.Call("retry", `"job":"grid"`)
	harness.Equal(t, "the counts", a.Call("wait", `"job":"grid"`).Job.Counts.String(), "2 succeeded")
}
