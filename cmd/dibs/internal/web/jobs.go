package web

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// jobLists is what a page shows of jobs. The lists are the last that could be read.
type jobLists struct {
	read bool
	err  error
	// running and finished are for the lab's page, and attempts and tasks for a job's.
	running, finished, attempts, tasks protocol.Jobs
}

func (s *Server) readJobs(ctx context.Context, at address) (lists jobLists, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	page := func(of list, query protocol.JobsQuery) (protocol.Jobs, error) {
		query.User, query.Lane, query.Words = at.user, at.lane, at.words
		query.Skip, query.Limit, query.Public = at.skipped(of), rowsOnAPage, true
		jobs, err := s.client.Jobs(ctx, query)
		if protocol.HasCode(err, protocol.ProtocolMismatch) {
			// A coordinator that has not been restarted since an upgrade still lists jobs.
			query.Public = false
			return s.client.Jobs(ctx, query)
		}
		return jobs, err
	}
	if at.job == "" {
		if lists.running, err = page(runningList, protocol.JobsQuery{States: []lease.JobState{lease.Running}}); err != nil {
			return lists, err
		}
		ended := slices.DeleteFunc(lease.JobStates(), func(state lease.JobState) bool { return !state.Finished() })
		lists.finished, err = page(finishedList, protocol.JobsQuery{States: ended})
		return lists, err
	}
	if lists.attempts, err = s.client.Attempts(ctx, at.job); err == nil && lists.attempts.Jobs[0].Counts != nil {
		lists.tasks, err = page(taskList, protocol.JobsQuery{Array: at.job})
	}
	return lists, err
}

// followJobs reads the lists again whenever the lab has changed.
func (s *Server) followJobs(ctx context.Context, at address, results chan<- jobLists) {
	var last jobLists
	var revision int64
	for ctx.Err() == nil {
		lab, superseded := s.front.current()
		if lab.live() && (lab.revision != revision || !last.read || last.err != nil) {
			began := time.Now()
			lists, err := s.readJobs(ctx, at)
			if err == nil {
				last, last.read, revision = lists, true, lab.revision
			}
			last.err = err
			select {
			case results <- last:
			case <-ctx.Done():
			}
			// A search may read the whole history, so it takes a tenth of the time at most.
			pause(ctx, min(9*time.Since(began), 10*time.Second))
		}
		select {
		case <-superseded:
		case <-ctx.Done():
		}
	}
}

// doubt says why the lists may not be as the lab is, or is empty.
func (l jobLists) doubt(live bool) string {
	switch {
	case !l.read && l.err != nil:
		return "Unknown: " + l.err.Error() + "."
	case !l.read && !live:
		return "Unknown, until the page is live."
	case !l.read:
		return "Looking…"
	case l.err != nil || !live:
		return "This is the last that was known."
	default:
		return l.finished.Notice
	}
}

type jobsView struct {
	Doubt  string
	Tables []jobTable
}

func (jobsView) template() string { return "jobs" }

type jobTable struct {
	ID    list
	Title string
	Rows  []jobRow
	Pager pager
}

// jobRow has no arguments, folder or key. The page's readers are not all its owner.
type jobRow struct {
	owner
	ID                                       lease.HoldID
	State                                    lease.JobState
	Doubtful                                 bool
	Attempt                                  int
	Note, Program, Where, Ran, Ended, Reason string
	Checks                                   checksView
}

func viewJobs(lists jobLists, at address, live bool, now time.Time) jobsView {
	v := jobsView{Doubt: lists.doubt(live)}
	if lists.read {
		v.Tables = []jobTable{
			viewTable(runningList, "Running", lists.running, at, now),
			viewTable(finishedList, "Finished, the latest first", lists.finished, at, now),
		}
	}
	return v
}

func viewTable(id list, title string, jobs protocol.Jobs, at address, now time.Time) jobTable {
	table := jobTable{ID: id, Title: title, Pager: at.pager(id, jobs.More)}
	for _, j := range jobs.Jobs {
		table.Rows = append(table.Rows, viewRow(j, now))
	}
	return table
}

func viewRow(j protocol.Job, now time.Time) jobRow {
	row := jobRow{
		owner: owner{User: j.User, Lane: j.Lane}, ID: j.ID, State: j.State, Doubtful: j.Verdict != nil && *j.Verdict == lease.Undecidable,
		Attempt: j.Attempt, Note: j.Note, Program: j.Program, Where: strings.Join(j.Cards, ", "), Checks: viewChecks(j.Checks, checksInARow),
	}
	if j.Started != nil {
		row.Ran = span(cmp.Or(j.Ended, &now).Sub(*j.Started))
	}
	if j.Ended != nil {
		row.Ended = span(now.Sub(*j.Ended)) + " ago"
	}
	switch {
	case j.Counts != nil && !j.State.Finished():
		row.Reason = strings.TrimSuffix(j.Counts.String()+"; "+j.Cause, "; ")
	case j.State == lease.Queued:
		row.Reason = j.Cause
	case row.Doubtful || j.Counts != nil || j.State != lease.Running && j.State != lease.Succeeded:
		row.Reason = j.Reason
	}
	// Only an older coordinator tells the folder.
	if j.Dir != "" {
		row.Reason = strings.Replace(row.Reason, "folder "+j.Dir, "folder (not shown)", 1)
	}
	return row
}
