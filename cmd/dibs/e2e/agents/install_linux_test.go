package agents

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/install"
)

type setUpReport struct {
	install.Result
	Guard bool
}

func TestGuardIsOnUntilTheLastUninstall(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("other/README", "")
	first := b.Dibs(0, "agent", "install", "codex").Says("trust the hook")
	harness.Contains(t, first.Stdout(), "created "+b.Path(".codex/hooks.json")+" (hook)", "lanes.guard is on")
	harness.Contains(t, b.Dibs(0, "agent", "install", "codex").Stdout(), "nothing to change")
	b.With("DIBS_LANES_GUARD=false").Dibs(0, "agent", "install", "gemini", "--project", "other").Says("turn lanes.guard off")

	report := harness.Decode[setUpReport](b.Dibs(0, "agent", "uninstall", "codex", "--json"))
	harness.Equal(t, "the number of changes", len(report.Changes), 3)
	harness.Equal(t, "the guard", report.Guard, true)
	harness.Contains(t, b.Dibs(0, "agent", "uninstall", "gemini", "--project", "other").Stdout(), "lanes.guard is off")
	harness.Equal(t, "that the record exists", harness.Exists(b.Path("home/agents.json")), false)
}

func TestInstallRefusesMistakes(t *testing.T) {
	b := harness.NewBox(t)
	b.Dibs(harness.ExitUsage, "agent", "install", "clippy").Says("claude-code, codex")
	b.Dibs(harness.ExitFailed, "agent", "install", "codex", "--project", "nowhere").Says("nowhere is not a folder")
	b.Write(".mcp.json", "{\n  oops\n}")
	b.Dibs(harness.ExitFailed, "agent", "install", "claude-code").Says(".mcp.json", "line 2", "nothing was changed")
	harness.Equal(t, "that .claude exists", harness.Exists(b.Path(".claude")), false)

	b.Dibs(0, "agent", "install", "gemini")
	b.Write("home/config.yaml", "nonsense: [")
	b.Dibs(harness.ExitUsage, "agent", "install", "gemini").Says("config.yaml")
	b.Dibs(0, "agent", "uninstall", "gemini")
	harness.Equal(t, "that .gemini exists", harness.Exists(b.Path(".gemini")), false)
}

func TestInstalledHookNeedsNoEnvironment(t *testing.T) {
	b := harness.NewBox(t)
	b.Write("my home/config.yaml", "agents:\n  gpu_commands: [blender]\n")
	self, err := exec.LookPath("dibs")
	harness.Must(t, err)
	b.Write("older/dibs", "#!/bin/sh\nexit 2\n")
	offPath := b.With("PATH="+b.Path("older"), "DIBS_HOME="+b.Path("my home"))
	b.Spawn(offPath.Command(self, "agent", "install", "cursor")).Exits(0).Says("not on your PATH")
	harness.Contains(t, b.Read(".cursor/mcp.json"), `"command": "`+self, `"DIBS_HOME": "`+b.Path("my home"))

	var file struct {
		Hooks struct{ BeforeShellExecution []struct{ Command string } }
	}
	harness.Must(t, json.Unmarshal([]byte(b.Read(".cursor/hooks.json")), &file))
	command := b.Command("sh", "-c", file.Hooks.BeforeShellExecution[0].Command)
	command.Env = []string{}
	command.Stdin = strings.NewReader(`{"command": "blender -b"}`)
	harness.Contains(t, b.Spawn(command).Exits(0).Stdout(), "agents.gpu_commands", self+" run --wait 1m -- blender -b")
}
