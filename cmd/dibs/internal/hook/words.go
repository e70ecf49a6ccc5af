package hook

import (
	"io"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/dibs-gpu/dibs/lease"
)

// word is an argument as the program would get it. source is nil for one that is not in the line.
type word struct {
	text   string
	source *syntax.Word
}

func texts(words []word) []string {
	all := make([]string, len(words))
	for i, w := range words {
		all[i] = w.text
	}
	return all
}

// programName is python for /usr/bin/python3.12.
func programName(path string) string {
	name := strings.TrimSuffix(filepath.Base(path), ".exe")
	if bare := strings.TrimRight(name, "0123456789."); bare == "python" || bare == "ipython" {
		return bare
	}
	return name
}

// isLiteral says that a word means the same in any shell's state.
func isLiteral(w *syntax.Word) bool {
	literal := true
	syntax.Walk(w, func(node syntax.Node) bool {
		switch node.(type) {
		case *syntax.ParamExp, *syntax.CmdSubst, *syntax.ArithmExp, *syntax.ProcSubst:
			literal = false
		}
		return literal
	})
	return literal
}

// expansion puts what a command is known to print in place of its substitution.
func (l *line) expansion(sc *scope) *expand.Config {
	return &expand.Config{
		Env: sc,
		CmdSubst: func(out io.Writer, sub *syntax.CmdSubst) error {
			_, err := io.WriteString(out, l.statements(sub.Stmts, sc.child()))
			return err
		},
		ProcSubst: func(sub *syntax.ProcSubst) (string, error) {
			name := "substitution-" + sub.Pos().String()
			l.files.written[within(sc.dir, name)] = l.statements(sub.Stmts, sc.child())
			return name, nil
		},
	}
}

// words leaves out those of which nothing is known, so that "$PYTHON" train.py comes to train.py.
func (l *line) words(sources []*syntax.Word, sc *scope) (words []word) {
	for _, source := range sources {
		if l.spent() {
			break
		}
		fields, _ := expand.Fields(l.expansion(sc), source)
		for _, field := range fields {
			l.work += len(field) + 1
			if field != "" || isLiteral(source) {
				words = append(words, word{field, source})
			}
		}
	}
	return words
}

// value is that of an assignment. It is empty only if it was written so.
func (l *line) value(source *syntax.Word, sc *scope) string {
	if source == nil || l.spent() {
		return ""
	}
	text, _ := expand.Literal(l.expansion(sc), source)
	l.work += len(text)
	if text == "" && !isLiteral(source) {
		return unknown
	}
	return text
}

// input returns what a statement's redirections give it on stdin, or else piped.
func (l *line) input(stmt *syntax.Stmt, sc *scope, piped string) string {
	for _, r := range stmt.Redirs {
		switch {
		case r.Hdoc != nil:
			piped, _ = expand.Document(l.expansion(sc), r.Hdoc)
		case r.Op == syntax.WordHdoc:
			piped = l.value(r.Word, sc)
		case r.Op == syntax.RdrIn:
			piped = l.files.read(within(sc.dir, l.value(r.Word, sc)))
		}
	}
	l.work += len(piped)
	return piped
}

// noteWrites remembers a script that the line writes, since it may go on to run it.
func (l *line) noteWrites(stmt *syntax.Stmt, sc *scope, output string) {
	for _, r := range stmt.Redirs {
		toFile := r.Op == syntax.RdrOut || r.Op == syntax.AppOut
		if !toFile || r.N != nil || output == "" {
			continue
		}
		path := within(sc.dir, l.value(r.Word, sc))
		var before string
		if r.Op == syntax.AppOut {
			before = l.files.read(path)
		}
		l.files.written[path] = before + output
	}
}

// output is what a command would print, for the few whose output is often run.
func (l *line) output(c call) string {
	args := texts(c.words[1:])
	operands := slices.DeleteFunc(slices.Clone(args), isFlag)
	switch c.program() {
	case "echo", "printf":
		return strings.ReplaceAll(strings.Join(operands, " "), `\n`, "\n") + "\n"
	case "cat":
		if len(operands) == 0 {
			return c.stdin
		}
		text := l.files.read(c.path(operands[0]))
		return text
	case "tee":
		for _, name := range operands {
			l.files.written[c.path(name)] = c.stdin
		}
		return c.stdin
	case "pwd":
		return c.scope.dir
	case "dirname":
		return filepath.Dir(first(operands))
	case "dibs":
		if slices.Contains(args, "reserve") {
			return lease.HoldVariable + "=reserved\n"
		}
	}
	return ""
}

func isFlag(arg string) bool { return strings.HasPrefix(arg, "-") }

func first(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

// oneOf says whether name is in a list of names that spaces separate.
func oneOf(name, list string) bool {
	for item := range strings.FieldsSeq(list) {
		if item == name {
			return true
		}
	}
	return false
}

// flagValue returns the value of the first flag with one of these names. Dashes and underscores count as the same.
func flagValue(args []string, names string) string {
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		switch {
		case !oneOf(strings.ReplaceAll(name, "_", "-"), names):
		case joined:
			return value
		default:
			return first(args[i+1:])
		}
	}
	return ""
}
