package migrate

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Verification is the outcome of Verify.
type Verification struct {
	protocol.Envelope
	Store string `json:"store"`
	OK    bool   `json:"ok"`
	// Archives counts the jobs that were cross-checked, and Checksums the files that had one. Without a promotion, none has.
	Archives  int `json:"archives"`
	Checksums int `json:"checksums"`
	// Added counts the files of jobs and tasks that are newer than the promotion.
	Added    int       `json:"added"`
	Findings []Finding `json:"findings"`
}

// Finding is something wrong with one file, whose Path is from the store's root.
type Finding struct {
	Path    string `json:"path"`
	Problem string `json:"problem"`
}

func (v *Verification) note(path, format string, args ...any) {
	v.Findings = append(v.Findings, Finding{Path: strings.ToValidUTF8(path, "\uFFFD"), Problem: fmt.Sprintf(format, args...)})
}

// Verify compares the archives with the checksums of their promotion, if there was one, and each job's records with each other. It writes nothing.
func (s *Store) Verify(ctx context.Context) (Verification, error) {
	v := Verification{Store: s.Path, Findings: []Finding{}}
	p, err := s.readPromotion()
	if err == nil && p.Checksums != "" && p.Stage != rolledBack {
		err = s.compareChecksums(ctx, p, &v)
	}
	if err != nil {
		return v, err
	}
	in := s.newInspection(ctx, Accept{Collected: true, Older: true}, p)
	in.inspect()
	for _, b := range in.plan.Blockers {
		if b.Kind == Damaged || b.Kind == Stray {
			v.note(b.Path, "%s", strings.TrimPrefix(b.Reason, b.Path+": "))
		}
	}
	walker{ctx: ctx, buffer: &s.buffer, visit: func(d *folder) { s.crossCheck(d, &v) }, problem: ignoring}.walk(s.root, "jobs", jobLevels)
	s.checkTasks(ctx, &v)
	slices.SortStableFunc(v.Findings, func(a, b Finding) int { return strings.Compare(a.Path, b.Path) })
	v.Findings = slices.Compact(v.Findings)
	v.OK = len(v.Findings) == 0
	v.Stamp()
	return v, ctx.Err()
}

func (s *Store) compareChecksums(ctx context.Context, p promotion, v *Verification) error {
	work, err := s.parent.enter(s.workName())
	if err != nil {
		return err
	}
	defer work.close()
	recorded, jobs := map[string]string{}, map[string]bool{}
	sum, err := readChecksums(work, func(path, sum string) { recorded[path], jobs[jobFolderOf(path)] = sum, true })
	if err != nil {
		return err
	} else if sum != p.Checksums && p.Stage == promoted {
		v.note(path.Join(work.path, checksumsName), "it has changed since the promotion")
	}
	v.Checksums = len(recorded)
	wanted := func(path string) bool {
		if _, known := recorded[path]; known {
			return true
		} else if folder := jobFolderOf(path); folder != "" && jobs[folder] {
			v.note(path, "it was added after the promotion")
		} else {
			v.Added++
		}
		return false
	}
	err = s.archiveFiles(ctx, wanted, func(path, sum string, err error) error {
		if err != nil {
			v.note(path, "%v", err)
		} else if sum != recorded[path] {
			v.note(path, "it has changed since the promotion")
		}
		delete(recorded, path)
		return nil
	})
	for path := range recorded {
		v.note(path, "it was there at the promotion, and is missing")
	}
	return err
}

// jobFolderOf is empty for a file that is in no job's folder.
func jobFolderOf(file string) string {
	if levels := strings.SplitN(file, "/", jobLevels+2); levels[0] == "jobs" && len(levels) > jobLevels+1 {
		return strings.Join(levels[:jobLevels+1], "/")
	}
	return ""
}

// crossCheck has the comparisons that no promotion waits for. The inspection has named the records that cannot be read.
func (s *Store) crossCheck(d *folder, v *Verification) {
	m, err1 := parse(d, "meta.json", &s.buffer, parseMeta)
	st, err2 := parse(d, "status.json", &s.buffer, parseStatus)
	if err1 != nil || err2 != nil || !st.state.terminal() {
		return
	}
	v.Archives++
	if lack := st.lacks(); lack != "" {
		v.note(path.Join(d.path, "status.json"), "its state is %s, and it has %s", st.state, lack)
	}
	if st.updated < m.created {
		v.note(path.Join(d.path, "status.json"), "it is timed before the job's creation")
	}
	for name, length := range map[string]uint64{"stdout.log": *st.stdout, "stderr.log": *st.stderr} {
		if f, err := d.statPath(name); err != nil {
			v.note(path.Join(d.path, name), "%v", err)
		} else if uint64(f.size) != length {
			v.note(path.Join(d.path, name), "it has %d bytes, and the job's status says %d", f.size, length)
		}
	}
	indexed := path.Join("job-index", m.job+".json")
	if record, err := parseAt(s, indexed, parseDisposition); err == nil && !record.abandoned && record.initial != (status{state: accepted, updated: m.created}) {
		v.note(indexed, "its status is not the initial one, timed at the job's creation")
	}
	var tokenHash string
	for _, r := range []struct {
		path  string
		parse func([]byte) (receipt, error)
	}{{"verified/" + m.job + ".json", parseVerifiedReceipt}, {"locks/jobs/" + m.job + "/cleanup-complete.json", parseCleanupMarker}} {
		switch got, err := parseAt(s, r.path, r.parse); {
		case vanished(err):
		case err != nil:
			v.note(r.path, "%v", err)
		case got.identity != m.identity || got.manifest != m.manifest:
			v.note(r.path, "its ids, manifest digest or fingerprint differ from those in the job's meta.json")
		case tokenHash != "" && got.tokenHash != tokenHash:
			v.note(r.path, "its token hash differs from that in the job's verified receipt")
		default:
			tokenHash = got.tokenHash
		}
	}
}

func (s *Store) checkTasks(ctx context.Context, v *Verification) {
	walker{
		ctx: ctx, buffer: &s.buffer,
		visit: func(d *folder) {
			if _, err := s.readTask(d); err != nil {
				v.note(path.Join(d.path, "status.json"), "%v", errors.Unwrap(errors.Unwrap(err)))
			}
		},
		problem: func(d *folder, name string, err error) {
			if hides(err) {
				v.note(path.Join(d.path, name), "%v", err)
			}
		},
	}.walk(s.root, "tasks", taskLevels)
}

func parseAt[Record any](s *Store, file string, from func([]byte) (Record, error)) (record Record, err error) {
	d, err := s.root.descend(strings.Split(path.Dir(file), "/")...)
	if err != nil {
		return record, err
	}
	defer d.close()
	return parse(d, path.Base(file), &s.buffer, from)
}

// lacks says why the helper would not answer a query about a finished job, or is empty.
func (s status) lacks() string {
	exited := s.state == succeeded || s.state == failed
	switch {
	case (exited || s.state == timedOut) && s.child.pid == 0, s.state == lost && s.supervisor.pid == 0:
		return "no process ids"
	case exited && s.errorCode != "":
		return "an error code"
	case !exited && s.errorCode == "":
		return "no error code"
	case s.state == cancelled && s.child.pid == 0 && s.errorCode != "CANCELLED_PRELAUNCH":
		return "no child, and an error code that says it had one"
	default:
		return ""
	}
}
