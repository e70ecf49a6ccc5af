package protocol

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dibs-gpu/dibs/lease"
)

// The limits on what needs the feature Sweeps. Those on text are in bytes.
const (
	MostTasks        = 4_000_000
	HighestTask      = 999_999_999
	MostRanges       = 4096
	LargestEntries   = 64 << 20
	LongestEntry     = 4096
	LargestParams    = 64 << 10
	MostDependencies = 1000
	MostRetries      = 100
	LargestScript    = 512 << 10
)

// Array makes a submit one of many tasks: by Ranges, or by Entries, Params or both.
type Array struct {
	Ranges []lease.Range `json:"ranges,omitempty"`
	// Entries has one line for each, which ends in a newline and is not empty.
	Entries []byte        `json:"entries,omitempty"`
	Params  []lease.Param `json:"params,omitempty"`
	// These are zero for no limit.
	MaxRunning int `json:"max_running,omitempty"`
	MaxFails   int `json:"max_fails,omitempty"`
}

// Spec is what is stored of it. It must be valid.
func (a *Array) Spec() *lease.Array {
	spec := &lease.Array{Ranges: a.Ranges, Params: a.Params, MaxRunning: a.MaxRunning, MaxFails: a.MaxFails}
	if len(a.Entries) > 0 {
		spec.Entries, spec.EntriesDigest = bytes.Count(a.Entries, []byte{'\n'}), fmt.Sprintf("%x", sha256.Sum256(a.Entries))
	}
	return spec
}

func (s Submit) validateExtended() error {
	for _, need := range s.Needs {
		if need.Job == "" || !slices.Contains([]lease.Condition{lease.OnSuccess, lease.OnEnd, lease.OnFailure}, need.On) {
			return Errorf(InvalidRequest, "a dependency needs a job, and one of the conditions success, end and failure")
		}
	}
	apart := strings.Contains(s.Output, "{task}") || strings.Contains(s.Output, "{job}")
	switch {
	case s.Retries < 0 || s.Retries > MostRetries:
		return Errorf(InvalidRequest, "--retries must be from 0 to %d", MostRetries)
	case time.Until(s.Begin) > longestReservation:
		return Errorf(InvalidRequest, "--begin must be within 3650d")
	case s.Wait != nil && (s.Array != nil || s.Paused || time.Until(s.Begin) > *s.Wait):
		return Errorf(InvalidRequest, "--wait and --no-wait do not go with an array, with --paused, or with a later --begin")
	case len(s.Script) > LargestScript:
		return Errorf(InvalidRequest, "the script has more than %d bytes, which is the limit", LargestScript).With("leave it where it is, and submit its path without --script")
	case len(s.Output) > LongestPath || !storable(s.Output):
		return Errorf(InvalidRequest, "--output must be a path of at most %d bytes, in UTF-8", LongestPath)
	case s.Array == nil && strings.Contains(s.Output, "{task}"):
		return Errorf(InvalidRequest, "--output has {task}, and this is no array").With("use {job}")
	case s.Array == nil:
		return nil
	case s.Output != "" && !apart:
		return Errorf(InvalidRequest, "every task would write over the same --output").With("put {task} or {job} in its name")
	case strings.Contains(s.Output, "{entry}") || slices.ContainsFunc(s.Array.Params, func(p lease.Param) bool { return strings.Contains(s.Output, "{"+p.Name+"}") }):
		return Errorf(InvalidRequest, "--output takes only {task} and {job}").With("to see which task has which values:  dibs jobs ARRAY")
	default:
		return s.Array.validate(s.Command)
	}
}

func storable(text string) bool { return utf8.ValidString(text) && !strings.ContainsRune(text, 0) }

func (a *Array) validate(command []string) error {
	switch numbered, listed := len(a.Ranges) > 0, len(a.Entries)+len(a.Params) > 0; {
	case a.MaxRunning < 0 || a.MaxFails < 0:
		return Errorf(InvalidRequest, "--max-running and --max-fails must not be negative")
	case numbered && listed:
		return Errorf(InvalidRequest, "--array numbers the tasks, and so do --each and --param").With("make those numbers one more --param")
	case numbered:
		return a.validateRanges()
	case !listed:
		return Errorf(InvalidRequest, "the array has no task")
	}
	longest, tasks, err := a.validateEntries()
	if err != nil {
		return err
	}
	largest, size := lease.Task{Entry: longest}, 0
	for _, p := range a.Params {
		if err := validateParam(p, largest.Values, command); err != nil {
			return err
		}
		largest.Values = append(largest.Values, lease.Value{Name: p.Name, Value: slices.MaxFunc(p.Values, func(a, b string) int { return len(a) - len(b) })})
		tasks, size = min(tasks*len(p.Values), MostTasks+1), size+len(p.Name)+len(strings.Join(p.Values, ","))
	}
	switch {
	case tasks > MostTasks:
		return errTooManyTasks()
	case size > LargestParams:
		return Errorf(InvalidRequest, "the parameters have %d bytes, and the limit is %d", size, LargestParams).With("put the longest list in a file, and give that to --each")
	case filledSize(command, largest) > LongestCommand:
		return Errorf(InvalidRequest, "with its longest values, the command has more than %d bytes, which is the limit", LongestCommand)
	}
	return nil
}

