package hook

import (
	"path/filepath"
	"slices"
	"strings"
)

// python judges the interpreter's command line.
func (l *line) python(c call) *use {
	args := c.args()
	for i := 0; i < len(args); i++ {
		arg := args[i]
		letters := shortFlags([]string{arg})
		switch {
		case arg == "-":
			return l.pythonText(c, c.stdin)
		case !isFlag(arg):
			return l.pythonFile(c, arg)
		case oneOf(arg, "-W -X"):
			i++
		case strings.HasPrefix(letters, "W"), strings.HasPrefix(letters, "X"):
		case strings.HasSuffix(letters, "c"):
			return l.pythonText(c, first(args[i+1:]))
		case strings.HasSuffix(letters, "m") && i+1 < len(args):
			return l.pythonModule(c.from(i + 2))
		}
	}
	return l.pythonText(c, c.stdin)
}

func (l *line) pythonText(c call, source string) *use {
	if onlyInspects(source) {
		return nil
	}
	return l.importer(c, c.scope.dir).source(source, c.scope.dir).by("python")
}

func (l *line) pythonFile(c call, name string) *use {
	for _, path := range l.glob(c.path(name)) {
		if found := l.importer(c, filepath.Dir(path)).file(path); found != nil {
			return found.by(name)
		}
	}
	return nil
}

// glob expands wildcards in a path's last part.
func (l *line) glob(path string) (paths []string) {
	dir, pattern := filepath.Split(path)
	if !strings.Contains(pattern, "*") {
		return []string{path}
	}
	for _, entry := range l.files.list(dir) {
		if matched, _ := filepath.Match(pattern, entry.Name()); matched {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// pythonModule judges python -m. The module is the first word of c.
func (l *line) pythonModule(c call) *use {
	module := c.words[0].text
	switch {
	case oneOf(module, "pytest unittest"):
		return l.pytest(c)
	case oneOf(module, "cProfile profile pdb ipdb"):
		return l.profiled(c)
	case module == "coverage":
		return l.call(c)
	case oneOf(module, "torch.utils.collect_env vllm.collect_env deepspeed.env_report bitsandbytes"):
		return nil
	case libraryOf(module) != "":
		return gpuProgram(module)
	}
	imports := l.importer(c, c.scope.dir)
	return imports.module(module+".__main__", imports.roots).by(module)
}

// profiled judges the script or the module that a profiler or a debugger is given.
func (l *line) profiled(c call) *use {
	own := skipFlags(c.args(), "-o -s -c")
	rest := c.from(1 + own)
	switch {
	case len(rest.words) == 0:
		return nil
	case slices.Contains(c.args()[:own], "-m"):
		return l.pythonModule(rest)
	default:
		return l.pythonFile(c, rest.words[0].text)
	}
}

// pytest judges the test files that would be collected.
func (l *line) pytest(c call) *use {
	const valued = "-k -m -n -p -c -o -W --ignore --deselect --cov --maxfail --tb --timeout --rootdir --junitxml --durations"
	args := c.args()
	if slices.Contains(args, "--collect-only") || slices.Contains(args, "--co") || deselectsGPU(args) {
		return nil
	}
	var targets, ignored []string
	for i, arg := range args {
		name, _, _ := strings.Cut(arg, "::")
		switch {
		case arg == "--ignore", strings.HasPrefix(arg, "--ignore="):
			ignored = append(ignored, c.path(flagValue(args[i:], "--ignore")))
		case isFlag(arg), arg == "discover", i > 0 && oneOf(args[i-1], valued):
		default:
			targets = append(targets, l.glob(c.path(name))...)
		}
	}
	if len(targets) == 0 {
		targets = []string{c.scope.dir}
	}

	imports := l.importer(c, c.scope.dir)
	for _, target := range targets {
		for _, path := range l.testFiles(target, ignored) {
			imports.addRoot(filepath.Dir(path))
			if found := imports.file(path); found != nil {
				return found.by(filepath.Base(path))
			}
		}
	}
	// unittest names its tests as modules.
	if operands := slices.DeleteFunc(args, isFlag); c.program() == "unittest" && len(operands) > 0 {
		return imports.module(operands[0], imports.roots).by(operands[0])
	}
	return nil
}

func deselectsGPU(args []string) bool {
	expression := flagValue(args, "-m -k")
	return strings.Contains(expression, "not gpu") || strings.Contains(expression, "not cuda")
}

func (l *line) testFiles(target string, ignored []string) (paths []string) {
	if strings.HasSuffix(target, ".py") {
		return []string{target, filepath.Join(filepath.Dir(target), "conftest.py")}
	}
	for _, entry := range l.files.list(target) {
		name, path := entry.Name(), filepath.Join(target, entry.Name())
		switch {
		case slices.Contains(ignored, path), strings.HasPrefix(name, "."):
		case oneOf(name, "venv env node_modules site-packages __pycache__ build dist"):
		case entry.IsDir():
			paths = append(paths, l.testFiles(path, ignored)...)
		case name == "conftest.py", strings.HasSuffix(name, "_test.py"), strings.HasPrefix(name, "test_") && strings.HasSuffix(name, ".py"):
			paths = append(paths, path)
		}
	}
	return paths
}
