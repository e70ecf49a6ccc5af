package render

import (
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/dibs-gpu/dibs/lease"
)

// Shell is a language that variables can be set in.
type Shell string

// The shells.
const (
	POSIX      Shell = "sh"
	PowerShell Shell = "powershell"
)

// CallersShell guesses which shell started this process. Git Bash gives itself away by MSYSTEM.
func CallersShell() Shell {
	if runtime.GOOS == "windows" && os.Getenv("MSYSTEM") == "" {
		return PowerShell
	}
	return POSIX
}

// PowerShell ends a string at any of these, and takes two of one for that character.
var powerShellQuotes = strings.NewReplacer("'", "''", "\u2018", "\u2018\u2018", "\u2019", "\u2019\u2019", "\u201a", "\u201a\u201a", "\u201b", "\u201b\u201b")

// Exports are lines for a shell to evaluate.
func Exports(env []lease.Variable, shell Shell) string {
	var lines strings.Builder
	for _, v := range env {
		switch {
		case shell == PowerShell:
			fmt.Fprintf(&lines, "$env:%s = '%s'\n", v.Name, powerShellQuotes.Replace(v.Value))
		case v.Value == "" && !v.Blank:
			fmt.Fprintf(&lines, "unset %s\n", v.Name)
		default:
			fmt.Fprintf(&lines, "export %s=%s\n", v.Name, ShellWord(v.Value))
		}
	}
	return lines.String()
}

// ShellWord quotes text for a POSIX shell, if it needs that.
func ShellWord(text string) string {
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,/:") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// CommandLine is a command as a POSIX shell would take it.
func CommandLine(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		words[i] = ShellWord(word)
	}
	return strings.Join(words, " ")
}