// filledSize does not make the command, which could be huge.
func filledSize(command []string, t lease.Task) int {
	line := strings.Join(command, " ")
	size := len(line) + strings.Count(line, "{entry}")*len(t.Entry)
	for _, v := range t.Values {
		size += strings.Count(line, "{"+v.Name+"}") * len(v.Value)
	}
	return size
}

func errTooManyTasks() error {
	return Errorf(InvalidRequest, "the array has more than %d tasks, which is the limit", MostTasks).With("split it, or have each task do more")
}

func (a *Array) validateRanges() error {
	if len(a.Ranges) > MostRanges {
		return Errorf(InvalidRequest, "the array has %d ranges, and the limit is %d", len(a.Ranges), MostRanges).With("put the numbers in a file, and give that to --each")
	}
	size := 0
	for _, r := range a.Ranges {
		switch {
		case r.First < 0 || r.Last > HighestTask || r.Step < 1:
			return Errorf(InvalidRequest, "a task's number must be from 0 to %d, and a step at least 1", HighestTask)
		case r.Last < r.First:
			return Errorf(InvalidRequest, "the range %d-%d counts down", r.First, r.Last).With(fmt.Sprintf("write %d-%d", r.Last, r.First))
		}
		size += r.Size()
	}
	if size > MostTasks {
		return errTooManyTasks()
	}
	if len(a.Ranges) == 1 {
		return nil
	}
	numbers := make([]int32, 0, size)
	for _, r := range a.Ranges {
		for i := range r.Size() {
			numbers = append(numbers, int32(r.First+i*r.Step))
		}
	}
	slices.Sort(numbers)
	for i := 1; i < len(numbers); i++ {
		if numbers[i] == numbers[i-1] {
			return Errorf(InvalidRequest, "task %d is named twice", numbers[i])
		}
	}
	return nil
}

// validateEntries counts one line if there is none.
func (a *Array) validateEntries() (longest string, lines int, err error) {
	if len(a.Entries) > LargestEntries {
		return "", 0, Errorf(InvalidRequest, "the list has more than %d MiB, which is the limit", LargestEntries>>20).With("split it")
	}
	for line := range bytes.Lines(a.Entries) {
		lines++
		entry, ended := bytes.CutSuffix(line, []byte{'\n'})
		switch {
		case len(entry) > LongestEntry:
			return "", 0, Errorf(InvalidRequest, "entry %d of the list has %d bytes, and the limit is %d", lines, len(entry), LongestEntry)
		case !utf8.Valid(entry) || bytes.IndexByte(entry, 0) >= 0:
			return "", 0, Errorf(InvalidRequest, "entry %d of the list is not text in UTF-8", lines).With("save the file as UTF-8")
		case !ended || len(entry) == 0:
			return "", 0, Errorf(InvalidRequest, "entry %d of the list is empty, or has no newline", lines)
		case len(entry) > len(longest):
			longest = string(entry)
		}
	}
	return longest, max(lines, 1), nil
}

func validateParam(p lease.Param, earlier []lease.Value, command []string) error {
	// It is compiled here, so that a run does not wait for that.
	named, _ := regexp.MatchString(`^[\pL_][\pL\d_.-]{0,63}$`, p.Name)
	uses := func(word string) bool { return strings.Contains(word, "{"+p.Name+"}") }
	switch {
	case !named || p.Name == "task" || p.Name == "entry":
		return Errorf(InvalidRequest, "%.100q cannot name a parameter: use letters, digits, _, . and -, and neither task nor entry", p.Name)
	case slices.ContainsFunc(earlier, func(v lease.Value) bool { return v.Name == p.Name }):
		return Errorf(InvalidRequest, "the parameter %s is given twice", p.Name).With("give all of its values at once, with commas between them")
	case len(p.Values) == 0 || slices.Contains(p.Values, "") || !storable(strings.Join(p.Values, " ")):
		return Errorf(InvalidRequest, "the parameter %s has a value that is empty, or is not text in UTF-8", p.Name)
	case !slices.ContainsFunc(command, uses):
		return Errorf(InvalidRequest, "the command never uses the parameter %s, so its tasks would do the same", p.Name).With("put {" + p.Name + "} in the command")
	}
	return nil
}
