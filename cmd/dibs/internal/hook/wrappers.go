package hook

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// wrapper describes a program that runs the command in its last arguments.
type wrapper struct {
	// verb is the subcommand that does so, if it needs one.
	verb string
	// valued are its flags that take the next word, and operands is the number of other words before the command.
	valued   string
	operands int
}

const (
	condaFlags = "-n --name -p --prefix --cwd"
	mpiFlags   = "-n -np -H --host --hostfile -x --bind-to --map-by"
	uvFlags    = `--with --with-requirements --with-editable --python -p --project --directory --package --extra --group
		--env-file --index --index-url --from`
)

func wrapperNamed(name string) (w wrapper, ok bool) {
	switch name {
	case "nohup", "setsid", "command", "unbuffer", "caffeinate", "compute-sanitizer":
	case "env":
		w.valued = "-u --unset -C --chdir"
	case "exec":
		w.valued = "-a"
	case "time":
		w.valued = "-f -o --format --output"
	case "nice", "ionice", "watch":
		w.valued = "-n -c"
	case "stdbuf", "strace":
		w.valued = "-i -o -e"
	case "sudo", "doas":
		w.valued = "-u -g --user --group"
	case "numactl":
		w.valued = "-N -m -C --cpunodebind --membind --physcpubind"
	case "xargs":
		w.valued = "-I -n -P -L -d -a"
	case "parallel":
		w.valued = "-j --jobs"
	case "screen":
		w.valued = "-S -dmS -Logfile"
	case "mpirun", "mpiexec":
		w.valued = mpiFlags
	case "ncu":
		w.valued = "-o -k -c -s --set --metrics --target-processes"
	case "uvx":
		w.valued = uvFlags
	case "timeout":
		w = wrapper{valued: "-s -k --signal --kill-after", operands: 1}
	case "taskset", "flock":
		w = wrapper{valued: "-w", operands: 1}
	case "uv":
		w = wrapper{verb: "run", valued: uvFlags}
	case "poetry", "pipenv", "pdm", "hatch", "pixi", "rye":
		w = wrapper{verb: "run", valued: "-e --environment"}
	case "conda", "mamba", "micromamba":
		w = wrapper{verb: "run", valued: condaFlags}
	case "nsys":
		w = wrapper{verb: "profile", valued: "-o -t -f --output --trace"}
	case "coverage":
		w = wrapper{verb: "run", valued: "--source --rcfile"}
	default:
		return w, false
	}
	return w, true
}

// skipFlags returns the number of words that the leading flags take.
func skipFlags(args []string, valued string) int {
	i := 0
	for i < len(args) && isFlag(args[i]) && args[i] != "-" {
		if args[i] == "--" {
			return i + 1
		}
		if oneOf(args[i], valued) {
			i++
		}
		i++
	}
	return min(i, len(args))
}

// unwrap returns the command that a wrapper runs, and a warning if the wrapper would undo a hold.
func (l *line) unwrap(c call) (inner call, warning string, ok bool) {
	name, args := c.program(), c.args()
	w, ok := wrapperNamed(name)
	start := skipFlags(args, w.valued)
	if !ok || w.verb != "" && first(args[start:]) != w.verb {
		return c, "", false
	}
	if w.verb != "" {
		start++
		start += skipFlags(args[start:], w.valued)
	}
	flags := args[:start]
	if name == "command" && len(flags) > 0 {
		return c.from(len(c.words)), "", true
	}
	if dir := flagValue(flags, "--chdir --directory --cwd"); dir != "" {
		c.scope.dir = c.path(dir)
	}

	inner = l.wrappersAssignments(c.from(1 + start + w.operands))
	if oneOf(name, "uv coverage") && slices.Contains(flags, "-m") {
		inner.words = append([]word{{text: "python"}, {text: "-m"}}, inner.words...)
	}
	if oneOf(name, "mpirun mpiexec") && len(inner.words) > 0 {
		inner.words = append(slices.Clone(inner.words), word{text: "--num-processes=" + flagValue(flags, "-n -np")})
	}
	if oneOf(name, "sudo doas") || name == "env" && slices.Contains(flags, "-i") {
		warning = "First make " + name + " pass on CUDA_VISIBLE_DEVICES and DIBS_HOLD, or leave it out."
	}
	return inner, warning, true
}

// wrappersAssignments applies those that follow env or sudo, and returns the command after them.
func (l *line) wrappersAssignments(c call) call {
	for len(c.words) > 0 {
		source := c.words[0].source
		name, value, ok := strings.Cut(c.words[0].text, "=")
		if !ok || source == nil || !syntax.ValidName(name) {
			break
		}
		if value == "" && !isLiteral(source) {
			value = unknown
		}
		c.scope.vars[name] = value
		if chooses(name, value) {
			c.choosesCards = true
			l.drops = append(l.drops, l.removal(source))
		}
		c = c.from(1)
	}
	return c
}
