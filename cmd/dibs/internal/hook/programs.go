package hook

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	shells = "sh bash dash zsh ksh"
	// gpuPrograms use a GPU whatever their arguments.
	gpuPrograms = `torchrun deepspeed horovodrun llama-server llama-cli llama-bench text-generation-launcher
		tritonserver trtexec trtllm-build trtllm-serve trtllm-bench lm_eval lm-eval gpu_burn gpu-burn`
	// harmless programs use no card, even if one is chosen for them.
	harmless = "dibs nvidia-smi rocm-smi amd-smi nvcc echo printf printenv true ls cat grep git pip pip3 ssh srun sbatch"
)

// gpuSubcommands are the ways in which other programs use one.
var gpuSubcommands = map[string]string{
	"accelerate":       "launch test",
	"vllm":             "serve bench run-batch",
	"ollama":           "run",
	"tune":             "run",
	"axolotl":          "train inference evaluate",
	"llamafactory-cli": "train chat eval api",
}

// call is a program with its arguments. Its scope is its own.
type call struct {
	words []word
	scope *scope
	stdin string
	// choosesCards says that a variable such as CUDA_VISIBLE_DEVICES is set for this one command.
	choosesCards bool
}

func (c call) program() string         { return programName(c.words[0].text) }
func (c call) args() []string          { return texts(c.words[1:]) }
func (c call) path(name string) string { return within(c.scope.dir, name) }

// from returns the command that begins at a later word.
func (c call) from(i int) call {
	c.words = c.words[min(i, len(c.words)):]
	return c
}

// call returns nil unless the command uses a GPU outside a hold.
func (l *line) call(c call) *use {
	if len(c.words) == 0 || c.program() == "dibs" {
		return nil
	}
	listed := l.listed(c)
	if inner, warning, ok := l.unwrap(c); ok && listed == nil {
		found := l.call(inner)
		if found != nil && warning != "" {
			found.warn(warning)
		}
		return found
	}
	if onlyAsks(c.args()) {
		return nil
	}
	// A shell script can set or clear the variables itself, so it is read whatever they are now.
	found := l.shell(c)
	if found == nil && !c.scope.excused() {
		found = cmp.Or(listed, l.direct(c), givenCard(c))
	}
	if found != nil {
		found.cards = cmp.Or(found.cards, cardsAskedFor(c.args()), c.scope.chosenCards())
	}
	// A launcher that takes every card takes those that it can see.
	if found != nil && found.cards == allCards {
		found.cards = cmp.Or(c.scope.chosenCards(), allCards)
	}
	return found
}

func givenCard(c call) *use {
	if !c.choosesCards || oneOf(c.program(), harmless) {
		return nil
	}
	return &use{what: c.program(), why: "is given a card by hand"}
}

func onlyAsks(args []string) bool {
	// Before a value, --version is a script's own setting.
	endsInVersion := len(args) > 0 && args[len(args)-1] == "--version"
	return endsInVersion || slices.Contains(args, "--help") || slices.Contains(args, "-h")
}

func keepsToCPU(args []string) bool {
	if flagValue(args, "--device --accelerator") == "cpu" || flagValue(args, "-ngl --n-gpu-layers") == "0" {
		return true
	}
	return slices.ContainsFunc(args, func(arg string) bool { return oneOf(arg, "--cpu --no-cuda --no_cuda") })
}

// listed matches the patterns of agents.gpu_commands against the command's first words.
func (l *line) listed(c call) *use {
	args := strings.Join(c.args(), " ")
	for _, pattern := range l.patterns {
		program, rest, _ := strings.Cut(strings.Join(strings.Fields(pattern), " "), " ")
		named := matches(program, filepath.Base(c.words[0].text)) || matches(program, c.words[0].text)
		if named && (rest == "" || matches(rest, args) || matches(rest+" *", args)) {
			return &use{what: c.program(), why: "is listed in agents.gpu_commands"}
		}
	}
	return nil
}

// matches takes * for any text, and ? for any one character.
func matches(pattern, text string) bool {
	wildcards := strings.NewReplacer(`\*`, ".*", `\?`, ".")
	matched, _ := regexp.MatchString("(?s)^"+wildcards.Replace(regexp.QuoteMeta(pattern))+"$", text)
	return matched
}

