package agent

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

type submitQuery struct {
	Command []string `json:"command" jsonschema:"the program and its arguments; no shell reads them"`
	choice
	Dir         string            `json:"dir,omitempty" jsonschema:"the folder to run in; the default is the one that this server was started in"`
	Env         map[string]string `json:"env,omitempty" jsonschema:"variables to set, on top of this server's own"`
	Timeout     string            `json:"timeout,omitempty" jsonschema:"end it after running this long, such as 2h; a short limit can get a card sooner"`
	Anywhere    bool              `json:"anywhere,omitempty" jsonschema:"run it on whichever box has the cards first"`
	After       string            `json:"after,omitempty" jsonschema:"jobs that must succeed first, with commas between them"`
	AfterEnd    string            `json:"after_end,omitempty" jsonschema:"jobs that must end first, however"`
	AfterFail   string            `json:"after_fail,omitempty" jsonschema:"jobs of which one must fail first"`
	NoGPU       bool              `json:"no_gpu,omitempty" jsonschema:"it needs no card, and sees none"`
	Retries     int               `json:"retries,omitempty" jsonschema:"try again up to so many times if it does not succeed"`
	Array       string            `json:"array,omitempty" jsonschema:"run a task for each number, such as 1-200, with {task} in the command replaced; a task is then ID.N"`
	Each        []string          `json:"each,omitempty" jsonschema:"run a task for each of these lines, with {entry} replaced"`
	Params      []lease.Param     `json:"params,omitempty" jsonschema:"run a task for each point of this grid, with each {name} replaced"`
	MaxRunning  int               `json:"max_running,omitempty" jsonschema:"run at most so many tasks at once"`
	MaxFails    int               `json:"max_fails,omitempty" jsonschema:"start no more tasks once so many have failed"`
	Preemptible bool              `json:"preemptible,omitempty" jsonschema:"use only cards that would idle; it is warned, ended and run again whenever another needs them"`
	Warn        string            `json:"warn,omitempty" jsonschema:"the signal of that warning and, after @, how long before the timeout it comes too, such as USR1@5m"`
	Begin       string            `json:"begin,omitempty" jsonschema:"start it no sooner than this, such as 22:00 or +2h"`
	Paused      bool              `json:"paused,omitempty" jsonschema:"keep its place, and do not start it until an update says so"`
	Output      string            `json:"output,omitempty" jsonschema:"a file that gets a copy of its logs"`
	Script      string            `json:"script,omitempty" jsonschema:"the text of a script to store and run; the command's first word then only names it"`
	ID          string            `json:"id,omitempty" jsonschema:"a key of your own for the job; submitting it again returns the old job and runs nothing, even if that failed"`
}

type jobQuery struct {
	Job string `json:"job" jsonschema:"a job's id, or the key that it was submitted with"`
}

type job struct {
	Job        protocol.Job `json:"job" jsonschema:"its reported_checks are its own claims, which nothing has confirmed"`
	Finished   bool         `json:"finished"`
	StderrTail string       `json:"stderr_tail,omitempty" jsonschema:"the end of the stderr of a job that did not succeed"`
	Unchanged  bool         `json:"unchanged,omitempty" jsonschema:"the job had been submitted, or had finished, before this call"`
	Notices    []string     `json:"notices,omitempty"`
}

func jobOf(reply protocol.JobReply, err error) (job, error) {
	return job{Job: reply.Job, Finished: reply.Job.State.Finished(), Unchanged: reply.Unchanged, Notices: reply.Notices}, err
}

func (s *session) submit(ctx context.Context, by call, q submitQuery) (job, error) {
	want, err1 := q.want(by.lane)
	timeout, err2 := parseSpan("timeout", q.Timeout, 0)
	if err := cmp.Or(err1, err2); err != nil {
		return job{}, err
	}
	submit := protocol.Submit{Want: want, Key: q.ID, Command: q.Command, Dir: q.Dir, Timeout: timeout, Anywhere: q.Anywhere, After: q.After}
	if err := q.addSweep(&submit); err != nil {
		return job{}, err
	}
	for name, value := range q.Env {
		if name == "" || strings.Contains(name, "=") {
			return job{}, invalid("%.100q is not the name of a variable", name)
		}
		submit.Environment = append(submit.Environment, []byte(name+"="+value))
	}
	// A lane is part of what a key stands for, and an agent's default one is new each time that it starts. Under the guard, each lane has keys of its own.
	if q.ID != "" && q.Lane == "" && s.Lane == "" && !s.Guard {
		if known, err := s.Client.Job(ctx, q.ID); err == nil && known.Job.Key == q.ID {
			submit.Lane = known.Job.Lane
		}
	}
	return jobOf(s.Submit(ctx, submit))
}

