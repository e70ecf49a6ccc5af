package hook

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

const (
	longestLine = 128 << 10
	deepestCall = 8
	// Work is counted in bytes of text. The limit ends a search through scripts or variables that multiply.
	mostWork        = 4 << 20
	workOfStatement = 1 << 10
)

// search is what the command line shares with the scripts that it runs.
type search struct {
	files       files
	patterns    []string
	work, depth int
}

func (s *search) spent() bool { return s.work > mostWork }

// line is a text in the shell's language, and what was found in it.
type line struct {
	*search
	text      string
	tree      *syntax.File
	functions map[string]*syntax.Stmt

	// use sums up the GPU commands that are outside a hold, and is nil if there is none.
	use *use
	// starts are those commands.
	starts []*syntax.CallExpr
	// drops take out the line's own choice of cards.
	drops []edit
}

// examine looks for GPU commands in a command line that would run in dir.
func examine(text, dir string, environment, patterns []string) *line {
	s := &search{files: files{written: map[string]string{}}, patterns: patterns}
	sc := &scope{dir: dir, inherited: expand.ListEnviron(environment...), vars: map[string]string{}, args: []string{"bash"}}
	return s.read(text, sc)
}

func (s *search) read(text string, sc *scope) *line {
	l := &line{search: s, text: text, functions: map[string]*syntax.Stmt{}}
	s.work += len(text)
	if len(text) > longestLine || s.depth > deepestCall || s.spent() {
		return l
	}
	tree, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return l
	}
	l.tree = tree
	s.depth++
	l.statements(tree.Stmts, sc)
	s.depth--
	return l
}

// statements returns what they are known to print.
func (l *line) statements(stmts []*syntax.Stmt, sc *scope) (output string) {
	for _, stmt := range stmts {
		output += l.statement(stmt, sc, "")
	}
	return output
}

func (l *line) statement(stmt *syntax.Stmt, sc *scope, piped string) (output string) {
	l.work += workOfStatement
	if l.spent() {
		return ""
	}
	if stmt.Background {
		sc = sc.child()
	}
	stdin := l.input(stmt, sc, piped)
	switch command := stmt.Cmd.(type) {
	case nil:
	case *syntax.CallExpr:
		output = l.simple(command, sc, stdin)
	case *syntax.BinaryCmd:
		output = l.binary(command, sc, stdin)
	case *syntax.Subshell:
		output = l.statements(command.Stmts, sc.child())
	case *syntax.DeclClause:
		l.assignments(command, command.Args, sc)
	case *syntax.ForClause:
		l.loop(command, sc)
	case *syntax.FuncDecl:
		if command.Name != nil {
			l.functions[command.Name.Value] = command.Body
		}
	default:
		l.everyBranch(command, sc)
	}
	l.work += len(output)
	l.noteWrites(stmt, sc, output)
	return output
}

func (l *line) binary(command *syntax.BinaryCmd, sc *scope, stdin string) string {
	if command.Op == syntax.Pipe || command.Op == syntax.PipeAll {
		piped := l.statement(command.X, sc.child(), stdin)
		return l.statement(command.Y, sc.child(), piped)
	}
	return l.statement(command.X, sc, stdin) + l.statement(command.Y, sc, stdin)
}

// loop follows the first few rounds.
func (l *line) loop(command *syntax.ForClause, sc *scope) {
	const mostRounds = 4
	over, ok := command.Loop.(*syntax.WordIter)
	if !ok {
		l.statements(command.Do, sc)
		return
	}
	items := texts(l.words(over.Items, sc))
	if len(items) == 0 {
		items = []string{unknown}
	}
	for _, item := range items[:min(len(items), mostRounds)] {
		sc.vars[over.Name.Value] = item
		l.statements(command.Do, sc)
	}
}

func (l *line) everyBranch(command syntax.Command, sc *scope) {
	syntax.Walk(command, func(node syntax.Node) bool {
		stmt, ok := node.(*syntax.Stmt)
		if ok {
			l.statement(stmt, sc, "")
		}
		return !ok
	})
}

// assignments sets the variables of an export, or those that come before a program. It says whether they choose cards.
func (l *line) assignments(command syntax.Command, assigns []*syntax.Assign, sc *scope) (chosen bool) {
	var drops []edit
	for _, assign := range assigns {
		if assign.Naked || assign.Name == nil {
			continue
		}
		name, value := assign.Name.Value, l.value(assign.Value, sc)
		sc.vars[name] = value
		if chooses(name, value) {
			drops = append(drops, l.removal(assign))
		}
	}
	simple, ok := command.(*syntax.CallExpr)
	hasProgram := ok && len(simple.Args) > 0
	if len(drops) > 0 && len(drops) == len(assigns) && !hasProgram {
		drops = []edit{replacement(command, nothing)}
	}
	l.drops = append(l.drops, drops...)
	return len(drops) > 0
}

func (l *line) simple(command *syntax.CallExpr, sc *scope, stdin string) (output string) {
	if len(command.Args) == 0 {
		l.assignments(command, command.Assigns, sc)
		return ""
	}
	c := call{words: l.words(command.Args, sc), scope: sc.child(), stdin: stdin}
	c.choosesCards = l.assignments(command, command.Assigns, c.scope)
	if len(c.words) == 0 {
		return ""
	}

	args := texts(c.words[1:])
	var found *use
	switch name := c.words[0].text; {
	case l.functions[name] != nil:
		l.function(l.functions[name], c)
	case name == "cd" || name == "pushd":
		sc.dir = c.path(first(slices.DeleteFunc(args, isFlag)))
	case name == "unset":
		for _, variable := range args {
			delete(sc.vars, variable)
		}
	case name == "eval":
		found = l.quotedLine(c.words[1:], sc)
	case name == "source" || name == ".":
		text := l.files.read(c.path(first(args)))
		found = l.script(first(args), text, sc)
	default:
		found = l.call(c)
		output = l.output(c)
	}
	if found != nil && !slices.Contains(l.starts, command) {
		l.starts = append(l.starts, command)
		l.use = l.use.and(found)
	}
	return output
}

func (l *line) function(body *syntax.Stmt, c call) {
	if l.depth > deepestCall {
		return
	}
	c.scope.args = texts(c.words)
	l.depth++
	l.statement(body, c.scope, c.stdin)
	l.depth--
}

// script looks into a shell script that is not part of the line, and so cannot be corrected.
func (l *line) script(name, text string, sc *scope) *use {
	inner := l.read(text, sc)
	if inner.use != nil && len(inner.drops) > 0 {
		inner.use.warn(ownChoice(name))
	}
	return inner.use
}

// quotedLine looks into words that a shell is to run, as after bash -c.
func (l *line) quotedLine(words []word, sc *scope) *use {
	text := strings.Join(texts(words), " ")
	if len(words) != 1 || words[0].source == nil || !isLiteral(words[0].source) {
		return l.script("the command", text, sc)
	}
	inner := l.read(text, sc)
	if inner.use != nil && len(inner.drops) > 0 {
		l.drops = append(l.drops, replacement(words[0].source, quote(inner.edited())))
	}
	return inner.use
}
