package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const laneVariable = "DIBS_LANE"

// harnesses set marker for the commands of their agents, and some of them an id in session.
var harnesses = []struct{ name, marker, session string }{
	{"codex", "CODEX_THREAD_ID", "CODEX_THREAD_ID"},
	{"gemini", "GEMINI_CLI", ""},
	{"cursor", "CURSOR_AGENT", ""},
	{"claude-code", "CLAUDECODE", "CLAUDE_CODE_SESSION_ID"},
}

// agentLane is the same for all commands of one coding agent, and empty for a person's.
func agentLane() string {
	for _, h := range harnesses {
		value := os.Getenv(h.marker)
		if value == "" {
			continue
		}
		if session := os.Getenv(h.session); session != "" {
			return fmt.Sprintf("%s-%.3x", h.name, sha256.Sum256([]byte(session)))
		}
		// The harness is the nearest process above that was not started with the marker.
		for _, p := range holder.Lineage(lease.PID(os.Getppid())) {
			if !holder.HasVariable(p.PID, h.marker+"="+value) {
				return fmt.Sprintf("%s-%d", h.name, p.PID)
			}
		}
	}
	return ""
}

// overruling holds the flags by which a person acts on another lane's work.
type overruling struct {
	force  bool
	reason string
}

// AddForceFlags adds them.
func (a *App) AddForceFlags(command *cobra.Command) {
	command.Flags().BoolVar(&a.overruling.force, "force", false, "act on another lane's work in spite of lanes.guard; this is for people, and not for agents")
	command.Flags().StringVar(&a.overruling.reason, "reason", "", "`TEXT` that says why, for the record and for that lane")
}

// identify settles which lane the command acts as. That is its own, if it has one, and else the one that --lane names.
func (a *App) identify(command *cobra.Command) error {
	switch o := a.overruling; {
	case o.force && strings.TrimSpace(o.reason) == "":
		return Usage(`a force needs a reason, which goes on record: add --reason "..."`)
	case !o.force && o.reason != "":
		return Usage("--reason goes with --force")
	}
	own := a.Config.Lane
	if command.Flags().Changed("lane") {
		unflagged, err := config.Load(nil)
		if err != nil {
			return Usage("%w", err)
		}
		own = unflagged.Lane
	}
	if own == "" && a.Config.Agents.Guard {
		a.agentLane = agentLane()
		own, a.Config.Lane = a.agentLane, cmp.Or(a.Config.Lane, a.agentLane)
	}
	// A job keeps the lane, though its harness is not above it.
	if a.agentLane != "" {
		if err := os.Setenv(laneVariable, a.agentLane); err != nil {
			return err
		}
	}
	a.Caller = protocol.Caller{Lane: cmp.Or(own, a.Config.Lane), Guard: a.Config.Agents.Guard && !a.overruling.force, Reason: a.overruling.reason}
	a.Caller.Agent = a.agentLane != ""
	// Nobody reads a server's stderr, and a notice is given out only once.
	a.Caller.Listens = command.Name() != "web" && command.Name() != "gate" && command.Name() != "mcp"
	command.SetContext(client.As(command.Context(), a.Caller, a.SayOnce))
	return nil
}

// SayOnce is Say for news that may come by two ways.
func (a *App) SayOnce(message string) {
	if _, said := a.said.LoadOrStore(message, true); !said {
		Say(message)
	}
}

// AnothersKey is a notice if a name is the key of another lane's job, whose result a later agent might take for its own. Otherwise it is empty.
func AnothersKey(name string, job protocol.Job, lane string) string {
	if job.Key == "" || job.Key != name || job.Lane == lane {
		return ""
	}
	return fmt.Sprintf("lane %s has no job with the --id %q, so this is job %s of lane %s, submitted %s", lane, name, job.ID, job.Lane, job.Submitted.Local().Format(time.DateTime))
}

// SayIfAnothers looks only for an agent, whose lane changes without its knowing.
func (a *App) SayIfAnothers(ctx context.Context, name string) {
	if !a.Caller.Agent {
		return
	}
	reply, _ := a.Client.Job(ctx, name) // the command itself meets any failure
	if notice := AnothersKey(name, reply.Job, a.Config.Lane); notice != "" {
		Say(notice)
	}
}
