package migrate

import (
	"cmp"
	"context"
	"errors"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func unsafeRollback(format string, args ...any) *protocol.Error {
	return protocol.Errorf(protocol.HostUpgradeRollbackUnsafe, "will not roll back: "+format, args...)
}

// Rollback undoes a promotion, or as much of one as was done, and reports whether there was any.
func (s *Store) Rollback(ctx context.Context, o Options) (undone bool, err error) {
	if o.Progress == nil {
		o.Progress = func(Step) {}
	}
	if p, err := s.readPromotion(); err != nil || p.Stage == "" || p.Stage == rolledBack {
		return false, err
	}
	unlock, err := s.lock(ctx, lockPatience)
	if err != nil {
		return false, unsafeRollback("%w", err).With("try again in a moment")
	}
	defer unlock()
	p, err := s.readPromotion()
	if err != nil {
		return false, err
	}
	h, err := openHelper(p, o.Helper)
	if err != nil {
		return false, unsafeRollback("%w", err)
	} else if h != nil {
		defer h.close()
	}
	if err := s.checkNamed(h, o.Helper); err != nil {
		return false, err
	}
	in := s.newInspection(ctx, Accept{Collected: true}, p)
	if in.inspect(); ctx.Err() != nil {
		return false, ctx.Err()
	}
	if err := checkRollback(in.plan, p, h); err != nil {
		return false, err
	}
	if err := s.rollBack(in.installation, p, h, o.Progress); err != nil {
		return false, protocol.Errorf(protocol.Failed, "cannot roll %s back: %w", s.Path, err).With("mend the cause, and run the command again")
	}
	return true, nil
}

func checkRollback(plan Plan, p promotion, h *helper) error {
	// While the old helper has been in its place all along, work that it has admitted is its own affair.
	tookEffect := p.Stage == promoted || h != nil && h.replaced()
	for _, b := range plan.Blockers {
		if tookEffect || b.Kind == Installation || b.Kind == Copy || b.Kind == OtherLayout {
			return unsafeRollback("%s", b.Reason).With(b.Remedy, "to see all that is in the way:  dibs migrate plan")
		}
	}
	if p.Checksums != "" && plan.newer > p.Newer {
		return unsafeRollback("the store has gained %d jobs of protocol 7, which the old helper cannot read", plan.newer-p.Newer)
	}
	if h == nil || !h.replaced() {
		return nil
	}
	if sum, err := h.checksum(h.asideName()); err != nil || sum != p.HelperDigest {
		return unsafeRollback("%s.v6 is not the helper that was set aside: %w", h.path, cmp.Or(err, errors.New("it has changed"))).
			With("put that helper there, and run the command again")
	}
	return nil
}

func (s *Store) rollBack(i installation, p promotion, h *helper, progress func(Step)) error {
	work, err := s.openWork()
	if err != nil {
		return err
	}
	defer work.close()
	if err := s.writePromotion(work, p, rollingBack); err != nil {
		return err
	}
	progress(RecordedIntent)
	// A promotion that was cut off between the two files left a store that the helper would refuse.
	if !s.whole(i) {
		if err := s.refresh(i, work, progress); err != nil {
			return err
		}
	}
	if h != nil {
		if err := h.restore(); err != nil {
			return err
		}
		progress(RestoredHelper)
	}
	if err := s.writePromotion(work, p, rolledBack); err != nil {
		return err
	}
	progress(RecordedOutcome)
	return nil
}
