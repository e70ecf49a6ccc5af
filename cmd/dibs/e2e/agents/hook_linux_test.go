package agents

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

const passed = "{}\n"

func toolCall(dir, command string) string {
	return fmt.Sprintf(`{"cwd": %q, "tool_name": "Bash", "tool_input": {"command": %q}}`, dir, command)
}

func askHook(b *harness.Box, agent, input string) string {
	b.T.Helper()
	command := b.Command("dibs", "agent", "hook", agent)
	command.Stdin = strings.NewReader(input)
	return b.Spawn(command).Exits(0).Stdout()
}

func TestHookAnswersEachHarnessInItsOwnForm(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("sub/train.py", "import torch\n")
	const claude = `{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"deny","permissionDecisionReason":"dibs: `
	for _, c := range []struct{ agent, input, reply string }{
		{"claude-code", toolCall(b.Path("sub"), "python train.py"), claude},
		{"codex", toolCall(b.Path("sub"), "python train.py"), claude},
		{"gemini", `{"tool_input": {"command": "python train.py", "dir_path": "sub"}}`, `{"decision":"deny","reason":"dibs: `},
		{"cursor", `{"command": "python train.py", "cwd": "", "workspace_roots": ["sub"]}`, `{"permission":"deny","agent_message":"dibs: `},
	} {
		harness.Contains(t, askHook(b, c.agent, c.input), c.reply, "train.py imports torch")
		harness.Equal(t, "the reply to cat", askHook(b, c.agent, strings.Replace(c.input, "python", "cat", 1)), passed)
	}
	harness.Equal(t, "the number of processes left", len(harness.ProcessesOf(b.Dir)), 0)
}

func TestHookPassesWhatItCannotRead(t *testing.T) {
	b := harness.NewBox(t)
	for _, input := range []string{"", "{", "[]", `{"tool_input": 1}`, toolCall(".", "torchrun "+strings.Repeat("x", 4<<20))} {
		harness.Equal(t, "the reply", askHook(b, "codex", input), passed)
	}
	gpu := toolCall(".", "torchrun x.py")
	harness.Equal(t, "the reply inside a hold", askHook(b.With("DIBS_HOLD=1234"), "codex", gpu), passed)
	b.Dibs(harness.ExitFailed, "agent", "hook", "clippy")

	silent, open, err := os.Pipe()
	harness.Must(t, err)
	defer silent.Close()
	defer open.Close()
	command := b.Command("dibs", "agent", "hook", "codex")
	command.Stdin = silent
	harness.Equal(t, "the reply to silence", b.Spawn(command).Exits(0).Stdout(), passed)

	b.Write("home/config.yaml", "nonsense: [")
	harness.Equal(t, "the reply with a bad config", askHook(b, "codex", gpu), passed)
}

// standIn notes its folder, cards, arguments and input, in place of torchrun and python.
const standIn = `#!/bin/sh
echo "${PWD##*/} held=${DIBS_HOLD:+yes} cards=$CUDA_VISIBLE_DEVICES $A$(printf '[%s]' "$@")$([ "$1" != - ] || cat)"
`

func TestCorrectedCommandsRun(t *testing.T) {
	harness.Needs(t, "bash")
	for _, c := range []struct{ command, want string }{
		{`cd sub && CUDA_VISIBLE_DEVICES=7 A=1 torchrun "it's" '$x'`, "sub held=yes cards=0 1[it's][$x]"},
		{`cd sub; export CUDA_VISIBLE_DEVICES=7; torchrun --nproc-per-node 2 2>&1 | tr a-z A-Z > ../out`, "SUB HELD=YES CARDS=0,1 [--NPROC-PER-NODE][2]"},
		{`nohup bash -c "CUDA_VISIBLE_DEVICES=7 torchrun 'a b'" > out 2>/dev/null &`, "held=yes cards=0 [a b]"},
		{"python - <<'E' > out\nimport torch # it's $x\nE", "held=yes cards=0 [-]import torch # it's $x"},
	} {
		t.Run(c.command, func(t *testing.T) {
			b := harness.NewBox(t, "DIBS_CARDS=2")
			b.Write("sub/torchrun", standIn)
			b.Write("sub/python", standIn)
			b = b.With("PATH=" + b.Path("sub") + ":" + os.Getenv("PATH"))
			var reply struct{ Reason string }
			harness.Must(t, json.Unmarshal([]byte(askHook(b, "gemini", toolCall(b.Dir, c.command))), &reply))
			harness.Equal(t, "what the hook ran", b.Read("out"), "")

			submit := between(reply.Reason, "for each run:\n", "\nThen wait") + "\n" + between(reply.Reason, "the output:\n", "\nOr, ")
			for _, corrected := range []string{submit, between(reply.Reason, "a minute:\n", "\nIf this shell")} {
				harness.Equal(t, "the reply to "+corrected, askHook(b, "gemini", toolCall(b.Dir, corrected)), passed)
				b.Write("out", "")
				shell := b.Spawn(b.Command("bash", "-ec", corrected+"\nwait")).Exits(0)
				harness.Contains(t, shell.Stdout()+b.Read("out"), c.want)
				b.AwaitState(0, "free")
			}
		})
	}
}

func between(text, start, end string) string {
	_, text, _ = strings.Cut(text, start)
	text, _, _ = strings.Cut(text, end)
	return text
}

var hookProgram = flag.String("hook-program", "dibs", "the build of dibs that BenchmarkHook starts")

// BenchmarkHook times the whole process.
func BenchmarkHook(b *testing.B) {
	for name, line := range map[string]string{"pass": "git status | head", "refuse": "cd sub && python train.py > log"} {
		b.Run(name, func(b *testing.B) {
			box := harness.NewBox(b)
			box.Write("sub/train.py", "import os, json, model\n")
			box.Write("sub/model.py", "import torch\n")
			var times []time.Duration
			for b.Loop() {
				command := box.Command(*hookProgram, "agent", "hook", "claude-code")
				command.Stdin = strings.NewReader(toolCall(box.Dir, line))
				began := time.Now()
				harness.Must(b, command.Run())
				times = append(times, time.Since(began))
			}
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
