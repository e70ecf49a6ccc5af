package lease

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Times is the part of a policy that is about time.
type Times struct {
	Default TimeLimits `json:"default,omitempty"`
	Max     TimeLimits `json:"max,omitempty"`
	Idle    TimeLimits `json:"idle,omitempty"`
	// SaveTime is as in Imposed. No work is preempted within MinRuntime of its grant.
	SaveTime   time.Duration `json:"save_time_ns,omitempty"`
	MinRuntime time.Duration `json:"min_runtime_ns,omitempty"`
	Lapse      time.Duration `json:"lapse_ns,omitempty"`
}

// TimeLimit is for a lane, for a user or, with neither, for all the rest. A zero Span is no limit.
type TimeLimit struct {
	User string        `json:"user,omitempty"`
	Lane string        `json:"lane,omitempty"`
	Span time.Duration `json:"span_ns"`
}

// TimeLimits are those of one kind.
type TimeLimits []TimeLimit

// For goes by the request's lane first, and then by its user.
func (limits TimeLimits) For(r *Request) time.Duration {
	for _, whose := range []TimeLimit{{Lane: r.Lane}, {User: r.User.Name}, {}} {
		if i := slices.IndexFunc(limits, func(l TimeLimit) bool { return l.User == whose.User && l.Lane == whose.Lane }); i >= 0 {
			return limits[i].Span
		}
	}
	return 0
}

// Equal reports whether two are the same.
func (t Times) Equal(other Times) bool {
	return slices.Equal(t.Default, other.Default) && slices.Equal(t.Max, other.Max) && slices.Equal(t.Idle, other.Idle) &&
		t.SaveTime == other.SaveTime && t.MinRuntime == other.MinRuntime && t.Lapse == other.Lapse
}

// strictest is the least limit that any of the boxes has for a request, or zero.
func strictest(r *Request, boxes []Times, kind func(Times) TimeLimits) (least time.Duration) {
	for _, times := range boxes {
		if span := kind(times).For(r); span > 0 {
			least = min(cmp.Or(least, span), span)
		}
	}
	return least
}

// LongestTime is the most that a request may ask for, of boxes with these times, or zero. Work that holds no card, or gives way, keeps nobody waiting.
func LongestTime(r *Request, boxes []Times) time.Duration {
	if r.Cardless || r.Preemptible {
		return 0
	}
	return strictest(r, boxes, func(t Times) TimeLimits { return t.Max })
}

// TooLong explains why a request may not last so long, which for zero is without limit. It is empty if it may.
func TooLong(r *Request, length time.Duration, boxes []Times) string {
	if longest := LongestTime(r, boxes); longest > 0 && (length == 0 || length > longest) {
		return fmt.Sprintf("limits.max_time allows %s at most %s", owner(*r), Span(longest))
	}
	return ""
}

// Impose gives a new request the terms of the boxes that may serve it. It explains a refusal, or else returns "".
func Impose(r *Request, boxes []Times) (refusal string) {
	if r.Preemptible {
		for _, times := range boxes {
			r.Imposed.SaveTime = max(r.Imposed.SaveTime, times.SaveTime)
		}
	}
	if r.Cardless || r.Preemptible {
		return ""
	}
	r.Imposed.IdleTime = strictest(r, boxes, func(t Times) TimeLimits { return t.Idle })
	// dibs has no keeper by which to end an adopted process on time.
	if r.Adopts() {
		return ""
	}
	if r.Kind.Kept() && r.Timeout == 0 {
		usual, longest := strictest(r, boxes, func(t Times) TimeLimits { return t.Default }), LongestTime(r, boxes)
		r.Timeout = min(cmp.Or(usual, longest), cmp.Or(longest, usual))
		r.Imposed.Timeout = r.Timeout > 0
	}
	return TooLong(r, max(r.Timeout, r.For), boxes)
}
