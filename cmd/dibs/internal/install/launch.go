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
	// OffPath says that a shell does not find dibs by its name.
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

	// The path on the PATH outlasts an upgrade, which the target of its link may not.
	launch.Program, err = exec.LookPath("dibs")
	if err != nil {
		launch.OffPath = true
		launch.Program, err = os.Executable()
	} else if slices.Contains([]string{"/usr/bin", "/bin", "/usr/local/bin"}, filepath.Dir(launch.Program)) {
		launch.Program = "dibs"
	}
	return launch, err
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
