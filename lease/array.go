package lease

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Array is many jobs that differ only in some words of their command. Each of these tasks has an index, from 0, and a number that people see.
type Array struct {
	// Ranges give the tasks' numbers. Without them, a task's number is its index.
	Ranges []Range `json:"ranges,omitempty"`
	// Entries counts the lines of a list, which stays on the array's box, and EntriesDigest is their SHA-256.
	Entries       int    `json:"entries,omitempty"`
	EntriesDigest string `json:"entries_sha256,omitempty"`
	// Params are a grid. The last changes fastest, and the entry slowest.
	Params []Param `json:"params,omitempty"`
	// These are zero for no limit.
	MaxRunning int `json:"max_running,omitempty"`
	MaxFails   int `json:"max_fails,omitempty"`
}

// Range is the numbers from First up to Last, in steps.
type Range struct {
	First int `json:"first"`
	Last  int `json:"last"`
	Step  int `json:"step"`
}

// Size is how many it has.
func (r Range) Size() int { return (r.Last-r.First)/r.Step + 1 }

// Param is one side of a grid.
type Param struct {
	Name   string   `json:"name"`
	Values []string `json:"values"`
}

// Size is the number of tasks.
func (a *Array) Size() (size int) {
	for _, r := range a.Ranges {
		size += r.Size()
	}
	return max(size, max(a.Entries, 1)*a.grid())
}

func (a *Array) grid() int {
	points := 1
	for _, p := range a.Params {
		points *= len(p.Values)
	}
	return points
}

// Number is that of the task at an index.
func (a *Array) Number(index int) int {
	for _, r := range a.Ranges {
		if index < r.Size() {
			return r.First + index*r.Step
		}
		index -= r.Size()
	}
	return index
}

// Index undoes Number.
func (a *Array) Index(number int) (index int, found bool) {
	if len(a.Ranges) == 0 {
		return number, number >= 0 && number < a.Size()
	}
	for _, r := range a.Ranges {
		if number >= r.First && number <= r.Last && (number-r.First)%r.Step == 0 {
			return index + (number-r.First)/r.Step, true
		}
		index += r.Size()
	}
	return 0, false
}

// Line says which entry the task at an index has.
func (a *Array) Line(index int) int { return index / a.grid() }

// Task returns the one at an index. entry is its line of the list, if there is one.
func (a *Array) Task(index int, entry string) Task {
	t := Task{Number: a.Number(index), Entry: entry}
	for _, p := range slices.Backward(a.Params) {
		t.Values = slices.Insert(t.Values, 0, Value{Name: p.Name, Value: p.Values[index%len(p.Values)]})
		index /= len(p.Values)
	}
	return t
}

// Task is what sets one apart from the others of its array.
type Task struct {
	Number int     `json:"number"`
	Entry  string  `json:"entry,omitempty"`
	Values []Value `json:"values,omitempty"`
}

// Value is a task's for one Param.
type Value struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Fill replaces {task}, {entry} and each {NAME} in a command. A value is not searched for more of them.
func (t Task) Fill(command []string) []string {
	pairs := []string{"{task}", strconv.Itoa(t.Number)}
	if t.Entry != "" {
		pairs = append(pairs, "{entry}", t.Entry)
	}
	for _, v := range t.Values {
		pairs = append(pairs, "{"+v.Name+"}", v.Value)
	}
	replacer, filled := strings.NewReplacer(pairs...), make([]string, len(command))
	for i, word := range command {
		filled[i] = replacer.Replace(word)
	}
	return filled
}

// Progress is how far an array has come, as its box has last told the store.
type Progress struct {
	// Counts has the running tasks among the queued ones.
	Counts     Counts    `json:"counts"`
	MaxRunning int       `json:"max_running,omitempty"`
	Began      time.Time `json:"began,omitzero"`
	// Round counts the times that people have retried its tasks. In this one, no task before the index Next is still to be queued.
	Round int `json:"round,omitempty"`
	Next  int `json:"next,omitempty"`
	// Stopped says why no more of its tasks start. Cancel is who has stopped it, and Kill says that its running tasks are to end too.
	Stopped string `json:"stopped,omitempty"`
	Cancel  User   `json:"cancel,omitzero"`
	Kill    bool   `json:"kill,omitempty"`
}

// Counts has an array's tasks by state.
type Counts struct {
	Queued    int `json:"queued"`
	Running   int `json:"running"`
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
	TimedOut  int `json:"timed_out"`
	Lost      int `json:"lost"`
}

// Failures counts the tasks that went wrong by themselves.
func (c Counts) Failures() int { return c.Failed + c.TimedOut + c.Lost }

// Finished counts those that have.
func (c Counts) Finished() int { return c.Succeeded + c.Cancelled + c.Failures() }

// Total counts all.
func (c Counts) Total() int { return c.Queued + c.Running + c.Finished() }

// String leaves out the states that no task is in.
func (c Counts) String() string {
	var parts []string
	for i, count := range []int{c.Queued, c.Running, c.Succeeded, c.Failed, c.Cancelled, c.TimedOut, c.Lost} {
		if count > 0 {
			parts = append(parts, fmt.Sprint(count, " ", JobStates()[i]))
		}
	}
	return strings.Join(parts, ", ")
}
