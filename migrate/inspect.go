package migrate

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

var waitForHelper = outlook{clears: ByWaiting, remedy: "wait for the old helper to finish the job"}

func (in *inspection) inspectLease(leases *folder, name string) {
	at := path.Join(leases.path, name)
	switch name {
	case "capacity.lock", "capacity.json":
	case "heavy":
		in.inspectSlot(leases)
	case "slots":
		if slots, err := leases.enter(name); err == nil {
			defer slots.close()
			if names, err := slots.names(&in.buffer); err == nil && len(slices.DeleteFunc(names, func(name string) bool { return name == bookkeeping })) == 0 {
				in.inspectBookkeeping(slots)
				return
			}
		}
		in.block(Lease, "", at, byHand("finish its jobs on the helper that made it, which is not of protocol 6"), "it is not an empty folder")
	default:
		in.block(Stray, jobIn(name), at, byHand(moveAway), "it does not belong among the leases")
	}
}

func (in *inspection) inspectSlot(leases *folder) {
	const at = "leases/heavy"
	heavy, err := leases.enter("heavy")
	if vanished(err) {
		return
	}
	var s slot
	if err == nil {
		defer heavy.close()
		s, err = parse(heavy, "lease.json", &in.buffer, parseSlot)
	}
	if err != nil && leases.has("heavy") {
		in.block(Lease, "", at, byHand(moveAway), "the slot is taken, and its lease cannot be read: %v", err)
	}
	if err != nil {
		return
	}
	var job status
	walker{ctx: in.ctx, buffer: &in.buffer, wanted: func(id string) bool { return id == s.job }, problem: ignoring, visit: func(d *folder) {
		job, _ = parse(d, "status.json", &in.buffer, parseStatus)
	}}.walk(in.root, "jobs", jobLevels)

	late := time.Since(s.expires.time())
	switch supervisor := job.supervisor.verdict(); {
	case supervisor == lease.Dead:
		in.slot = supervisorGone(job.supervisor)
	case job.cleanupError != "":
		in.slot = outlook{ByHand, askHelper + "; if it stays, " + moveAway, ", and its cleanup failed with " + job.cleanupError}
	// A supervisor needs a moment to end a job at its time limit.
	case late > aWhile || late > 0 && supervisor != lease.Alive:
		in.slot = outlook{ByHand, "ask the old helper for the job's status, or have it cancel or abandon the job", ", and the lease expired " + lease.Span(late) + " ago, which frees nothing"}
	default:
		in.slot = waitForHelper
	}
	in.leased = s.job
	in.block(Lease, s.job, at, in.slot, "the job has the lease")
}

func supervisorGone(p process) outlook {
	return outlook{ByHand, askHelper, fmt.Sprintf(", and its supervisor, pid %d, is gone", p.pid)}
}

// verdict only chooses the advice. A job blocks until the helper has finished it, whatever has become of its processes.
func (p process) verdict() lease.Verdict {
	if p.pid == 0 {
		return lease.Undecidable
	}
	_, judgement := holder.Find(p.pid)
	facts, err := holder.Describe(p.pid)
	if started := time.UnixMicro(int64(min(p.startMicros, math.MaxInt64))); err == nil && facts.Since.Sub(started).Abs() > aWhile {
		return lease.Dead
	}
	return judgement.Verdict
}

func (in *inspection) abandoned(job string) bool {
	index, err := in.root.enter("job-index")
	if err != nil {
		return false
	}
	defer index.close()
	d, err := parse(index, job+".json", &in.buffer, parseDisposition)
	return err == nil && d.abandoned
}

var leftByAbandonment = outlook{ByHand, "the job never started, so move this out of the store", ", and the job was abandoned"}

func (in *inspection) inspectUpload(incoming *folder, name string) {
	job, o := jobIn(name), outlook{ByHand, moveAway, ", and its job has no lease"}
	if job != "" && job == in.leased {
		o = in.slot
	} else if job != "" && in.abandoned(job) {
		o = leftByAbandonment
	}
	in.block(Upload, job, path.Join(incoming.path, name), o, "an upload is there")
}

// workingFiles are removed from a job's folder when the helper has cleaned up.
var workingFiles = []string{"execution.json", "home", "tmp", "workspace"}

