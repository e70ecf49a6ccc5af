package hook

import (
	"cmp"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// makefile has a Makefile's plain variables and rules. It knows no functions, conditions or pattern rules.
type makefile struct {
	variables map[string]string
	rules     map[string]rule
	firstGoal string
}

type rule struct{ needs, recipe []string }

func parseMakefile(text string) makefile {
	m := makefile{variables: map[string]string{"MAKE": "make"}, rules: map[string]rule{}}
	var target string
	for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", " ")) {
		name, value, assigns := strings.Cut(line, "=")
		name = strings.TrimRight(name, " ?:")
		head, needs, declares := strings.Cut(line, ":")
		r := m.rules[target]
		switch {
		case strings.HasPrefix(line, "\t"):
			r.recipe = append(r.recipe, strings.TrimLeft(line, "\t@-+ "))
			m.rules[target] = r
		case strings.HasPrefix(line, "#"):
		case assigns && syntax.ValidName(name):
			m.variables[name] = strings.TrimSpace(value)
		case declares:
			target = strings.TrimSpace(head)
			needs, _, _ = strings.Cut(needs, "#")
			m.rules[target] = rule{needs: strings.Fields(needs)}
			if !strings.HasPrefix(target, ".") {
				m.firstGoal = cmp.Or(m.firstGoal, target)
			}
		}
	}
	return m
}

// makeGoals looks into the recipes of the goals, and of what they need.
func (l *line) makeGoals(c call) *use {
	args := c.args()
	c.scope.dir = c.path(flagValue(args, "-C --directory"))
	text := l.files.read(c.path(cmp.Or(flagValue(args, "-f --file"), "Makefile")))
	m := parseMakefile(text)
	var goals []string
	for i, arg := range args {
		name, value, assigns := strings.Cut(arg, "=")
		switch {
		case oneOf(arg, "-n --dry-run --just-print"):
			return nil
		case isFlag(arg), number(arg) > 0, i > 0 && oneOf(args[i-1], "-C --directory -f --file"):
		case assigns:
			m.variables[name] = value
		default:
			goals = append(goals, arg)
		}
	}
	if len(goals) == 0 {
		goals = []string{m.firstGoal}
	}

	pairs := []string{"$$", "$"}
	for name, value := range m.variables {
		pairs = append(pairs, "$("+name+")", value, "${"+name+"}", value)
	}
	expander := strings.NewReplacer(pairs...)
	for i := 0; i < len(goals); i++ {
		r := m.rules[goals[i]]
		delete(m.rules, goals[i])
		goals = append(goals, r.needs...)
		for _, command := range r.recipe {
			if found := l.script("the Makefile", expander.Replace(command), c.scope.child()); found != nil {
				return found
			}
		}
	}
	return nil
}
