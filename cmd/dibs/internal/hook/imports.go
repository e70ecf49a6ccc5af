package hook

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	gpuLibraries = `torch torchvision torchaudio tensorflow keras jax flax cupy cudf cuml cugraph pycuda triton tensorrt
		tensorrt_llm vllm sglang deepspeed accelerate lightning pytorch_lightning diffusers sentence_transformers peft trl
		unsloth bitsandbytes flash_attn xformers timm ultralytics whisper faster_whisper llama_cpp lm_eval paddle mxnet`
	// modelLoaders are the parts of larger libraries that use a GPU. Tokenizers do not.
	modelLoaders = "numba.cuda transformers.pipeline transformers.Trainer transformers.AutoModel"
)

// libraryOf returns the GPU library that a dotted name belongs to, or "".
func libraryOf(module string) string {
	top, _, _ := strings.Cut(module, ".")
	if oneOf(top, gpuLibraries) {
		return top
	}
	for loader := range strings.FieldsSeq(modelLoaders) {
		if strings.HasPrefix(module, loader) {
			return top
		}
	}
	if module == "transformers" || top == "transformers" && (strings.Contains(module, "For") || strings.HasSuffix(module, "Model")) {
		return top
	}
	return ""
}

// Few commands need these, and every start of dibs would pay for them.
var (
	setsCards = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?m)^os\.environ\[["']CUDA_VISIBLE_DEVICES["']\] *= *["']([^"']*)["']`)
	})
	inspection = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\b\w+\.(__version__|__file__|version\.\w+|cuda\.is_available|cuda\.device_count|backends\.cudnn\.version)\b`)
	})
)

// importer follows a Python program's imports through the modules of its own project.
type importer struct {
	files *files
	roots []string
	seen  map[string]bool
}

func (l *line) importer(c call, root string) *importer {
	im := &importer{files: &l.files, seen: map[string]bool{}}
	im.addRoot(root)
	for _, dir := range filepath.SplitList(c.scope.value("PYTHONPATH")) {
		im.addRoot(c.path(dir))
	}
	// A project that is installed as editable is found from anywhere.
	im.addRoot(c.scope.dir)
	im.addRoot(c.path("src"))
	return im
}

func (im *importer) addRoot(dir string) {
	if !slices.Contains(im.roots, dir) {
		im.roots = append(im.roots, dir)
	}
}

// by names the script whose imports were followed. u may be nil.
func (u *use) by(script string) *use {
	if u != nil {
		u.what = script
	}
	return u
}

func (im *importer) file(path string) *use {
	if im.seen[path] {
		return nil
	}
	im.seen[path] = true
	source := im.files.read(path)
	return im.source(source, filepath.Dir(path))
}

func (im *importer) source(source, dir string) *use {
	devices, sets := ownDevices(source)
	if sets && !chooses(cardVariables[0], devices) {
		return nil
	}
	found := im.imports(importsOf(source), dir)
	if found != nil && sets {
		found.warn(ownChoice("the Python code"))
	}
	return found
}

func ownDevices(source string) (devices string, sets bool) {
	if !strings.Contains(source, cardVariables[0]) {
		return "", false
	}
	match := setsCards().FindStringSubmatch(strings.ReplaceAll(source, "; ", "\n"))
	if match == nil {
		return "", false
	}
	return match[1], true
}

func (im *importer) imports(modules []string, dir string) *use {
	for _, module := range modules {
		if library := libraryOf(module); library != "" {
			return &use{why: "imports " + library}
		}
	}
	for _, module := range modules {
		roots := im.roots
		name := strings.TrimLeft(module, ".")
		if dots := len(module) - len(name); dots > 0 {
			roots = []string{filepath.Join(dir, strings.Repeat("../", dots-1))}
		}
		if found := im.module(name, roots); found != nil {
			return found
		}
	}
	return nil
}

// module reads each file that Python would run for a dotted name.
func (im *importer) module(name string, roots []string) *use {
	for _, path := range roots {
		for part := range strings.SplitSeq(name, ".") {
			path = filepath.Join(path, part)
			if found := cmp.Or(im.file(path+".py"), im.file(filepath.Join(path, "__init__.py"))); found != nil {
				return found
			}
		}
	}
	return nil
}

// onlyInspects is for one-liners that print a library's version, or ask whether it sees a card.
func onlyInspects(source string) bool {
	const longest = 1000
	if len(source) > longest || !inspection().MatchString(source) {
		return false
	}
	for _, statement := range statementsOf(inspection().ReplaceAllString(source, "")) {
		if strings.HasPrefix(statement, "from ") || strings.Contains(statement, ".") {
			return false
		}
	}
	return true
}

// importsOf lists dotted names. "from a import b" gives a.b, since b may be a module.
func importsOf(source string) (modules []string) {
	for _, statement := range statementsOf(source) {
		var prefix string
		names, plain := strings.CutPrefix(statement, "import ")
		if !plain {
			rest, from := strings.CutPrefix(statement, "from ")
			if !from {
				continue
			}
			prefix, names, _ = strings.Cut(rest, " import")
			prefix = strings.TrimSpace(prefix)
			if !strings.HasSuffix(prefix, ".") {
				prefix += "."
			}
		}
		for name := range strings.SplitSeq(names, ",") {
			if fields := strings.Fields(strings.Trim(name, " ()")); len(fields) > 0 {
				modules = append(modules, prefix+fields[0])
			}
		}
	}
	return modules
}

// statementsOf splits Python source, and leaves out its comments and strings.
func statementsOf(source string) (statements []string) {
	var current strings.Builder
	brackets := 0
	for i := 0; i < len(source); i++ {
		switch c := source[i]; {
		case c == '#':
			comment, _, _ := strings.Cut(source[i:], "\n")
			i += len(comment) - 1
		case c == '"' || c == '\'':
			i = endOfString(source, i)
		case brackets <= 0 && (c == '\n' || c == ';' || c == ':'):
			statements = append(statements, strings.TrimSpace(current.String()))
			current.Reset()
		case c == '\\' || c == '\n':
			current.WriteByte(' ')
			if c == '\\' {
				i++
			}
		default:
			current.WriteByte(c)
			switch c {
			case '(', '[', '{':
				brackets++
			case ')', ']', '}':
				brackets--
			}
		}
	}
	return append(statements, strings.TrimSpace(current.String()))
}

// endOfString returns the place of the last quote of the string that begins at start.
func endOfString(source string, start int) int {
	closing := source[start : start+1]
	if triple := strings.Repeat(closing, 3); strings.HasPrefix(source[start:], triple) {
		closing = triple
	}
	for i := start + len(closing); i < len(source); i++ {
		switch {
		case source[i] == '\\':
			i++
		case strings.HasPrefix(source[i:], closing):
			return i + len(closing) - 1
		}
	}
	return len(source)
}
