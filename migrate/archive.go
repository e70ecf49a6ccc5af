package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func ignoring(*folder, string, error) {}

// counting counts the folders that could have jobs or tasks in them, and that a walk could not go into.
func counting(count *int) func(*folder, string, error) {
	return func(_ *folder, _ string, err error) {
		if hides(err) {
			*count++
		}
	}
}

func hides(err error) bool {
	return !errors.Is(err, errDotName) && !errors.Is(err, errNoID) && !errors.Is(err, syscall.ENOTDIR) && !vanished(err)
}

// Jobs lists the store's jobs: the unfinished ones, and then the archives, latest first. unreadable counts those that it had to leave out.
func (s *Store) Jobs(ctx context.Context) (jobs []protocol.Job, unreadable int, err error) {
	owner := s.ownerName()
	walker{ctx: ctx, buffer: &s.buffer, problem: counting(&unreadable), visit: func(d *folder) {
		if job, err := s.readJob(d, owner); err == nil {
			jobs = append(jobs, job)
		} else if !errors.Is(err, errOlder) {
			unreadable++
		}
	}}.walk(s.root, "jobs", jobLevels)
	slices.SortFunc(jobs, Newest)
	return jobs, unreadable, ctx.Err()
}

// Newest is the order of Jobs.
func Newest(a, b protocol.Job) int {
	never := millis(math.MaxUint64).time()
	return cmp.Or(cmp.Or(b.Ended, &never).Compare(*cmp.Or(a.Ended, &never)), cmp.Compare(a.ID, b.ID))
}

func (s *Store) ownerName() string {
	id := strconv.Itoa(s.root.owner)
	if account, err := holder.AccountOf(lease.UserID(id), time.Second); err == nil {
		return account.Name
	}
	return id
}

// find calls visit with the folder of the one job or task whose id begins with prefix. It returns a JobNotFound error if there is none.
func (s *Store) find(ctx context.Context, tree string, levels int, prefix string, visit func(*folder) error) error {
	const shortestPrefix = 4
	prefix = strings.ToLower(strings.TrimSpace(prefix))
	var ids []string
	var err error
	if len(prefix) >= shortestPrefix && isHex(prefix) {
		walker{
			ctx: ctx, buffer: &s.buffer, wanted: func(id string) bool { return strings.HasPrefix(id, prefix) },
			visit: func(d *folder) {
				if ids = append(ids, path.Base(d.path)); len(ids) == 1 {
					err = visit(d)
				}
			},
			problem: func(d *folder, name string, cause error) {
				if isID(name) && strings.HasPrefix(name, prefix) {
					ids, err = append(ids, name), s.unreadable(path.Join(d.path, name), cause)
				}
			},
		}.walk(s.root, tree, levels)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case len(ids) == 0:
		return protocol.Errorf(protocol.JobNotFound, "%s has no such job or task", s.Path)
	case len(ids) > 1:
		return protocol.Errorf(protocol.InvalidRequest, "%q could be any of %s: give more digits", prefix, ids[:min(len(ids), 5)])
	}
	return err
}

func (s *Store) unreadable(file string, cause error) error {
	code := protocol.JobStateInvalid
	if errors.Is(cause, errOlder) || protocol.HasCode(cause, protocol.IncompatibleProtocol) {
		code = protocol.IncompatibleProtocol
	}
	return protocol.Errorf(code, "cannot read %s: %w", filepath.Join(s.Path, file), cause)
}

// Job returns a job under its own id, version and fingerprint. Four digits of the id are enough.
func (s *Store) Job(ctx context.Context, id string) (job protocol.Job, err error) {
	err = s.find(ctx, "jobs", jobLevels, id, func(d *folder) (err error) {
		job, err = s.readJob(d, s.ownerName())
		return err
	})
	return job, err
}

// Lane is that of every job in a host store, which has no lanes.
const Lane = "v6"

