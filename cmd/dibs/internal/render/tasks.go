package render

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/migrate"
)

func orEmpty(text *string) string { return *cmp.Or(text, new("")) }

func outcome(o *migrate.Outcome) string {
	if o == nil {
		return ""
	}
	return strings.TrimSuffix(o.Kind+": "+o.Reason, ": ")
}

// Tasks lists the tasks of host stores.
func Tasks(tasks []migrate.Task, style Style) string {
	t := newTable(1, "TASK", "STATE", "OUTCOME", "TURNS", "UPDATED", "CHECKS", "TITLE")
	for _, task := range tasks {
		t.add(task.ID, task.State, brief(outcome(task.LastOutcome)), strconv.Itoa(len(task.Turns)), task.Updated.Local().Format(time.DateTime), tally(task.Checks), brief(orEmpty(task.Title)))
	}
	return t.render(style)
}

// Task describes one.
func Task(task migrate.Task, style Style) string {
	page := fact("task", task.ID) + fact("title", orEmpty(task.Title)) + fact("state", task.State) + fact("outcome", outcome(task.LastOutcome)) +
		fact("summary", orEmpty(task.Summary)) + fact("commit", orEmpty(task.HeadOID)) + fact("changed", strings.Join(task.FilesChanged, ", "))
	for _, q := range task.Questions {
		page += fact("question", strings.TrimSuffix(q.Text+" ("+strings.Join(q.Options, ", ")+")", " ()"))
	}
	for _, turn := range task.Turns {
		page += fact(fmt.Sprint("turn ", turn.Number), strings.TrimSpace(fmt.Sprintf("job %s %s %s", turn.Job, orEmpty(turn.Terminal), outcome(turn.Outcome))))
	}
	return page + fact("updated", task.Updated.Local().Format(time.DateTime)) + fact("archive", task.Archive) + claims("agent", task.Checks, style)
}
