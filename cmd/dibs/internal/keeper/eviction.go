package keeper

import (
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// heed acts on word of an eviction, and reports whether the signal was that.
func (s *supervisor) heed(sig syscall.Signal) bool {
	switch {
	case sig == holder.EndSignal:
		s.evicted = s.evicted || s.outcome == nil
		s.terminate()
	case sig != holder.YieldSignal:
		return false
	// It has finished, and only its leftovers are in the way.
	case s.outcome != nil:
		s.terminate()
	case s.killAt.IsZero():
		s.yielded, s.killAt = true, time.Now().Add(s.SaveTime)
		s.warn()
	}
	return true
}

// atWarning is nil if no warning is to come before the time limit. A limit that is moved may bring another.
func (s *supervisor) atWarning() <-chan time.Time {
	if s.Warn.Before == 0 || s.Timeout <= s.Warn.Before || s.warnedOf == s.Timeout {
		return nil
	}
	return time.After(time.Until(s.began.Add(s.Timeout - s.Warn.Before)))
}

func (s *supervisor) warnOfLimit() {
	s.warnedOf = s.Timeout
	if s.killAt.IsZero() && s.outcome == nil {
		s.warn()
	}
}
