package install

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/hook"
)

// failer is a test, or a case of a property test.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// sandbox is a project, with a record beside it.
type sandbox struct {
	t           failer
	dir, record string
	launch      Launch
}

func newSandbox(t failer, root string, files map[string]string) *sandbox {
	s := &sandbox{t: t, dir: filepath.Join(root, "project"), record: filepath.Join(root, "agents.json"), launch: Launch{Program: "dibs"}}
	must(t, os.Mkdir(s.dir, 0o777))
	for name, text := range files {
		s.write(name, text)
	}
	return s
}

func (s *sandbox) write(name, text string) {
	path := filepath.Join(s.dir, name)
	must(s.t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(s.t, os.WriteFile(path, []byte(text), 0o640))
}

func (s *sandbox) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(s.dir, name))
	return string(data)
}

func (s *sandbox) request(harness hook.Harness) Request {
	return Request{Harness: harness, Project: s.dir, Record: s.record, Launch: s.launch}
}

func (s *sandbox) do(work func(Request) (Result, error), harness hook.Harness) Result {
	s.t.Helper()
	result, err := work(s.request(harness))
	must(s.t, err)
	return result
}

// snapshot has the mode and the content of everything in the project.
func (s *sandbox) snapshot() map[string]string {
	all := map[string]string{}
	must(s.t, fs.WalkDir(os.DirFS(s.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		must(s.t, err)
		info, err := entry.Info()
		must(s.t, err)
		all[name] = info.Mode().String() + " " + s.read(name)
		return nil
	}))
	return all
}

func (s *sandbox) is(want map[string]string) {
	s.t.Helper()
	if diff := cmp.Diff(want, s.snapshot()); diff != "" {
		s.t.Fatalf("the project differs:\n%s", diff)
	}
}

func (s *sandbox) has(name, part string) {
	s.t.Helper()
	if !strings.Contains(s.read(name), part) {
		s.t.Fatalf("%q is missing from %s:\n%s", part, name, s.read(name))
	}
}

func TestAddsInTheFilesOwnManner(t *testing.T) {
	s := newSandbox(t, t.TempDir(), map[string]string{".cursor/hooks.json": "{\r\n\t\"version\": 1 // why\r\n}"})
	s.do(Install, hook.Cursor)
	want := "{\n\t\"hooks\": {\n\t\t\"beforeShellExecution\": [\n\t\t\t{\n\t\t\t\t\"command\": \"dibs agent hook cursor\"\n\t\t\t}\n\t\t]\n\t},\n\t\"version\": 1 // why\n}"
	s.has(".cursor/hooks.json", strings.ReplaceAll(want, "\n", "\r\n"))
}

func TestFileThatCannotBeReadChangesNothing(t *testing.T) {
	for _, c := range []struct {
		harness    hook.Harness
		name, text string
	}{
		{hook.ClaudeCode, ".claude/settings.json", `{"hooks": `},
		{hook.ClaudeCode, ".claude/settings.json", `{"hooks": []}`},
		{hook.ClaudeCode, ".mcp.json", `{"mcpServers": {}, "mcpServers": {}}`},
		{hook.ClaudeCode, ".mcp.json", `[]`},
		{hook.ClaudeCode, "CLAUDE.md", "<!-- dibs: begin -->\nmine"},
		{hook.Gemini, "GEMINI.md", "\xff\xfea\x00"},
		{hook.Codex, ".codex/config.toml", "model = "},
		{hook.Codex, ".codex/config.toml", "mcp_servers = {}"},
	} {
		s := newSandbox(t, t.TempDir(), map[string]string{c.name: c.text})
		before := s.snapshot()
		if _, err := Install(s.request(c.harness)); err == nil || !strings.Contains(err.Error(), filepath.FromSlash(c.name)) {
			t.Errorf("the error for %q is %v", c.text, err)
		}
		s.is(before)
	}
}

