package install

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/hook"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func oneOf(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }

// someOf puts some of the items between brackets, in any order and layout.
func someOf(t *rapid.T, brackets string, items ...string) string {
	space := func() string { return oneOf(t, "", "", " ", "\n", "\n\t", "\n    ", " // note\n", "/* , */") }
	items = rapid.Permutation(items).Draw(t, "order")[:rapid.IntRange(0, len(items)).Draw(t, "count")]
	for i := range items {
		items[i] = space() + items[i] + space()
	}
	inside := strings.Join(items, ",")
	if inside != "" {
		inside += oneOf(t, "", "", "", ",")
	}
	return brackets[:1] + inside + space() + brackets[1:]
}

func someJSON(t *rapid.T, event string) string {
	hooks := someOf(t, object, `"`+event+`": `+someOf(t, array, `{"command": "lint"}`, `{"matcher":"Edit"}`), `"Stop": []`)
	servers := someOf(t, object, `"other": {"command": "x"}`, `"é":{}`)
	root := someOf(t, object, `"hooks":`+hooks, `"mcpServers" : `+servers, `"version": 1`, `"n": 1.50`)
	return oneOf(t, "", "\n", root, root+"\n", root+"\n", "// head\n"+root+" // tail")
}

func someText(t *rapid.T, name, event string) string {
	switch filepath.Ext(name) {
	case ".json":
		return someJSON(t, event)
	case ".toml":
		return oneOf(t, "", "\n", "model = 'x'", "# note\n[mcp_servers.other]\ncommand = 'x'\n\n")
	default:
		return oneOf(t, "", "\n", "# Title", "text\n", "text\n\n")
	}
}

func (s *sandbox) fill(t *rapid.T, l layout) {
	if rapid.Bool().Draw(t, "folder") {
		must(t, os.MkdirAll(filepath.Join(s.dir, filepath.Dir(l.hookFile)), 0o750))
	}
	for _, name := range []string{l.serverFile, l.hookFile, l.instructionsFile} {
		if rapid.Bool().Draw(t, name) {
			text := strings.ReplaceAll(someText(t, name, l.event), "\n", oneOf(t, "\n", "\r\n"))
			s.write(name, oneOf(t, "", "", byteOrderMark)+text)
		}
	}
}

func TestUninstallGivesBackTheOriginalBytes(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		must(t, err)
		defer os.RemoveAll(dir)
		s := newSandbox(t, dir, nil)
		harnesses := rapid.SliceOfNDistinct(rapid.SampledFrom(hook.Harnesses), 1, 4, rapid.ID).Draw(t, "harnesses")
		for _, harness := range harnesses {
			s.fill(t, layoutOf(harness))
		}
		before := s.snapshot()

		for _, harness := range harnesses {
			l := layoutOf(harness)
			wasStandard := json.Valid([]byte(s.read(l.hookFile)))
			s.do(Install, harness)
			if wasStandard && !json.Valid([]byte(s.read(l.hookFile))) {
				t.Fatalf("this is not standard JSON:\n%s", s.read(l.hookFile))
			}
		}
		installed := s.snapshot()
		for _, harness := range harnesses {
			s.do(Install, harness)
			s.is(installed)
		}

		for _, harness := range rapid.Permutation(harnesses).Draw(t, "order") {
			l := layoutOf(harness)
			s.has(l.serverFile, "--brief")
			s.has(l.hookFile, "dibs agent hook "+string(harness))
			s.has(l.instructionsFile, "dibs submit")
			s.do(Uninstall, harness)
		}
		s.is(before)
		if _, err := os.Stat(s.record); err == nil {
			t.Fatalf("the record is left")
		}
	})
}
