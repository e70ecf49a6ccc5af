package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Step is a point in a promotion or a rollback. Either can be run again after a crash at any of them.
type Step string

// The steps, in their order. Those about the helper are left out where there is none.
const (
	Inspected         Step = "took the installation lock, and found no blocker"
	RecordedIntent    Step = "recorded what is about to be done"
	RecordedChecksums Step = "recorded the checksums"
	SetHelperAside    Step = "set the old helper aside"
	ReplacedHelper    Step = "put dibs in the helper's place"
	RestoredHelper    Step = "put the old helper back"
	RefreshedLayout   Step = "refreshed the layout"
	RefreshedIdentity Step = "refreshed the installation identity"
	RecordedOutcome   Step = "recorded the outcome"
)

// Options configure Promote. Rollback uses only Helper, which it seldom needs, and Progress.
type Options struct {
	Accept Accept
	// Helper is the path of the old helper. Without it, that helper stays, and can still admit work.
	Helper string
	// Answer is the command that is to answer in its place. The arguments of its clients are added.
	Answer []string
	// By is the operator's name, for the record.
	By string
	// Progress, if it is set, is told of each step once that is durable.
	Progress func(Step)
}

// lockPatience is far longer than the helper has the lock for an admission.
const lockPatience = 3 * time.Second

// Pending reports whether Promote has anything to do. It fails if the helper that is named could not be replaced.
func (s *Store) Pending(o Options) (bool, error) {
	p, err := s.readPromotion()
	if err != nil {
		return false, err
	}
	if o.Helper == "" && p.Stage == promoted {
		return false, nil
	}
	h, err := openHelper(p, o.Helper)
	if h == nil {
		return true, err
	}
	defer h.close()
	if err := s.checkNamed(h, o.Helper); err != nil {
		return false, err
	}
	if h.replaced() {
		return p.Stage != promoted, nil
	}
	return true, h.checkReplaceable()
}

// Promote makes one attempt, and does not wait for jobs. It has the installation lock from a last inspection to the end, and returns that inspection's plan.
// If the plan is not ready, nothing was written. On a promoted store it changes nothing, except to replace a helper that is named for the first time.
func (s *Store) Promote(ctx context.Context, o Options) (Plan, error) {
	if o.Progress == nil {
		o.Progress = func(Step) {}
	}
	unlock, err := s.lock(ctx, lockPatience)
	if errors.Is(err, errLocked) {
		plan, err := s.Plan(ctx, o.Accept)
		plan.Ready, plan.Blockers = false, append(plan.Blockers, Blocker{Reason: errLocked.Error(), Clears: ByWaiting, Remedy: "wait for the old helper", Kind: Installation, Path: ".."})
		return plan, err
	} else if err != nil {
		return Plan{}, fmt.Errorf("cannot take the store's installation lock: %w", err)
	}
	defer unlock()
	p, err := s.readPromotion()
	if err != nil {
		return Plan{}, err
	}
	in := s.newInspection(ctx, o.Accept, p)
	in.inspect()
	pending, err := s.Pending(o)
	if err := cmp.Or(ctx.Err(), err); err != nil || !pending || !in.plan.Ready {
		return in.plan, err
	}
	o.Progress(Inspected)
	if err := s.promote(in, p, o); err != nil {
		return in.plan, protocol.Errorf(protocol.Failed, "cannot promote %s: %w", s.Path, err).With("no archive was changed; mend the cause, and run the command again")
	}
	in.plan.Promoted = true
	return in.plan, nil
}

func (s *Store) promote(in *inspection, p promotion, o Options) error {
	h, err := openHelper(p, o.Helper)
	if err != nil {
		return err
	}
	if p.Stage == rolledBack || p.Stage == rollingBack {
		p = promotion{Helper: p.Helper, HelperDigest: p.HelperDigest}
	}
	if p.By, p.At, p.Accepted = o.By, time.Now().UTC(), nil; h == nil {
		p.Helper, p.HelperDigest = "", ""
	} else {
		defer h.close()
		if p.Helper = h.path; !h.replaced() {
			p.HelperDigest, err = h.checksum(h.name)
		} else if p.HelperDigest == "" {
			p.HelperDigest, err = h.checksum(h.asideName())
		}
	}
	for _, b := range in.plan.Accepted {
		p.Accepted = append(p.Accepted, b.Path)
	}
	if err != nil {
		return err
	}
	work, err := s.openWork()
	if err != nil {
		return err
	}
	defer work.close()
	if p.Stage == promoted {
		if sum, err := readChecksums(work, func(_, _ string) {}); err != nil || sum != p.Checksums {
			return cmp.Or(err, errors.New("the checksums of its first promotion have been changed"))
		}
	}
	if err := s.writePromotion(work, p, promoting); err != nil {
		return err
	}
	o.Progress(RecordedIntent)

	checksums, err := s.recordChecksums(in.ctx, work, p.Checksums != "")
	if err != nil {
		return err
	}
	o.Progress(RecordedChecksums)
	if h != nil && !h.replaced() {
		if err := h.replace(o.Answer, o.Progress); err != nil {
			return err
		}
	}
	if err := s.refresh(in.installation, work, o.Progress); err != nil {
		return err
	}
	p.Checksums, p.Newer = checksums, in.plan.newer
	if err := s.writePromotion(work, p, promoted); err != nil {
		return err
	}
	o.Progress(RecordedOutcome)
	return nil
}

// Helper returns the path at which dibs answers for the old helper, or "".
func (s *Store) Helper() string {
	p, _ := s.readPromotion()
	h, _ := openHelper(p, "")
	if h == nil {
		return ""
	}
	defer h.close()
	if !h.replaced() {
		return ""
	}
	return h.path
}
