package hook

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"

	"github.com/dibs-gpu/dibs/lease"
)

// unknown stands for a value that only running the command would tell.
const unknown = "?"

// cardVariables choose the cards that a process sees.
var cardVariables = []string{"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}

// scope is what is known of a shell's state. It is an expand.Environ.
type scope struct {
	dir string
	// inherited is the hook's own environment, and vars is what the command line has set.
	inherited expand.Environ
	vars      map[string]string
	// args begins with $0.
	args []string
}

func (s *scope) child() *scope {
	child := *s
	child.vars = maps.Clone(s.vars)
	return &child
}

func (s *scope) Get(name string) expand.Variable {
	value, set := s.vars[name]
	position, err := strconv.Atoi(name)
	switch {
	case name == "@" || name == "*":
		return expand.Variable{Set: true, Kind: expand.Indexed, List: s.args[1:]}
	case name == "BASH_SOURCE":
		return expand.Variable{Set: true, Kind: expand.Indexed, List: s.args[:1]}
	case name == "PWD":
		value = s.dir
	case err == nil && position >= 0 && position < len(s.args):
		value = s.args[position]
	case !set:
		return s.inherited.Get(name)
	}
	return expand.Variable{Set: true, Kind: expand.String, Str: value}
}

func (s *scope) Each(func(string, expand.Variable) bool) {}

func (s *scope) value(name string) string { return s.Get(name).String() }

// excused says that a command here is inside a hold, or cannot see a card.
func (s *scope) excused() bool {
	if s.value(lease.HoldVariable) != "" || s.value("JAX_PLATFORMS") == "cpu" {
		return true
	}
	// One vendor's cards may be hidden in order to use the other's.
	hidden := false
	for _, name := range cardVariables {
		variable := s.Get(name)
		if chooses(name, variable.String()) {
			return false
		}
		hidden = hidden || variable.IsSet()
	}
	return hidden
}

// chooses says that an assignment names cards.
func chooses(name, value string) bool {
	return slices.Contains(cardVariables, name) && value != "" && value != "-1"
}

// chosenCards counts the cards that the command line has named.
func (s *scope) chosenCards() int {
	for _, name := range cardVariables {
		if chooses(name, s.vars[name]) {
			return strings.Count(s.vars[name], ",") + 1
		}
	}
	return 0
}
