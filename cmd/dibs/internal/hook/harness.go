package hook

import (
	"cmp"
	"encoding/json"
	"path/filepath"
)

// Harness is the program that runs a coding agent.
type Harness string

// The harnesses.
const (
	ClaudeCode Harness = "claude-code"
	Codex      Harness = "codex"
	Gemini     Harness = "gemini"
	Cursor     Harness = "cursor"
)

// Harnesses lists them.
var Harnesses = []Harness{ClaudeCode, Codex, Gemini, Cursor}

// pass takes no decision. To say "allow" could skip the person's own permission prompt.
const pass = "{}"

// event has the fields that matter from any harness's input.
type event struct {
	Cwd       string `json:"cwd"`
	ToolInput struct {
		Command string `json:"command"`
		DirPath string `json:"dir_path"` // Gemini
		Workdir string `json:"workdir"`  // Codex
	} `json:"tool_input"`

	// Cursor has these instead.
	Command        string   `json:"command"`
	WorkspaceRoots []string `json:"workspace_roots"`
}

func (e event) command() string { return cmp.Or(e.ToolInput.Command, e.Command) }

func (e event) folder() string {
	base := cmp.Or(e.Cwd, cmp.Or(e.WorkspaceRoots...), ".")
	return within(base, cmp.Or(e.ToolInput.DirPath, e.ToolInput.Workdir))
}

func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// Each reply has only the fields of its harness, because Codex runs the command if it meets one that it does not know.
type (
	claudeReply struct {
		Output claudeDecision `json:"hookSpecificOutput"`
	}
	claudeDecision struct {
		Event    string `json:"hookEventName"`
		Decision string `json:"permissionDecision"`
		Reason   string `json:"permissionDecisionReason"`
	}
	geminiReply struct {
		Decision string `json:"decision"`
		Reason   string `json:"reason"`
	}
	cursorReply struct {
		Permission   string `json:"permission"`
		AgentMessage string `json:"agent_message"`
		UserMessage  string `json:"user_message"`
	}
)

func (h Harness) refuse(reason string) ([]byte, error) {
	switch h {
	case Gemini:
		return json.Marshal(geminiReply{Decision: "deny", Reason: reason})
	case Cursor:
		return json.Marshal(cursorReply{Permission: "deny", AgentMessage: reason, UserMessage: reason})
	default:
		return json.Marshal(claudeReply{claudeDecision{Event: "PreToolUse", Decision: "deny", Reason: reason}})
	}
}
