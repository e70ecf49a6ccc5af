package lease

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"
	"time"
)

// Span writes a duration as people say it: "45s", "3h12m", "2d4h".
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0).Round(time.Second); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	default:
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	}
}

func (m MiB) String() string { return fmt.Sprintf("%d MiB", int64(m)) }

// ForceCommand is the command that a refusal offers for forcing a hold.
func ForceCommand(id HoldID) string { return fmt.Sprintf(`dibs release %s --force --reason "..."`, id) }

func owner(r Request) string {
	if r.From != "" {
		return fmt.Sprintf("lane %s (%s on %s)", r.Lane, r.User.Name, r.From)
	}
	return fmt.Sprintf("lane %s (%s)", r.Lane, r.User.Name)
}

const longestNoteQuoted = 80

func (b *board) describeHold(h *Held) string {
	var verb string
	switch {
	case h.Kind == Legacy && h.Conflict:
		verb = "in conflict: also locked in " + h.Program
	case h.Kind == Legacy:
		verb = "locked in " + h.Program
	case h.Conflict:
		verb = "in conflict: forced out, but still held"
	case h.Kind == Reservation:
		verb = "reserved"
	default:
		verb = "held"
	}
	if h.Portion > 0 {
		verb += fmt.Sprintf(" in part (%s)", h.Portion)
	}
	text := fmt.Sprintf("%s by %s for %s", verb, owner(h.Request), Span(b.now.Sub(h.Granted)))
	if note := []rune(h.Note); len(note) > longestNoteQuoted {
		text += fmt.Sprintf(": %q", string(note[:longestNoteQuoted])+"...")
	} else if len(note) > 0 {
		text += fmt.Sprintf(": %q", h.Note)
	}
	if h.Holder.PID != 0 {
		text += fmt.Sprintf(", pid %d", h.Holder.PID)
	}
	if since := h.Activity.IdleSince; !since.IsZero() {
		text += ", idle for " + Span(b.now.Sub(since))
	}
	if h.Evicted() {
		text += ", being ended (" + string(h.Eviction.Cause) + ")"
	} else if h.Preemptible {
		text += ", preemptible"
	}
	if h.Stale {
		text += ", stale (old, and no model is loaded)"
	}
	switch {
	case h.Judgement.Verdict == Undecidable:
		return fmt.Sprintf("%s, undecidable (%s)", text, h.Judgement.Reason)
	case h.Overdue(b.now):
		return fmt.Sprintf("%s, overdue by %s until a probe shows the card idle", text, Span(b.now.Sub(h.Deadline)))
	case h.Timed() && !h.Tether.IsZero():
		return fmt.Sprintf("%s, %s left (%s)", text, Span(h.Deadline.Sub(b.now)), h.Judgement.Reason)
	case h.Timed():
		return fmt.Sprintf("%s, %s left", text, Span(h.Deadline.Sub(b.now)))
	case h.Timeout > 0 && h.limit(b.now) > 0:
		return fmt.Sprintf("%s, %s, with at most %s left", text, h.Judgement.Verdict, Span(h.limit(b.now)))
	default:
		return fmt.Sprintf("%s, %s", text, h.Judgement.Verdict)
	}
}

func (s *spot) describePromise() (reason string, remedies []string) {
	reason = fmt.Sprintf("kept for %s, which is earlier in the queue", owner(s.promised.Request))
	if s.promised.Preemptible {
		reason = fmt.Sprintf("kept for %s from later preemptible work", owner(s.promised.Request))
	}
	if s.loan == 0 {
		return reason, nil
	}
	return reason + " and is due in " + Span(s.loan), []string{loanRemedy}
}

const loanRemedy = "to use it meanwhile, give a --timeout that ends before then, with kill_grace to spare"

// describeRoom is empty if the card has room, and something else is in the way.
func (s *spot) describeRoom(asked MiB) string {
	switch d, room := s.division(), s.room(&Request{}); {
	case room >= asked:
		return ""
	case d.unmeasured:
		return ", and its memory in use is unknown"
	case len(s.holders) == 0 && s.pledged == 0 && !s.usage.busy():
		return fmt.Sprintf(", but has room for only %s of the %s asked for; without --mem it would be granted whole", room, asked)
	case d.claimed+s.pledged+asked <= *s.Reading.Total:
		return fmt.Sprintf(", and has room for %s of the %s asked for, beside %s that is not known to be a holder's", room, asked, d.unmanaged)
	default:
		return fmt.Sprintf(", and has room for %s of the %s asked for", room, asked)
	}
}

func countCards(n int) string {
	if n == 1 {
		return "1 card"
	}
	return fmt.Sprintf("%d cards", n)
}

func (b *board) describeUsage(u usage) string {
	if len(u.uses) == 0 {
		return fmt.Sprintf("%s in use, owner unknown", u.unexplained)
	}
	var parts []string
	for _, use := range u.uses[:min(len(u.uses), mostBlockersNamed)] {
		parts = append(parts, b.describeUse(use))
	}
	if more := len(u.uses) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(parts, ", ")
}

func (b *board) describeUse(use Use) string {
	facts := []string{use.Program}
	if use.User == "" {
		facts = append(facts, "owner unknown")
	} else {
		facts = append(facts, "user "+use.User, "running for "+Span(b.now.Sub(use.Since)))
	}
	if use.Memory != nil {
		facts = append(facts, use.Memory.String())
	}
	text := fmt.Sprintf("pid %d (%s)", use.PID, strings.Join(facts, ", "))
	if h := b.hold(use.Hold); h != nil {
		return fmt.Sprintf("%s belongs to %s, which was granted %s", text, owner(h.Request), cmp.Or(CardIDs(h.Cards), "no card"))
	}
	if use.Neighbour {
		return text + " uses the memory that this slice shares"
	}
	return text + " runs outside dibs"
}

// KillCommand is how a person ends a process of this box.
func KillCommand(pid PID) string {
	if runtime.GOOS == "windows" {
		return fmt.Sprintf("taskkill /T /F /PID %d", pid)
	}
	return fmt.Sprintf("kill %d", pid)
}
