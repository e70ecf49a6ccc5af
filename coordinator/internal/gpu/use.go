package gpu

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// process is an entry of a tool's process list.
type process struct {
	pid     lease.PID
	command string
	memory  *lease.MiB
	// kind is nvidia-smi's type: C for compute, G for graphics, C+G for both. It may be empty.
	kind      string
	neighbour bool
}

const (
	// defaultBaseline is above what a driver and a display use on an idle card.
	defaultBaseline lease.MiB = 1024
	// A program that both draws and computes is a browser or a compositor, unless it is this large.
	largestDesktopProgram lease.MiB = 2048
	// A whole desktop, with its browsers, can idle at several GB.
	usualDesktop, largestDesktop lease.MiB = 4096, 8192
)

// desktops are for tools that give no type.
var desktops = []string{
	"xorg", "x", "xwayland", "gnome-shell", "mutter*", "kwin*", "plasmashell", "sway", "hyprland", "cosmic-*",
	"cinnamon", "xfwm4", "weston", "gnome-remote-desktop-daemon", "dwm", "explorer",
}

// program is a command's base name. The tools give a path of either kind, sometimes with its arguments.
func (p process) program() string {
	command, _, _ := strings.Cut(p.command, " -")
	if command = command[strings.LastIndexAny(command, `/\`)+1:]; command == "" || isNonValue(command) {
		return "?"
	}
	return command
}

func (p process) matches(patterns []string) bool {
	name := strings.ToLower(p.program())
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(strings.TrimSuffix(strings.ToLower(pattern), ".exe"), strings.TrimSuffix(name, ".exe"))
		return matched || pattern == p.command
	})
}

func (p process) isDesktop() bool {
	large := p.memory != nil && *p.memory >= largestDesktopProgram
	switch p.kind {
	case "G":
		return true
	case "C+G":
		// A simulator that renders, driven from Python, is somebody's run.
		return p.matches(desktops) || !large && !p.matches([]string{"python*"})
	default:
		// Some names are weak evidence: somebody's program may be called x, or cosmic-rays.
		return p.matches(desktops) && (!large || !p.matches([]string{"x", "cosmic-*", "explorer", "sway"}))
	}
}

// isRuntime goes by a process's name, its path or its parents.
// Ollama's worker has the name of anybody's llama.cpp, and Ollama may also start a person's own programs.
func (p *Prober) isRuntime(proc process) bool {
	r := p.config.Runtime
	parents := r.Programs
	switch {
	case proc.matches(r.Programs):
		return true
	case r.Ollama == "":
	case !proc.matches([]string{"llama-server"}):
		return false
	case strings.Contains(strings.ToLower(strings.ReplaceAll(proc.command, `\`, "/")), "/lib/ollama/"):
		return true
	default:
		parents = []string{"ollama"}
	}
	if len(parents) == 0 {
		return false
	}
	line := holder.Lineage(proc.pid)
	return slices.ContainsFunc(line[min(1, len(line)):min(3, len(line))], func(parent lease.Process) bool {
		facts, _ := holder.Describe(parent.PID)
		return process{command: facts.Name}.matches(parents)
	})
}

// isIdleMPS is true of an MPS server that has only its own few MiB. Its clients are listed beside it, or their memory as its own.
func (p process) isIdleMPS() bool {
	const largestIdle lease.MiB = 128
	return p.matches([]string{"nvidia-cuda-mps-server"}) && p.memory != nil && *p.memory <= largestIdle
}

// read decides which of a device's processes and memory count as use. models is memory that a runtime may have there unlisted.
func (p *Prober) read(d device, models lease.MiB) lease.Reading {
	r := lease.Reading{Fault: d.fault, Total: d.total, Used: d.used, Utilization: d.utilization, Pooled: d.pooled, Group: d.group}
	var listed, drawn, resident lease.MiB
	unmeasured := false
	for _, proc := range d.processes {
		memory := orZero(proc.memory)
		listed, unmeasured = listed+memory, unmeasured || proc.memory == nil
		switch {
		case p.isRuntime(proc):
			resident += memory
		case proc.matches(p.config.Exempt), proc.isIdleMPS():
		case proc.isDesktop():
			drawn += memory
		default:
			r.Uses = append(r.Uses, lease.Use{PID: proc.pid, Program: proc.program(), Memory: proc.memory, Neighbour: proc.neighbour})
		}
	}
	if p.config.Runtime.Uses(d.card.AnswersTo) {
		listed += models
	}
	baseline, configured := p.baseline(d.card)
	r.RuntimeResident = resident > baseline
	if d.used == nil {
		return r
	}
	// Unless the config says what is normal, a desktop accounts for only so much, whether or not the tool gives its programs a figure.
	total := *cmp.Or(d.total, new(2*largestDesktop))
	desktop := min(largestDesktop, max(total/2, usualDesktop), total*3/4)
	switch unlisted := *d.used - listed; {
	case !configured && (unmeasured || drawn > desktop):
		if unlisted+drawn > desktop {
			r.Unexplained = unlisted + drawn
		}
	case unlisted > baseline:
		r.Unexplained = unlisted
	}
	return r
}

func (p *Prober) baseline(card lease.Card) (baseline lease.MiB, configured bool) {
	baseline = defaultBaseline
	for _, b := range p.config.IdleMemory {
		if b.Card != "" && card.AnswersTo(b.Card) {
			return lease.MiB(b.Memory / config.MiB), true
		}
		if b.Card == "" {
			baseline, configured = lease.MiB(b.Memory/config.MiB), true
		}
	}
	return baseline, configured
}
