package migrate

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Task is a coding agent's task, each of whose turns was a job. Its files have no protocol version.
// Nothing is decided by them, so they are read leniently, and what they say is passed on as it is.
type Task struct {
	ID      string    `json:"id"`
	Title   *string   `json:"title"`
	Updated time.Time `json:"updated"`
	Archive string    `json:"archive"`
	TaskStatus
}

// TaskStatus has the keys of a task's status.json.
type TaskStatus struct {
	State        string     `json:"state"`
	LastOutcome  *Outcome   `json:"last_outcome"`
	Worker       *string    `json:"worker"`
	HeadOID      *string    `json:"head_oid"`
	Summary      *string    `json:"summary"`
	Questions    []Question `json:"questions"`
	FilesChanged []string   `json:"files_changed"`
	DiffStat     *string    `json:"diff_stat"`
	Turns        []Turn     `json:"turns"`
	// Checks are the agent's own claims. A record from before they existed has none.
	Checks []lease.Check `json:"reported_checks,omitempty"`
}

// Outcome is how a turn ended, in the agent's terms.
type Outcome struct {
	Kind   string `json:"kind"`
	Reason string `json:"reason,omitempty"`
}

// Turn is one job of a task. Terminal is nil until that job has finished.
type Turn struct {
	Number   int      `json:"turn_number"`
	Job      string   `json:"turn_id"`
	Terminal *string  `json:"terminal"`
	Outcome  *Outcome `json:"outcome"`
}

// Question is something that the agent asked.
type Question struct {
	Text    string   `json:"text"`
	Options []string `json:"options,omitempty"`
}

// UnmarshalJSON also reads a question with no options, which is stored as a bare string.
func (q *Question) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, &q.Text)
	}
	type object Question
	return json.Unmarshal(data, (*object)(q))
}

// Task returns one task. Four digits of its id are enough.
func (s *Store) Task(ctx context.Context, id string) (task Task, err error) {
	err = s.find(ctx, "tasks", taskLevels, id, func(d *folder) (err error) {
		task, err = s.readTask(d)
		return err
	})
	return task, err
}

// Tasks lists them, latest first. unreadable counts those that it had to leave out.
func (s *Store) Tasks(ctx context.Context) (tasks []Task, unreadable int, err error) {
	walker{ctx: ctx, buffer: &s.buffer, problem: counting(&unreadable), visit: func(d *folder) {
		if task, err := s.readTask(d); err == nil {
			tasks = append(tasks, task)
		} else {
			unreadable++
		}
	}}.walk(s.root, "tasks", taskLevels)
	slices.SortStableFunc(tasks, func(a, b Task) int { return b.Updated.Compare(a.Updated) })
	return tasks, unreadable, ctx.Err()
}

func parseLeniently[Record any](data []byte) (record Record, err error) {
	err = json.Unmarshal(data, &record)
	return record, err
}

func (s *Store) readTask(d *folder) (Task, error) {
	stored, err := parse(d, "status.json", &s.buffer, parseLeniently[struct {
		TaskStatus
		Updated millis `json:"updated_at_millis"`
	}])
	if err == nil && !slices.Contains([]string{"queued", "active", "open", "closed", "abandoned", "lost"}, stored.State) {
		err = fmt.Errorf("its state, %.64q, is unknown", stored.State)
	}
	if err != nil {
		return Task{}, s.unreadable(path.Join(d.path, "status.json"), err)
	}
	about, _ := parse(d, "meta.json", &s.buffer, parseLeniently[struct {
		Title *string `json:"title"`
	}])
	return Task{ID: path.Base(d.path), Title: about.Title, Updated: stored.Updated.time(), Archive: filepath.Join(s.Path, d.path), TaskStatus: stored.TaskStatus}, nil
}