func (s *Store) readJob(d *folder, owner string) (protocol.Job, error) {
	m, err := parse(d, "meta.json", &s.buffer, parseMeta)
	if err == nil && m.job != path.Base(d.path) {
		err = errors.New("it is the record of another job")
	}
	if err != nil {
		return protocol.Job{}, s.unreadable(path.Join(d.path, "meta.json"), err)
	}
	st, err := parse(d, "status.json", &s.buffer, parseStatus)
	if err != nil {
		return protocol.Job{}, s.unreadable(path.Join(d.path, "status.json"), err)
	}
	// The helper keeps no command, only its length.
	job := protocol.Job{
		ID: lease.HoldID(m.job), State: lease.JobState(st.state), Box: &m.worker, From: m.worker, Cards: []string{}, Lane: Lane, User: owner,
		Program: "a shell command", Dir: m.dir, Submitted: m.created.time(), ProtocolVersion: m.version, Fingerprint: m.fingerprint, Archive: filepath.Join(s.Path, d.path),
	}
	if m.arguments > 0 {
		job.Program = fmt.Sprintf("a command of %d words", m.arguments)
	}
	if st.state.terminal() {
		job.Ended, job.Reason = new(st.updated.time()), "the helper ended it with "+cmp.Or(st.errorCode, "no error code")
	} else if job.Reason, job.Verdict = "it is the old helper's to finish", new(lease.Undecidable); st.state != running {
		job.State, job.Verdict = lease.Queued, nil
	}
	if st.exitCode != nil {
		job.ExitCode, job.Reason = new(int(*st.exitCode)), fmt.Sprintf("it exited with code %d", *st.exitCode)
	} else if st.signal != nil {
		job.ExitCode, job.Reason = new(128+int(min(*st.signal, 127))), fmt.Sprintf("it was ended by signal %d", *st.signal)
	}
	return job, nil
}

// CheckFinished refuses to have anything to do with a job of a host store until the helper has finished it.
func CheckFinished(job protocol.Job) error {
	if job.State.Finished() {
		return nil
	}
	return protocol.Errorf(protocol.IncompatibleProtocol, "job %s is the old helper's, and is not finished; dibs never adopts, ends or waits for such a job", job.ID).
		With("drain it on the previous helper; to see what remains:  dibs migrate plan")
}

// Log returns part of the log of a job that Job or Jobs returned. A negative offset counts from the end.
func (s *Store) Log(job protocol.Job, stream protocol.Stream, offset int64) (*protocol.LogChunk, error) {
	at, err := filepath.Rel(s.Path, job.Archive)
	if err != nil || !filepath.IsLocal(at) || stream != protocol.Stdout && stream != protocol.Stderr {
		return nil, protocol.Errorf(protocol.InvalidRequest, "that names no log of %s", s.Path)
	}
	d, err := s.root.descend(strings.Split(at, "/")...)
	if err != nil {
		return nil, s.unreadable(at, err)
	}
	defer d.close()
	st, _ := parse(d, "status.json", &s.buffer, parseStatus)
	name := string(stream) + ".log"
	log, f, err := d.openFile(name)
	switch {
	case vanished(err) && (!st.state.terminal() || *st.stdout+*st.stderr == 0):
		return &protocol.LogChunk{Finished: st.state.terminal()}, nil
	case vanished(err):
		return nil, protocol.Errorf(protocol.NotFound, "%s is missing", filepath.Join(job.Archive, name))
	case err != nil:
		return nil, s.unreadable(path.Join(at, name), err)
	}
	defer log.Close()
	if offset < 0 {
		offset += f.size
	}
	chunk := &protocol.LogChunk{Offset: min(max(offset, 0), f.size), Size: f.size, Finished: st.state.terminal()}
	chunk.Data = make([]byte, min(f.size-chunk.Offset, protocol.LargestLogChunk))
	_, err = log.ReadAt(chunk.Data, chunk.Offset)
	return chunk, err
}
