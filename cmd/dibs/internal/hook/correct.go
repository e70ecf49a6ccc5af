package hook

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
)

// nothing takes the place of a command that is dropped.
const nothing = "true"

// edit replaces the bytes of a line between two offsets.
type edit struct {
	from, to int
	text     string
}

func offset(p syntax.Pos) int  { return int(p.Offset()) }
func quote(text string) string { return render.ShellWord(text) }

func replacement(node syntax.Node, text string) edit {
	return edit{offset(node.Pos()), offset(node.End()), text}
}

func insertion(before syntax.Node, text string) edit {
	return edit{offset(before.Pos()), offset(before.Pos()), text}
}

// removal takes a word out, with the spaces after it.
func (l *line) removal(node syntax.Node) edit {
	rest := strings.TrimLeft(l.text[offset(node.End()):], " ")
	return edit{from: offset(node.Pos()), to: len(l.text) - len(rest)}
}

// edited returns the line without its own choice of cards, and with more edits.
func (l *line) edited(more ...edit) string {
	edits := slices.Concat(l.drops, more)
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	var out strings.Builder
	done := 0
	// A loop or a function gives the same edit more than once.
	for _, e := range slices.Compact(edits) {
		if e.from >= done {
			out.WriteString(l.text[done:e.from] + e.text)
			done = e.to
		}
	}
	text := strings.TrimSpace(out.String() + l.text[done:])
	for _, separator := range []string{" && ", "; ", "\n"} {
		text = strings.TrimPrefix(text, nothing+separator)
	}
	return text
}

// placeOf returns the word before which dibs goes. It is nil if only a shell can run the command.
func placeOf(command *syntax.CallExpr) *syntax.Word {
	for i, w := range command.Args {
		switch name := w.Lit(); {
		case oneOf(name, "eval source ."), isFlag(name) && oneOf(command.Args[0].Lit(), "exec command"):
			return nil
		case isFlag(name) && i > 0:
			return command.Args[i-1]
		case !oneOf(name, "nohup setsid exec command"):
			return w
		}
	}
	return nil
}

// runForm puts dibs before each GPU command, so that the rest of the line stays the shell's own.
func (l *line) runForm(run string) string {
	var edits []edit
	for _, command := range l.starts {
		place := placeOf(command)
		if place == nil {
			return run + "bash -c " + quote(l.edited())
		}
		edits = append(edits, insertion(place, run))
	}
	return l.edited(edits...)
}

// submitForm makes a job of the whole line, unless nothing in it has to wait for the GPU command or read its output.
func (l *line) submitForm(submit string) string {
	last := l.tree.Stmts[len(l.tree.Stmts)-1]
	var edits []edit
	// A job is in the background already, and with & it would lose its exit code.
	if last.Background {
		edits = append(edits, edit{from: offset(last.Semicolon), to: offset(last.Semicolon) + len("&")})
	}
	if chain, ok := last.Cmd.(*syntax.BinaryCmd); ok && chain.Op == syntax.AndStmt {
		last = chain.Y
	}
	alone := len(l.starts) == 1 && last.Cmd == syntax.Command(l.starts[0]) && len(last.Redirs) == 0
	if alone && placeOf(l.starts[0]) == l.starts[0].Args[0] {
		return l.edited(append(edits, insertion(l.starts[0].Args[0], submit))...)
	}
	return submit + "bash -c " + quote(l.edited(edits...))
}

// sideBySide says that the line may run GPU commands at the same time.
func (l *line) sideBySide() bool {
	background, loop := false, false
	syntax.Walk(l.tree, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Stmt:
			background = background || node.Background
		case *syntax.ForClause, *syntax.WhileClause:
			loop = true
		}
		return true
	})
	return background && (loop || len(l.starts) > 1)
}

// refusal is the message for the agent. dibs is the program's name or path, and id names the job.
func (l *line) refusal(dibs, id string) string {
	const longestRepeated = 4000
	dibs = quote(dibs)
	var gpus string
	switch {
	case l.use.cards == allCards:
		gpus = " --gpus all"
	case l.use.cards > 1:
		gpus = " --gpus " + strconv.Itoa(l.use.cards)
	}
	submit := fmt.Sprintf("%s submit --id %s --timeout 4h%s -- ", dibs, id, gpus)
	run := fmt.Sprintf("%s run --wait 1m%s -- ", dibs, gpus)

	lines := []string{fmt.Sprintf("dibs: nothing was run. %s %s, and the GPUs here are shared.", l.use.what, l.use.why)}
	lines = append(lines, l.use.warnings...)
	if l.sideBySide() {
		lines = append(lines, "Commands in one job share its cards. To give each its own, submit each by itself.")
	}
	if len(l.text) > longestRepeated {
		lines = append(lines, "Save your command as job.sh, with no CUDA_VISIBLE_DEVICES in it.")
		submit, run = submit+"bash job.sh", run+"bash job.sh"
	} else {
		submit, run = l.submitForm(submit), l.runForm(run)
	}
	return strings.Join(append(lines,
		"Submit it, with a --timeout that fits and a new --id for each run:",
		submit,
		"Then wait, again while that exits with 75, and read the output:",
		fmt.Sprintf("%s wait %s --wait 90s", dibs, id),
		fmt.Sprintf("%s logs %s --tail 40", dibs, id),
		"Or, only if it takes under a minute:",
		run,
		"If this shell has a reservation's variables, put DIBS_HOLD=${DIBS_HOLD:?} before your command.",
		"If it needs no GPU, put CUDA_VISIBLE_DEVICES=-1 before it.",
	), "\n")
}