func TestFailedWriteIsTakenBack(t *testing.T) {
	needLinks(t)
	s := newSandbox(t, t.TempDir(), map[string]string{".mcp.json": "{}"})
	must(t, os.Symlink("no/such/folder", filepath.Join(s.dir, "CLAUDE.md")))
	before := s.snapshot()
	if _, err := Install(s.request(hook.ClaudeCode)); err == nil {
		t.Fatal("it wrote into a folder that does not exist")
	}
	s.is(before)
	if _, err := os.Stat(s.record); err == nil {
		t.Fatal("the install is on record")
	}
}

func needLinks(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("links need a privilege")
	}
}

func TestInstructionsStayWhileAnybodyReadsThem(t *testing.T) {
	needLinks(t)
	s := newSandbox(t, t.TempDir(), nil)
	must(t, os.Symlink("AGENTS.md", filepath.Join(s.dir, "CLAUDE.md")))
	before := s.snapshot()
	readers := []hook.Harness{hook.ClaudeCode, hook.Codex, hook.Cursor}
	for _, harness := range readers {
		s.do(Install, harness)
	}
	for _, harness := range readers {
		if n := strings.Count(s.read("AGENTS.md"), paragraph); n != 1 {
			t.Fatalf("before %s is uninstalled, the paragraph is there %d times", harness, n)
		}
		s.do(Uninstall, harness)
	}
	s.is(before)
}

func TestUsersOwnServerIsKept(t *testing.T) {
	for _, c := range []struct {
		harness hook.Harness
		text    string
	}{
		{hook.ClaudeCode, `{"mcpServers": {"dibs": {"command": "dibs", "args": ["mcp", "--lane", "x"]}}}`},
		{hook.Cursor, `{"mcpServers": {"dibs": {"command": "/my/dibs", "args": ["mcp", "--brief"]}}}`},
		{hook.Codex, "[mcp_servers.dibs]\ncommand = 'dibs'\n"},
		{hook.Codex, "# dibs: begin\n[mcp_servers.dibs]\nargs = ['mcp', '--brief']\n[added]\nby = 'Codex'\n# dibs: end\n"},
		{hook.Codex, "# dibs: begin\n[mcp_servers.dibs]\nargs = ['mcp', '--brief']\n# dibs: end\nenabled = false\n"},
	} {
		name := layoutOf(c.harness).serverFile
		s := newSandbox(t, t.TempDir(), map[string]string{name: c.text})
		for _, work := range []func(Request) (Result, error){Install, Install, Uninstall} {
			said := strings.Join(s.do(work, c.harness).Notices, "\n")
			if s.read(name) != c.text || !strings.Contains(said, "is your own") {
				t.Fatalf("%s became %s, with: %s", c.text, s.read(name), said)
			}
		}
	}
}

func TestInstallFollowsAMoveAndUninstallNeedsNoRecord(t *testing.T) {
	for _, harness := range hook.Harnesses {
		s := newSandbox(t, t.TempDir(), nil)
		before := s.snapshot()
		s.do(Install, harness)
		s.launch = Launch{Program: "/opt/dibs", Env: Environment{Home: "/my home"}}
		s.do(Install, harness)
		s.has(layoutOf(harness).serverFile, "/my home")
		s.has(layoutOf(harness).hookFile, "/opt/dibs agent hook")
		must(t, os.Remove(s.record))
		s.do(Uninstall, harness)
		s.is(before)
	}
}

func TestUninstallKeepsLaterEdits(t *testing.T) {
	s := newSandbox(t, t.TempDir(), nil)
	s.do(Install, hook.ClaudeCode)
	s.write(".mcp.json", `{"mcpServers": {"a": {} , // mine`+"\n"+`"dibs": {"command": "dibs", "args": ["mcp", "--brief"]}}}`)
	s.write("CLAUDE.md", "above\n"+s.read("CLAUDE.md")+"below\n")
	s.do(Uninstall, hook.ClaudeCode)
	s.has(".mcp.json", `{"mcpServers": {"a": {}  // mine`+"\n}}")
	s.has("CLAUDE.md", "above\nbelow\n")
}