// direct judges a program that is neither a wrapper nor a shell.
func (l *line) direct(c call) *use {
	name, args := c.program(), c.args()
	switch {
	case keepsToCPU(args):
		return nil
	case oneOf(name, gpuPrograms), oneOf(first(args), gpuSubcommands[name]):
		return gpuProgram(name)
	case oneOf(name, "docker podman"):
		return container(name, args)
	case oneOf(name, "python ipython py"):
		return l.python(c)
	case oneOf(name, "pytest py.test"):
		return l.pytest(c)
	case strings.HasSuffix(name, ".py"), l.interpreterOf(c) == "python":
		return l.pythonFile(c, c.words[0].text)
	}
	return nil
}

func container(name string, args []string) *use {
	given := flagValue(args, "--gpus") != "" || flagValue(args, "--runtime") == "nvidia"
	given = given || strings.HasPrefix(flagValue(args, "--device"), "nvidia.com/gpu")
	if !given || !slices.Contains(args, "run") {
		return nil
	}
	found := &use{what: name, why: "gives a container a GPU", cards: max(1, number(flagValue(args, "--gpus")))}
	found.warn("First make " + name + " stay in the foreground, and give the container only the cards in the hold's $CUDA_VISIBLE_DEVICES.")
	return found
}

// interpreterOf reads the #! line of a program that is named by its path.
func (l *line) interpreterOf(c call) string {
	path := c.words[0].text
	if !strings.Contains(path, "/") {
		return ""
	}
	text := l.files.read(c.path(path))
	head, _, _ := strings.Cut(text, "\n")
	if !strings.HasPrefix(head, "#!") {
		return ""
	}
	for field := range strings.FieldsSeq(head[len("#!"):]) {
		if name := programName(field); oneOf(name, shells) || name == "python" {
			return name
		}
	}
	return ""
}

// shell looks into the text that a shell, make or tmux is to run.
func (l *line) shell(c call) *use {
	name := c.program()
	switch {
	case name == "tmux":
		return l.tmux(c)
	case name == "make":
		return l.makeGoals(c)
	case strings.HasSuffix(name, ".sh"), oneOf(l.interpreterOf(c), shells):
		return l.shellFile(c)
	case !oneOf(name, shells):
		return nil
	}

	start := 1 + skipFlags(c.args(), "-o -O -eo -euo -euxo -xo --rcfile")
	letters := shortFlags(c.args()[:start-1])
	rest := c.from(start)
	switch {
	case strings.Contains(letters, "n"):
		return nil
	case len(rest.words) == 0, strings.Contains(letters, "s"):
		return l.script("the command", c.stdin, c.scope)
	case strings.Contains(letters, "c"):
		if len(rest.words) > 1 {
			c.scope.args = rest.args()
		}
		return l.quotedLine(rest.words[:1], c.scope)
	default:
		return l.shellFile(rest)
	}
}

func shortFlags(flags []string) (letters string) {
	for _, flag := range flags {
		if isFlag(flag) && !strings.HasPrefix(flag, "--") {
			letters += flag[1:]
		}
	}
	return letters
}

func (l *line) shellFile(c call) *use {
	name := c.words[0].text
	text := l.files.read(c.path(name))
	sc := c.scope.child()
	sc.args = texts(c.words)
	return l.script(name, text, sc)
}

// tmux hands a command to its server, which is outside any hold. So the correction leaves tmux out.
func (l *line) tmux(c call) *use {
	args := c.args()
	if !oneOf(first(args), "new new-session new-window split-window send-keys send") {
		return nil
	}
	command := args[1+skipFlags(args[1:], "-s -t -n -c -e -x -y"):]
	if last := len(command) - 1; last >= 0 && oneOf(command[last], "Enter C-m") {
		command = command[:last]
	}
	inner := l.read(strings.Join(command, " "), c.scope.child())
	from, to := c.words[0].source, c.words[len(c.words)-1].source
	if inner.use != nil && from != nil && to != nil {
		l.drops = append(l.drops, edit{offset(from.Pos()), offset(to.End()), "bash -c " + quote(inner.edited())})
		inner.use.warn("tmux is left out, because it would start the work outside the hold.")
	}
	return inner.use
}
