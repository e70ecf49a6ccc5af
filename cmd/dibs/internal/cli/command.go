package cli

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// command is what can be told of a command without running it.
type command struct {
	// program is the first word that is no part of a prefix such as nice.
	program string
	// script is the file that an interpreter is given. fromStdin says that it is given no program at all.
	script           string
	shell, fromStdin bool
}

var (
	shells       = []string{"sh", "bash", "dash", "zsh", "ksh"}
	interpreters = []string{"python", "perl", "ruby", "node", "julia"}
	prefixes     = []string{"env", "nice", "ionice", "nohup", "setsid", "stdbuf", "taskset", "numactl", "time", "timeout"}

	// ofPrefix matches a flag, an assignment, a number or a list of CPUs.
	ofPrefix = regexp.MustCompile(`^(-|\w+=|\d[\d.,x-]*[a-z]?$)`)
	// These match the flags that give no program, and those of them that take the next word.
	shellFlag, shellFlagWithValue = regexp.MustCompile(`^([-+][a-bd-zBEOT]+|--(login|norc|noprofile|posix|verbose)?)$`), regexp.MustCompile(`^[-+][a-zBET]*[oO]$`)
	otherFlag, otherFlagWithValue = regexp.MustCompile(`^-[uBOsSbqiwWXT]+$`), regexp.MustCompile(`^-[WX]$`)
)

func readCommand(argv []string) command {
	for len(argv) > 0 && slices.Contains(prefixes, filepath.Base(argv[0])) {
		argv = argv[1:]
		for len(argv) > 0 && ofPrefix.MatchString(argv[0]) {
			argv = argv[1:]
		}
	}
	if len(argv) == 0 {
		return command{}
	}
	name := strings.TrimRight(strings.TrimSuffix(filepath.Base(argv[0]), ".exe"), "0123456789.")
	c := command{program: argv[0], shell: slices.Contains(shells, name)}
	switch {
	case c.shell:
		c.script, c.fromStdin = scriptIn(argv[1:], shellFlag, shellFlagWithValue, "s")
	case slices.Contains(interpreters, name):
		c.script, c.fromStdin = scriptIn(argv[1:], otherFlag, otherFlagWithValue, "")
	}
	return c
}

// scriptIn looks past an interpreter's flags. With one of the letters in stdinFlags, the words after them are arguments.
func scriptIn(args []string, flag, flagWithValue *regexp.Regexp, stdinFlags string) (script string, fromStdin bool) {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "-" || arg == "/dev/stdin":
			return "", true
		case !flag.MatchString(arg):
			return arg, false
		case !strings.HasPrefix(arg, "--") && strings.ContainsAny(arg, stdinFlags):
			return "", true
		case flagWithValue.MatchString(arg):
			i++
		}
	}
	return "", true
}

// shellLine returns what a command gives to a shell's -c, or "".
func shellLine(argv []string) string {
	c := readCommand(argv)
	if !c.shell || !strings.HasPrefix(c.script, "-") || strings.HasPrefix(c.script, "--") || !strings.Contains(c.script, "c") {
		return ""
	}
	// With its c made another letter, that flag is one like the rest.
	args := slices.Clone(argv[slices.Index(argv, c.program)+1:])
	args[slices.Index(args, c.script)] = strings.ReplaceAll(c.script, "c", "e")
	line, _ := scriptIn(args, shellFlag, shellFlagWithValue, "")
	return line
}
