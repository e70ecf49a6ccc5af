package commands

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// sweeping holds the flags of submit that make arrays and graphs.
type sweeping struct {
	after, afterEnd, afterFail []string
	numbers, each, script      string
	params                     []string
	array                      protocol.Array
	begin                      cli.Moment
}

func (s *sweeping) addFlags(flags *pflag.FlagSet, submit *protocol.Submit) {
	flags.StringArrayVar(&s.after, "after", nil, "start it once these `JOBS` have all succeeded, and cancel it if one does not")
	flags.StringArrayVar(&s.afterEnd, "after-end", nil, "start it once these `JOBS` have all ended, however")
	flags.StringArrayVar(&s.afterFail, "after-fail", nil, "start it once one of these `JOBS` has not succeeded, and cancel it if all do")
	flags.StringVar(&s.numbers, "array", "", "run a task for each of these `NUMBERS`, such as 1-200 or 0-90:10,95%4, with {task} replaced")
	flags.StringVar(&s.each, "each", "", "run a task for each line of `FILE`, or of stdin for -, with {entry} replaced")
	flags.StringArrayVar(&s.params, "param", nil, "run a task for each of the values in `NAME=A,B`, with {NAME} replaced; several make a grid")
	flags.Var((*cli.Number)(&s.array.MaxRunning), "max-running", "run at most `N` of the tasks at once, in the whole lab")
	flags.Var((*cli.Number)(&s.array.MaxFails), "max-fails", "start no more tasks once `N` have failed")
	flags.Var((*cli.Number)(&submit.Retries), "retries", "try again up to `N` times if it fails, times out or is lost")
	flags.Var(&s.begin, "begin", `start it no sooner than this, such as 22:00, "tomorrow 09:00" or +2h`)
	flags.BoolVar(&submit.Paused, "paused", false, "keep its place, and do not start it until dibs update --paused=false")
	flags.StringVar(&submit.Output, "output", "", "also write its logs to `PATH`, with {job} and {task} replaced")
	flags.StringVar(&s.script, "script", "", "store a copy of `FILE`, or of stdin for -, and run that; the words after -- are its arguments")
}

// fill adds them to a submit that has its command.
func (s *sweeping) fill(flags *pflag.FlagSet, submit *protocol.Submit) error {
	for _, name := range []string{"array", "each", "script", "output"} {
		if flags.Changed(name) && flags.Lookup(name).Value.String() == "" {
			return cli.Usage("--%s is empty", name)
		}
	}
	switch {
	case slices.Contains(slices.Concat(s.after, s.afterEnd, s.afterFail), ""):
		return cli.Usage("--after names no job")
	case s.each == "-" && s.script == "-":
		return cli.Usage("--each and --script cannot both read stdin")
	case len(s.after) == 1:
		submit.After, s.after = s.after[0], nil
	}
	conditions := []lease.Condition{lease.OnSuccess, lease.OnEnd, lease.OnFailure}
	for i, names := range [][]string{s.after, s.afterEnd, s.afterFail} {
		for _, name := range names {
			submit.Needs = append(submit.Needs, lease.Dependency{Job: lease.HoldID(name), On: conditions[i]})
		}
	}
	submit.Begin = s.begin.Time
	if err := s.readScript(submit); err != nil {
		return err
	}
	return s.readArray(flags, submit)
}

func (s *sweeping) readScript(submit *protocol.Submit) (err error) {
	if s.script == "" {
		return nil
	}
	if submit.Script, err = cli.ReadText(s.script, protocol.LargestScript); err != nil {
		return err
	}
	name := filepath.Base(s.script)
	if s.script == "-" {
		name = "script"
	}
	switch {
	case len(bytes.TrimSpace(submit.Script)) == 0:
		return cli.Usage("the script is empty, so it would run nothing")
	case bytes.IndexByte(submit.Script, 0) >= 0:
		return cli.Usage("%s is not text in UTF-8", name).With("to run a program, leave out --script")
	}
	submit.Command = append([]string{name}, submit.Command...)
	return nil
}

func (s *sweeping) readArray(flags *pflag.FlagSet, submit *protocol.Submit) error {
	a := &s.array
	switch limited := flags.Changed("max-running") || flags.Changed("max-fails"); {
	case s.numbers == "" && s.each == "" && len(s.params) == 0 && limited:
		return cli.Usage("--max-running and --max-fails go with --array, --each or --param")
	case s.numbers == "" && s.each == "" && len(s.params) == 0:
		return nil
	case flags.Changed("max-running") && a.MaxRunning < 1, flags.Changed("max-fails") && a.MaxFails < 1:
		return cli.Usage("--max-running and --max-fails must be at least 1; leave them out for no limit")
	}
	submit.Array = a
	if s.numbers != "" {
		ranges, most, err := cli.ParseRanges(s.numbers)
		if err != nil {
			return err
		}
		if most > 0 && a.MaxRunning > 0 && most != a.MaxRunning {
			return cli.Usage("--array allows %d at once, and --max-running %d", most, a.MaxRunning)
		}
		a.Ranges, a.MaxRunning = ranges, max(most, a.MaxRunning)
	}
	for _, text := range s.params {
		param, err := cli.ParseParam(text)
		if err != nil {
			return err
		}
		a.Params = append(a.Params, param)
	}
	if s.each == "" {
		return nil
	}
	text, err := cli.ReadText(s.each, protocol.LargestEntries)
	if a.Entries = cli.Entries(text); err == nil && len(a.Entries) == 0 {
		return cli.Usage("the list for --each has no entry")
	}
	return err
}
