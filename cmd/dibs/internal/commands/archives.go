package commands

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/migrate"
)

// The jobs of registered host stores are read here, and not by the coordinator, so that each user reads them with their own rights.

// eachStore visits the stores that this user can open, until visit returns true or fails.
func (a *app) eachStore(ctx context.Context, visit func(*migrate.Store) (done bool, err error)) error {
	stores, err := a.Client.HostStores(ctx)
	if protocol.HasCode(err, protocol.UnknownRoute) {
		return nil
	}
	for _, registered := range stores.Stores {
		s, err := migrate.Open(registered.Path)
		if protocol.HasCode(err, protocol.NotFound) {
			cli.Say(err.Error(), "to stop reading it:  dibs migrate forget --store DIR")
		}
		if err != nil {
			continue
		}
		done, err := visit(s)
		if s.Close(); done || err != nil {
			return err
		}
	}
	return err
}

// archived is a job or a task of a host store. A task's job is that of its last turn, if it has one.
type archived struct {
	store *migrate.Store
	job   *protocol.Job
	task  *migrate.Task
}

// orArchived returns failure, unless that is the coordinator's not knowing a job which a host store has. It then returns what use does.
func (a *app) orArchived(ctx context.Context, failure error, name string, use func(archived) error) error {
	if !protocol.HasCode(failure, protocol.JobNotFound) {
		return failure
	}
	err := a.eachStore(ctx, func(s *migrate.Store) (bool, error) {
		found, err := findArchived(ctx, s, name)
		if protocol.HasCode(err, protocol.JobNotFound) {
			return false, nil
		} else if failure = err; err == nil {
			failure = use(found)
		}
		return true, nil
	})
	return cmp.Or(err, failure)
}

func findArchived(ctx context.Context, s *migrate.Store, name string) (archived, error) {
	job, err := s.Job(ctx, name)
	if !protocol.HasCode(err, protocol.JobNotFound) {
		return archived{store: s, job: &job}, err
	}
	task, err := s.Task(ctx, name)
	found := archived{store: s, task: &task}
	if err == nil && len(task.Turns) > 0 {
		if job, err := s.Job(ctx, task.Turns[len(task.Turns)-1].Job); err == nil {
			found.job = &job
		}
	}
	return found, err
}

func (f archived) log(stream protocol.Stream, offset int64) (*protocol.LogChunk, error) {
	if f.job == nil {
		return nil, protocol.Errorf(protocol.NotFound, "task %s has no turn whose job is still in the store", f.task.ID)
	}
	return f.store.Log(*f.job, stream, offset)
}

// finished is for a command that would act on it.
func (f archived) finished() (protocol.Job, error) {
	if f.task != nil {
		return protocol.Job{}, protocol.Errorf(protocol.IncompatibleProtocol, "%s is a task of the old helper's, which dibs only reads", f.task.ID).With("close it on the previous helper")
	}
	return *f.job, migrate.CheckFinished(*f.job)
}

// addArchives fills a page of jobs, on which they come last. A job that is in a store and its copy is listed once.
func (a *app) addArchives(ctx context.Context, query protocol.JobsQuery, page *protocol.Jobs) error {
	if lane := strings.TrimSpace(query.Lane); page.More || lane != "" && lane != migrate.Lane {
		return nil
	}
	var all []protocol.Job
	seen, user := map[lease.HoldID]bool{}, strings.TrimSpace(query.User)
	err := a.eachStore(ctx, func(s *migrate.Store) (bool, error) {
		jobs, unreadable, err := s.Jobs(ctx)
		sayUnreadable(s, unreadable)
		for _, job := range jobs {
			if !seen[job.ID] && (len(query.States) == 0 || slices.Contains(query.States, job.State)) && (user == "" || job.User == user) && archiveMatches(query, job) {
				seen[job.ID], all = true, append(all, job)
			}
		}
		return false, err
	})
	slices.SortFunc(all, migrate.Newest)
	all = all[min(page.Unskipped, len(all)):]
	room := min(query.Limit-len(page.Jobs), len(all))
	page.Jobs, page.More, page.Unskipped = append(page.Jobs, all[:room]...), room < len(all), 0
	return err
}

func archiveMatches(query protocol.JobsQuery, job protocol.Job) bool {
	inTime := (job.Ended == nil || !job.Ended.Before(query.Since)) && (query.Until.IsZero() || !job.Submitted.After(query.Until))
	text := strings.Join(append([]string{job.Lane, job.Note, job.Program}, job.Command...), " ")
	return inTime && strings.Contains(strings.ToLower(text), strings.ToLower(query.Text))
}

func sayUnreadable(s *migrate.Store, count int) {
	if count > 0 {
		cli.Say(fmt.Sprintf("%s has records that cannot be read, and are left out (%d)", s.Path, count), "to see them:  dibs migrate verify --store DIR")
	}
}

// tasks is the JSON form of jobs --tasks.
type tasks struct {
	protocol.Envelope
	Tasks []migrate.Task `json:"tasks"`
}

func (a *app) listTasks(ctx context.Context) error {
	list := tasks{Tasks: []migrate.Task{}}
	list.Stamp()
	err := a.eachStore(ctx, func(s *migrate.Store) (bool, error) {
		found, unreadable, err := s.Tasks(ctx)
		sayUnreadable(s, unreadable)
		list.Tasks = append(list.Tasks, found...)
		return false, err
	})
	if err != nil {
		return err
	}
	if len(list.Tasks) == 0 && !a.JSON {
		cli.Say("no tasks to show")
		return nil
	}
	return show(a, list, render.Tasks(list.Tasks, style()))
}
