package install

import "github.com/dibs-gpu/dibs/cmd/dibs/internal/hook"

// layout says where a harness keeps its settings, relative to the project.
type layout struct {
	serverFile, hookFile, instructionsFile string
	// event names the list of hooks, and matcher the shell tool. Cursor's event is for the shell only, and has no matcher.
	event, matcher string
	// next is what a person still has to do.
	next string
}

func layoutOf(harness hook.Harness) layout {
	switch harness {
	case hook.Codex:
		return layout{
			serverFile: ".codex/config.toml", hookFile: ".codex/hooks.json", instructionsFile: "AGENTS.md",
			event: "PreToolUse", matcher: "Bash",
			next: "start Codex 0.124 or later in the project, and trust the project; then trust the hook in /hooks, or it is skipped",
		}
	case hook.Gemini:
		return layout{
			serverFile: ".gemini/settings.json", hookFile: ".gemini/settings.json", instructionsFile: "GEMINI.md",
			event: "BeforeTool", matcher: "run_shell_command",
			next: "restart Gemini CLI in the project, and trust the folder if it asks",
		}
	case hook.Cursor:
		return layout{
			serverFile: ".cursor/mcp.json", hookFile: ".cursor/hooks.json", instructionsFile: "AGENTS.md",
			event: "beforeShellExecution",
			next:  "restart Cursor, and enable the dibs server in its MCP settings",
		}
	default:
		return layout{
			serverFile: ".mcp.json", hookFile: ".claude/settings.json", instructionsFile: "CLAUDE.md",
			event: "PreToolUse", matcher: "Bash",
			next: "restart Claude Code in the project, and approve the dibs server when it asks",
		}
	}
}
