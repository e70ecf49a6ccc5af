package coordinator

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// submit replies once the job is on this box's disk and in the store. After a refusal it never runs, unless the refusal says that it may.
func (d *daemon) submit(ctx context.Context, who peer.Peer, s *protocol.Submit) (reply *protocol.JobReply, err error) {
	if err := cmp.Or(s.Validate(), checkPriority(who, s.Want), d.inTurn(ctx, func() error { return nil })); err != nil {
		return nil, err
	}
	if own := self(); own.ID != "0" && own.ID != who.User.ID {
		return nil, notRoot(d.link.Identity().Name)
	}
	b := submission{who: who, Submit: s, entry: d.draftJob(who, s)}
	if err := b.entry.Account.Check(); err != nil {
		return nil, protocol.Errorf(protocol.NotAllowed, "%w", err)
	}
	if err = d.steadily(ctx, func() error { return d.file(ctx, &b) }); err != nil {
		switch {
		case !b.spooled:
		// The write may have committed. A submit of the same key on another box would then accept this very job, so it must stay.
		case b.Key != "" && d.link.Shared() && !protocol.HasCode(err, protocol.JobIDConflict):
			err = protocol.Errorf(protocol.Unavailable, "the job may have been queued, or will be when the store answers: %w", err).With("to be sure, submit it again with the same --id")
		default:
			err = d.retract(b.entry.Job.Hold.ID, err)
		}
		if err != nil {
			return nil, err
		}
	}
	return d.acknowledge(ctx, &b)
}

// submission is a submit on its way through the daemon.
type submission struct {
	*protocol.Submit
	who   peer.Peer
	entry spool.Entry
	// spooled says that this very submit made the entry.
	spooled bool
	notices []string
}

func (d *daemon) draftJob(who peer.Peer, s *protocol.Submit) spool.Entry {
	r := lease.Request{
		ID: s.ID, Kind: lease.JobKind, User: who.User, Lane: laneOf(who, s.Lane), Note: s.Note, Program: programOf(s.Command[0]),
		Count: s.Count, DespiteBusy: s.DespiteBusy, Priority: s.Priority, Memory: s.Memory, Timeout: s.Timeout,
	}
	if s.Key != "" {
		r.ID = protocol.KeyedJobID(who.User.Name, s.Key)
	}
	spec := lease.JobSpec{
		Version: protocol.Version, Command: s.Command, Dir: s.Dir, Key: s.Key, Box: strings.ToLower(strings.TrimSpace(s.Box)), Cards: s.Cards,
		Anywhere: s.Anywhere, Timeout: s.Timeout, KillLeftovers: s.KillLeftovers, Scripts: s.Scripts,
	}
	manner := *cmp.Or(s.Manner, &protocol.Manner{Grace: d.config.KillGrace, Ignored: d.config.IgnoredLeftovers, ByUUID: d.config.DeviceIDs == config.ByUUID})
	if s.Timeout > 0 {
		r.Grace = manner.Grace
	}
	return spool.Entry{
		Job:     lease.Job{Hold: lease.Hold{Request: r}, Spec: spec, Origin: d.link.Identity().Name},
		Account: launch.Account{User: who.User.ID, Group: who.Group, Groups: who.Groups, Elevated: who.Elevated}.WithOwnGroups(),
		Umask:   *cmp.Or(s.Umask, new(0o022)),
		Manner:  manner,

		Attributes: attributesOf(who), Witnessed: true,
	}
}

