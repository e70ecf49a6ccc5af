package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/keeper"
	"github.com/dibs-gpu/dibs/lease"
)

// These are mistakes in a command that would otherwise show after a wait, or never.

var shells = []string{"sh", "bash", "dash", "zsh", "ksh"}

// CheckJobCommand refuses an interpreter that is given no program. A job's stdin is empty, so it would run nothing, and succeed.
func CheckJobCommand(argv []string) error {
	if len(argv) == 0 || !slices.Contains(append(shells, "python", "perl", "ruby", "node", "julia"), strings.TrimRight(strings.TrimSuffix(filepath.Base(argv[0]), ".exe"), "0123456789.")) {
		return nil
	}
	for _, arg := range argv[1:] {
		if arg == "-" || arg == "/dev/stdin" || arg == "-s" && slices.Contains(shells, filepath.Base(argv[0])) {
			break
		} else if !strings.HasPrefix(arg, "-") || strings.Trim(arg, "-eilux") != "" {
			return nil
		}
	}
	return Usage("a job has no stdin, so %s would run nothing", filepath.Base(argv[0])).With("save the script in a file, and then:  dibs submit -- " + filepath.Base(argv[0]) + " FILE")
}

// Doubts are what may go wrong with a command that can be run. dir is its folder, or empty for this one.
func Doubts(argv []string, dir string) (doubts []string) {
	if len(argv) == 0 {
		return nil
	}
	// An empty value, or one that is taken from a variable, is no choice of its own.
	if _, value, _ := strings.Cut(strings.Join(argv, " "), "_VISIBLE_DEVICES="); strings.IndexAny(strings.TrimLeft(value, `"'`), "0123456789GM") == 0 {
		doubts = append(doubts, "the command sets CUDA_VISIBLE_DEVICES or its like, and so may use a card that it was not granted; leave that out, and choose with --gpu")
	}
	script := argv[0]
	if i := slices.IndexFunc(argv[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") }); i >= 0 && slices.Contains(shells, filepath.Base(script)) {
		script = argv[1+i]
	} else if !strings.Contains(script, "/") {
		return doubts
	}
	if !filepath.IsAbs(script) {
		script = filepath.Join(dir, script)
	}
	// Python and Perl do not mind, once they have been started.
	if first, crlf := keeper.FirstLine(script); crlf && (!strings.HasPrefix(first, "#!") || strings.Contains(first, "sh")) {
		doubts = append(doubts, fmt.Sprintf("%s has Windows line ends (CRLF), which a shell takes for part of each line; %s", script, keeper.LineEndAdvice))
	}
	return doubts
}

// CallersChoice returns the variable by which the caller has chosen cards, and those cards. Inside a hold, the choice was ours.
func CallersChoice() (assignment string, devices []string) {
	for _, name := range []string{"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"} {
		if value := os.Getenv(name); value != "" && EnclosingHold() == "" {
			return name + "=" + value, strings.Split(strings.ReplaceAll(value, " ", ""), ",")
		}
	}
	return "", nil
}

// Overridden says that the caller's choice of cards does not count.
func Overridden(assignment, instead string) string {
	return fmt.Sprintf("your %s is replaced, and the command sees %s; to choose cards, use --gpu", assignment, instead)
}

func sayIfOverridden(cards []lease.Card) {
	assignment, devices := CallersChoice()
	unchosen := func(c lease.Card) bool {
		return !slices.ContainsFunc(devices, func(d string) bool { return d == c.Device || len(d) > 4 && strings.HasPrefix(c.DeviceUUID, d) })
	}
	if assignment != "" && slices.ContainsFunc(cards, unchosen) {
		Say(Overridden(assignment, lease.CardIDs(cards)))
	}
}