func (in *inspection) inspectJob(d *folder) {
	id, before := path.Base(d.path), len(in.plan.Blockers)
	damaged := func(name string, err error) {
		// The helper's garbage collection may just have taken the whole folder.
		if f, _ := in.root.statPath(d.path); !vanished(err) || f.inode == d.inode {
			in.block(Damaged, id, path.Join(d.path, name), byHand(mend), "%v", err)
		}
	}
	m, metaErr := parse(d, "meta.json", &in.buffer, parseMeta)
	older := errors.Is(metaErr, errOlder)
	if metaErr == nil && d.path != "jobs/"+m.project+"/"+m.worktree+"/"+m.job {
		metaErr = errors.New("it is the record of another job, project or worktree")
	}
	if in.jobs[id] = (sighted{older: older}); metaErr == nil {
		in.jobs[id] = sighted{identity: m.hash()}
	} else if !older {
		damaged("meta.json", metaErr)
	}
	s, statusErr := parse(d, "status.json", &in.buffer, lenientIf(older, parseStatus))
	switch {
	case statusErr != nil:
		damaged("status.json", statusErr)
	case !s.state.terminal():
		in.block(Unfinished, id, d.path, in.outlookOf(id, s), "the job is %s", s.state)
	}
	names, err := d.names(&in.buffer)
	if err != nil {
		damaged("", err)
	}
	for _, name := range names {
		switch {
		case name == "meta.json" || name == "status.json":
		case name == bookkeeping || unfinishedOperation(name):
			in.inspectOddity(d, name, errDotName)
		case slices.Contains(workingFiles, name):
			if statusErr != nil || s.state.terminal() {
				in.block(Leftover, id, path.Join(d.path, name), in.outlookOfCleanup(id, s), "the job's cleanup has not removed it")
			}
		default:
			if _, err := d.statPath(name); errors.Is(err, errLink) {
				damaged(name, err)
			}
		}
	}
	switch {
	case older && (statusErr != nil || !s.state.terminal()):
	case older:
		in.block(Older, id, d.path, byHand("to leave it where it is, unread, add:  --accept-older"), "%v", metaErr)
	case len(in.plan.Blockers) > before || metaErr != nil || statusErr != nil:
	case m.version == protocol.Version:
		in.plan.newer++
		fallthrough
	default:
		in.plan.Archives++
	}
}

// lenientIf allows the final newline that the records of older helpers have.
func lenientIf[Record any](older bool, parse func([]byte) (Record, error)) func([]byte) (Record, error) {
	if !older {
		return parse
	}
	return func(data []byte) (Record, error) { return parse(bytes.TrimSuffix(data, []byte("\n"))) }
}

func (in *inspection) outlookOf(job string, s status) outlook {
	switch supervisor := s.supervisor.verdict(); {
	case supervisor == lease.Dead:
		return supervisorGone(s.supervisor)
	case s.supervisor.pid != 0:
		return waitForHelper
	case in.abandoned(job):
		return leftByAbandonment
	case job == in.leased:
		return in.slot
	case time.Since(s.updated.time()) < aWhile:
		return waitForHelper
	default:
		return outlook{ByHand, "ask the old helper for the job's status, or have it cancel the job", ", with no supervisor and no lease"}
	}
}

func (in *inspection) outlookOfCleanup(job string, s status) outlook {
	if job == in.leased {
		return in.slot
	}
	if s.cleanupError == "" && s.supervisor.verdict() == lease.Alive {
		return waitForHelper
	}
	return byHand("ask the old helper for the job's status, which may retry the cleanup; otherwise, " + moveAway)
}

func (in *inspection) inspectIndexed(root, index *folder, name string) {
	at := path.Join(index.path, name)
	id, isJSON := strings.CutSuffix(name, ".json")
	if !isJSON || !isID(id) {
		in.block(Stray, jobIn(name), at, byHand(moveAway), "its name is not that of an index record")
		return
	}
	job, seen := in.jobs[id]
	d, err := parse(index, name, &in.buffer, lenientIf(job.older, parseDisposition))
	if err == nil && d.job != id {
		err = fmt.Errorf("it is the record of job %s", d.job)
	}
	if err == nil && !d.abandoned && !seen {
		// The job may have been admitted since its folder would have been listed.
		if folder, err := root.descend("jobs", d.project, d.worktree, id); err == nil {
			in.inspectJob(folder)
			folder.close()
			job, seen = in.jobs[id], true
		} else if !vanished(err) {
			return // the walk has named what is in the way
		}
	}
	switch {
	case err != nil:
		in.block(Damaged, id, at, byHand(mend), "%v", err)
	case d.abandoned:
	case !seen && id == in.leased:
		in.block(Unfinished, id, at, in.slot, "the job is accepted, and has no folder yet")
	case !seen:
		in.block(Collected, id, at, byHand("to leave it as it is, add:  --accept-collected"), "its job's folder is gone, as it is after the helper's garbage collection")
	case job.identity != 0 && job.identity != d.hash():
		in.block(Damaged, id, at, byHand(mend), "its ids or its fingerprint differ from those in the job's meta.json")
	}
}
