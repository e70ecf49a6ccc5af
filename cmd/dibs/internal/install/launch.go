package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/hook"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
)

// Launch is how a harness is to start dibs, although it may have almost no environment.
type Launch struct {
	Program string
	Env     Environment
	// OffPath says that a shell does not find this dibs by its name.
	OffPath bool
}

// Environment has the variables that lead dibs to its coordinator and its config.
type Environment struct {
	Home       string `json:"DIBS_HOME,omitempty"       toml:"DIBS_HOME,omitempty"`
	Config     string `json:"DIBS_CONFIG,omitempty"     toml:"DIBS_CONFIG,omitempty"`
	ConfigHome string `json:"XDG_CONFIG_HOME,omitempty" toml:"XDG_CONFIG_HOME,omitempty"`
}

// OwnLaunch describes this process. home is DIBS_HOME, or empty.
func OwnLaunch(home string) (launch Launch, err error) {
	launch.Env.Home = home
	if home == "" {
		launch.Env.ConfigHome = os.Getenv("XDG_CONFIG_HOME")
	}
	if path := os.Getenv("DIBS_CONFIG"); path != "" {
		if launch.Env.Config, err = filepath.Abs(path); err != nil {
			return launch, err
		}
	}

	if launch.Program, err = os.Executable(); err != nil {
		return launch, err
	}
	// Another dibs may be an older one, whose exit code for an unknown command would refuse every command of the agent's.
	found, _ := exec.LookPath("dibs")
	switch {
	case !sameFile(found, launch.Program):
		launch.OffPath = true
	case slices.Contains([]string{"/usr/bin", "/bin", "/usr/local/bin"}, filepath.Dir(found)):
		launch.Program = "dibs"
	case filepath.IsAbs(found):
		// A link outlasts an upgrade, which its target may not.
		launch.Program = found
	}
	return launch, nil
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

func (l Launch) portable() bool { return l.Program == "dibs" && l.Env == Environment{} }

func hookArguments(harness hook.Harness) string { return " agent hook " + string(harness) }

// hookCommand is a line for a shell.
func (l Launch) hookCommand(harness hook.Harness) string {
	if runtime.GOOS == "windows" {
		return l.windowsProgram() + hookArguments(harness)
	}
	var words []string
	add := func(name, value string) {
		if value != "" {
			words = append(words, name+"="+render.ShellWord(value))
		}
	}
	add("DIBS_HOME", l.Env.Home)
	add("DIBS_CONFIG", l.Env.Config)
	add("XDG_CONFIG_HOME", l.Env.ConfigHome)
	if len(words) > 0 {
		words = slices.Insert(words, 0, "env")
	}
	words = append(words, render.ShellWord(l.Program))
	return strings.Join(words, " ") + hookArguments(harness)
}

// windowsProgram avoids quotes where it can, because cmd, PowerShell and Git Bash disagree on them.
func (l Launch) windowsProgram() string {
	path := filepath.ToSlash(l.Program)
	switch {
	case !strings.Contains(path, " "):
		return path
	case !l.OffPath:
		return "dibs"
	default:
		return `"` + path + `"`
	}
}