// programOf is all of a command that every user sees. A first word such as TOKEN=secret, or a whole shell line, is a mistake that must not show more.
func programOf(first string) string {
	if end := strings.IndexAny(first, "= "); end > 0 && !strings.ContainsAny(first[:end], `/\`) {
		first = first[:end]
	}
	return fmt.Sprintf("%.255s", filepath.Base(first))
}

// file is safe to repeat.
func (d *daemon) file(ctx context.Context, b *submission) error {
	job := &b.entry.Job
	var known bool
	err := d.inTurn(ctx, func() (err error) {
		if b.After != "" {
			first, err := d.findJob(b.who, b.After)
			if err != nil {
				return err
			}
			job.Spec.After, job.Hold.After = first.Hold.ID, first.Hold.ID
		}
		if earlier, _ := d.keyedByNumber(b.who, b.Key); earlier != nil {
			job.Hold.ID, job.Hold.User.Name, job.Hold.Lane = earlier.Hold.ID, earlier.Hold.User.Name, laneOf(peer.Peer{User: earlier.Hold.User}, b.Lane)
		}
		job.Fingerprint = protocol.Fingerprint(*job)
		job.Hold.Within = d.reservationIn(b.Environment)
		if known, err = d.filed(*job); known || err != nil || b.Key == "" {
			return err
		}
		// A key must not name a second job while this coordinator cannot know of the first.
		if d.strandedJobs == b.who.User.ID {
			return protocol.Errorf(protocol.Unavailable, "%s", d.strandedNotice())
		}
		return d.unheard()
	})
	if err != nil || known {
		return err
	}
	if err := d.chooseBoxes(ctx, b); err != nil {
		return err
	}
	return d.inTurn(ctx, func() error {
		if known, err := d.filed(*job); err != nil || known {
			return err
		}
		if d.unfinished(job.Hold.ID) {
			return protocol.Errorf(protocol.JobIDConflict, "%s is the id of a run or a reservation", job.Hold.ID)
		}
		if err := cmp.Or(d.checkQueueLimit(), d.spool.CheckRoom()); err != nil {
			return explainDisk(err)
		}
		if b.Wait != nil {
			job.Hold.Expires = time.Now().Add(*b.Wait).UTC()
		}
		if err := d.spool.Add(b.entry, b.Environment); err != nil {
			return explainDisk(err)
		}
		b.spooled = true
		d.adoptEntry(b.entry)
		_, err := d.filed(*job)
		return err
	})
}

// reservationIn returns the timed reservation that a job's environment names, if any. No job is nested in any other kind of hold.
func (d *daemon) reservationIn(environment [][]byte) lease.HoldID {
	for _, assignment := range environment {
		if id, named := bytes.CutPrefix(assignment, []byte(lease.HoldVariable+"=")); named && d.state.Claims[lease.HoldID(id)].Timed() {
			return lease.HoldID(id)
		}
	}
	return ""
}

// filed reports whether the store has this job, and fails if it has another under its id.
// An entry in the spool gets into the store as any does that the store lacks.
func (d *daemon) filed(job lease.Job) (bool, error) {
	id := job.Hold.ID
	if d.jobs[id] != nil {
		d.settle()
	}
	record, err := d.stored(id)
	switch {
	case err != nil:
		return false, err
	case record == nil && d.jobs[id] != nil:
		return false, cmp.Or(d.trouble, errDisconnected)
	case record == nil:
		return false, nil
	case record.Hold.User.Name != job.Hold.User.Name:
		return true, protocol.Errorf(protocol.JobIDConflict, "%s is the id of another user's job", id).With("to submit this one, give it another --id")
	case !record.State.Finished() && record.Spec.Version != protocol.Version:
		return true, protocol.CheckActionable(*record)
	case record.Fingerprint != job.Fingerprint:
		return true, protocol.Errorf(protocol.JobIDConflict, "job %s has that id already, and was submitted with %s", id, difference(record.Spec, job.Spec)).
			With("to see it:  dibs show "+string(id), "to submit this one, give it another --id")
	}
	return true, nil
}

func difference(a, b lease.JobSpec) string {
	switch {
	case !slices.Equal(a.Command, b.Command):
		return "another command"
	case a.Dir != b.Dir:
		return "another folder, or another path to it"
	default:
		return "other flags, or in another lane"
	}
}

// retract removes the entry of a submit that is about to be refused. If the job has got under way after all, the submit has succeeded.
func (d *daemon) retract(id lease.HoldID, cause error) error {
	_ = d.inTurn(d.life, func() error {
		if j := d.jobs[id]; j != nil && !j.started && j.heir == "" && !d.unfinished(id) {
			d.forgetJob(id)
			d.retracted[id] = true
		} else if !protocol.HasCode(cause, protocol.JobIDConflict) && (j != nil || d.unfinished(id)) {
			cause = nil
		}
		return nil
	})
	return cause
}

// chooseBoxes settles where the job may run. It asks each other box that is up; a silent one says when it takes the job.
func (d *daemon) chooseBoxes(ctx context.Context, b *submission) error {
	r, want := &b.entry.Job.Hold.Request, b.Want
	want.Wait, r.Among = nil, nil
	ownRefusal := d.place(ctx, r, want)
	if ownRefusal == nil && !r.Remote() {
		ownRefusal = checkFolder(b.entry.Job.Origin, b.entry.Account, b.Dir)
	}
	if ownRefusal != nil && (!b.Anywhere || !protocol.HasCode(ownRefusal, protocol.Impossible)) {
		return ownRefusal
	}
	if ownRefusal == nil && !r.Remote() {
		r.Among = []lease.BoxID{r.Box}
	}
	var others []store.Box
	var refusals []error
	var older []string
	err := d.inTurn(ctx, func() error {
		others = slices.DeleteFunc(d.others(), func(box store.Box) bool { return !b.Anywhere && box.ID != r.Target })
		refusals = make([]error, len(others))
		for i, box := range others {
			if d.incompatible(box.ID) {
				refusals[i] = protocol.Errorf(protocol.ProtocolMismatch, "%s", d.silence(box.ID, box.Name))
			} else if b.who.User.ID == "0" {
				refusals[i] = rootRefusal(box.Name)
			} else if silence := d.silence(box.ID, box.Name); silence != "" {
				refusals[i] = protocol.Errorf(protocol.Unavailable, "%s", silence)
			} else if b.entry.Attributes != nil && !protocol.Features(d.state.Up[box.ID].Features).Has(protocol.JobAttributes) {
				older = append(older, box.Name+" runs an older dibs, so there the job has its coordinator's limits and priority, and not yours")
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	d.offerTo(ctx, others, refusals, offerOf(r, b.Dir))

	r.Target, r.From, b.notices = "", "", older
	if len(r.Among) > 0 {
		b.notices = append(b.notices, d.confinementNotice(b.who, b.entry.Attributes)...)
	}
	failure := ownRefusal
	for i, refusal := range refusals {
		if refusal == nil || protocol.HasCode(refusal, protocol.Unavailable) {
			r.Among = append(r.Among, others[i].ID)
		} else {
			failure, b.notices = cmp.Or(failure, refusal), append(b.notices, "left out: "+refusal.Error())
		}
	}
	if len(r.Among) == 0 {
		refused := protocol.AsError(failure, protocol.Impossible)
		if b.Anywhere && len(others) > 0 {
			return protocol.Errorf(protocol.Impossible, "no box can run it: %w", ownRefusal).With(b.notices...)
		}
		return refused
	}
	if b.entry.Here = slices.Equal(r.Among, []lease.BoxID{r.Box}); b.entry.Here {
		r.Among = nil
	}
	return nil
}

// offerTo asks the boxes that have no refusal yet, all at once.
func (d *daemon) offerTo(ctx context.Context, boxes []store.Box, refusals []error, o offer) {
	ctx, cancel := context.WithTimeout(ctx, boxPatience)
	defer cancel()
	var asking sync.WaitGroup
	for i, box := range boxes {
		if refusals[i] == nil {
			asking.Go(func() { refusals[i] = d.link.Call(ctx, box.ID, routeOffer, new(o), &protocol.Envelope{}) })
		}
	}
	asking.Wait()
}

// acknowledge gives the job a moment to reach its box, so that this one can be switched off. With no wait allowed, it waits for the verdict.
func (d *daemon) acknowledge(ctx context.Context, b *submission) (*protocol.JobReply, error) {
	id, noWait := b.entry.Job.Hold.ID, b.Wait != nil && *b.Wait == 0
	patience := boxPatience
	if noWait {
		patience = longestSurvey
	}
	reply := &protocol.JobReply{Unchanged: !b.spooled, Notices: b.notices}
	err := d.await(ctx, patience, func() bool {
		r, queued := d.state.Requests[id]
		return !queued || !noWait && !d.mayJoinWork(r) && (len(r.Among) != 1 || d.silence(r.Among[0], "") != "")
	})
	if err != nil {
		return nil, err
	}
	return reply, d.inTurn(ctx, func() error {
		// The job is accepted, and losing the store just now does not change that.
		record, _ := d.stored(id)
		if noWait && record != nil && strings.HasPrefix(record.Reason, waitRanOut) {
			return d.refuseJob(*record)
		}
		reply.Job = d.describeJob(b.who, *cmp.Or(record, &b.entry.Job), d.newExplainer())
		reply.Notices = append(reply.Notices, reply.Job.Notices...)
		if notice := d.strandedNotice(); notice != "" {
			reply.Notices = append(reply.Notices, notice)
		}
		if r := d.state.Requests[id]; len(r.Among) == 1 && r.Box == d.id {
			reply.Notices = append(reply.Notices, fmt.Sprintf("%s has not taken it yet; it needs this box to be up when it does", d.nameOf(r.Among[0])))
		}
		return nil
	})
}

// mayJoinWork reports whether the next probe may put a job beside work by hand, which its submitter should hear of.
func (d *daemon) mayJoinWork(r lease.Request) bool {
	wait := d.plan.Find(r.ID)
	return wait != nil && wait.Cause == lease.Probing && slices.ContainsFunc(d.claimsOn(d.id), func(h lease.Held) bool { return h.Timed() && h.Lane == r.Lane })
}

// refuseJob leaves no trace of a job that would not wait, so that its key can be submitted again.
func (d *daemon) refuseJob(record lease.Job) error {
	// Another box may still have its entry, and would queue it again if it found no record.
	if record.Hold.Box == d.id && len(record.Hold.Among) != 1 {
		d.forgetJob(record.Hold.ID)
		_ = d.spool.Erase(record.Hold.ID)                         // the next job with this id tries again
		_ = d.write(func(c *store.Change) { c.EraseJob(record) }) // otherwise it stays, as cancelled
	}
	return protocol.Errorf(protocol.Busy, "%s", strings.TrimPrefix(record.Reason, waitRanOut)).With("to let it wait, leave out --no-wait")
}
