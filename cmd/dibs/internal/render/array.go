package render

import (
	"cmp"
	"encoding/csv"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func paramsOf(j protocol.Job) []string { return slices.Sorted(maps.Keys(j.Params)) }

// ArrayTasks lists some of one array's, with a column for each parameter. There must be at least one.
func ArrayTasks(tasks []protocol.Job, now time.Time, style Style) string {
	params := paramsOf(tasks[0])
	t := newTable(1, slices.Concat([]string{"TASK", "STATE", "EXIT", "ATTEMPT", "ENTRY"}, params, []string{"WHERE", "FOR", "CHECKS", "BECAUSE"})...)
	for _, j := range tasks {
		row := []string{string(j.ID), string(j.State), number(j.ExitCode), laterAttempt(j), brief(j.Entry)}
		for _, name := range params {
			row = append(row, brief(j.Params[name]))
		}
		var place, span string
		if j.Started != nil {
			place, span = where(j), spanOf(j, now)
		}
		t.add(append(row, place, span, tally(j.Checks), because(j, now))...)
	}
	return t.render(style)
}

// JobsCSV writes jobs, or one array's tasks, a row at a time.
type JobsCSV struct {
	out *csv.Writer
	// params are the first row's. begun says that the headings are written.
	params []string
	begun  bool
}

// NewJobsCSV writes nothing yet.
func NewJobsCSV(w io.Writer) *JobsCSV { return &JobsCSV{out: csv.NewWriter(w)} }

func (c *JobsCSV) begin(first protocol.Job) error {
	if c.begun {
		return nil
	}
	c.begun, c.params = true, paramsOf(first)
	headings := []string{"job", "task", "state", "exit_code", "attempt", "entry", "cards", "lane", "user", "submitted", "started", "ended", "checks", "note", "command", "reason"}
	for _, name := range c.params {
		// A reader goes by the names of the columns.
		if slices.Contains(headings, name) {
			name = "param_" + name
		}
		headings = append(headings, name)
	}
	return c.out.Write(headings)
}

// Add writes the next job.
func (c *JobsCSV) Add(j protocol.Job) error {
	moment := func(t *time.Time) string {
		if t == nil {
			return ""
		}
		return t.Format(time.RFC3339Nano)
	}
	var checks []string
	for _, check := range j.Checks {
		checks = append(checks, strings.TrimSuffix(check.Name+": "+string(check.Status)+": "+check.Detail, ": "))
	}
	err := c.begin(j)
	row := []string{
		string(j.ID), number(j.Task), string(j.State), number(j.ExitCode), strconv.Itoa(max(j.Attempt, 1)), value(j.Entry), strings.Join(j.Cards, " "), cell(j.Lane), cell(j.User),
		moment(&j.Submitted), moment(j.Started), moment(j.Ended), cell(strings.Join(checks, " | ")), cell(j.Note), cell(commandOf(j)), cell(j.Reason),
	}
	for _, name := range c.params {
		row = append(row, value(j.Params[name]))
	}
	return cmp.Or(err, c.out.Write(row))
}

// End has the headings written even if there was no job.
func (c *JobsCSV) End() error {
	err := c.begin(protocol.Job{})
	c.out.Flush()
	return cmp.Or(err, c.out.Error())
}

// value is cell, but leaves a negative number a number.
func value(text string) string {
	if _, err := strconv.ParseFloat(text, 64); err == nil && strings.Trim(text, "0123456789+-.eE") == "" {
		return text
	}
	return cell(text)
}