func (q submitQuery) addSweep(submit *protocol.Submit) (err error) {
	submit.Cardless, submit.Retries, submit.Paused, submit.Output, submit.Script = q.NoGPU, q.Retries, q.Paused, q.Output, []byte(q.Script)
	submit.Preemptible = q.Preemptible
	if q.Warn != "" {
		if submit.Warn, err = cli.ParseWarning(q.Warn); err != nil {
			return invalid("warn: %w", err)
		}
	}
	if q.Begin != "" {
		if submit.Begin, err = cli.ParseMoment(q.Begin, time.Now(), false); err != nil {
			return invalid("begin: %w", err)
		}
	}
	for _, need := range []lease.Dependency{{Job: lease.HoldID(q.AfterEnd), On: lease.OnEnd}, {Job: lease.HoldID(q.AfterFail), On: lease.OnFailure}} {
		if need.Job != "" {
			submit.Needs = append(submit.Needs, need)
		}
	}
	if q.Array == "" && q.Each == nil && q.Params == nil && q.MaxRunning == 0 && q.MaxFails == 0 {
		return nil
	}
	array := &protocol.Array{Entries: cli.Entries([]byte(strings.Join(q.Each, "\n"))), Params: q.Params, MaxFails: q.MaxFails}
	if q.Array != "" {
		array.Ranges, array.MaxRunning, err = cli.ParseRanges(q.Array)
	}
	array.MaxRunning, submit.Array = cmp.Or(q.MaxRunning, array.MaxRunning), array
	return err
}

// acted is the result of retry and update.
type acted struct {
	Changed bool           `json:"changed"`
	Revived []lease.HoldID `json:"revived,omitempty" jsonschema:"jobs that had been cancelled for it, and are queued again"`
	Notices []string       `json:"notices,omitempty"`
}

func actedOf(reply protocol.Acted, err error) (acted, error) {
	if len(reply.Changed) == 0 && len(reply.Refusals) > 0 {
		return acted{}, reply.Refusals[0]
	}
	for _, refusal := range reply.Refusals {
		reply.Notices = append(reply.Notices, refusal.Message)
	}
	return acted{Changed: len(reply.Changed) > 0, Revived: reply.Revived, Notices: reply.Notices}, err
}

func (s *session) retry(ctx context.Context, _ call, q jobQuery) (acted, error) {
	return actedOf(s.Client.Retry(ctx, protocol.Selection{Jobs: []string{q.Job}}))
}

type waitQuery struct {
	jobQuery
	Wait string `json:"wait,omitempty" jsonschema:"how long this call may wait; the default is 30s, and 0s only looks"`
}

func (s *session) wait(ctx context.Context, by call, q waitQuery) (job, error) {
	patience, err := parseSpan("wait", q.Wait, usualWait)
	if err != nil {
		return job{}, err
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	report, err := jobOf(s.Client.Wait(waiting, q.Job))
	if waiting.Err() != nil {
		report, err = jobOf(s.Client.Job(ctx, q.Job))
	}
	if notice := cli.AnothersKey(q.Job, report.Job, by.lane); notice != "" && s.Guard {
		report.Notices = append(report.Notices, notice)
	}
	if report.Finished && report.Job.State != lease.Succeeded {
		tail, _ := s.logs(ctx, by, logQuery{jobQuery: q.jobQuery, Stream: protocol.Stderr, Limit: 2 << 10}) // it may be another's, or gone
		report.StderrTail = tail.Text
	}
	return report, err
}

type cancelQuery struct {
	jobQuery
	QueuedOnly bool `json:"queued_only,omitempty" jsonschema:"spare the job, or those of an array's tasks, that run"`
}

func (s *session) cancel(ctx context.Context, _ call, q cancelQuery) (job, error) {
	if !q.QueuedOnly {
		return jobOf(s.Client.Cancel(ctx, q.Job))
	}
	done, err := actedOf(s.Client.CancelMany(ctx, protocol.Selection{Jobs: []string{q.Job}, States: []lease.JobState{lease.Queued}}))
	if err != nil {
		return job{}, err
	}
	report, err := jobOf(s.Client.Job(ctx, q.Job))
	report.Unchanged = !done.Changed
	return report, err
}

type jobsQuery struct {
	Array string           `json:"array,omitempty" jsonschema:"list this array's tasks instead"`
	State []lease.JobState `json:"state,omitempty"`
	Lane  string           `json:"lane,omitempty"`
	Since string           `json:"since,omitempty" jsonschema:"leave out those that had ended by then, such as 2h or 14:00"`
	Grep  string           `json:"grep,omitempty" jsonschema:"only those with this text in their command, note, lane or key"`
	Limit int              `json:"limit,omitempty" jsonschema:"the default is 20, and the most is 1000"`
	Skip  int              `json:"skip,omitempty" jsonschema:"leave out the first so many"`
}

type jobList struct {
	Jobs []protocol.Job `json:"jobs"`
	More bool           `json:"more" jsonschema:"skip gives the next ones"`
}

func (s *session) jobs(ctx context.Context, _ call, q jobsQuery) (list jobList, err error) {
	query := protocol.JobsQuery{Mine: q.Array == "", Array: q.Array, States: q.State, Lane: q.Lane, Text: q.Grep, Limit: cmp.Or(q.Limit, 20), Skip: q.Skip}
	if query.Limit < 1 || query.Limit > 1000 {
		return list, invalid("limit must be from 1 to 1000")
	}
	if q.Since != "" {
		if query.Since, err = cli.ParseMoment(q.Since, time.Now(), true); err != nil {
			return list, invalid("since: %w", err)
		}
	}
	page, err := s.Client.Jobs(ctx, query)
	return jobList{Jobs: append([]protocol.Job{}, page.Jobs...), More: page.More}, err
}
