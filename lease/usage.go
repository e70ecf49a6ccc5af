package lease

import (
	"slices"
	"time"
)

// ProbeLife is how long a probe can vouch for a card that stood idle.
const ProbeLife = 2 * time.Second

// Reading is what one probe saw on one card.
type Reading struct {
	// Began is the start of the probe. Taken is the start of the calls that read the card's use, so no fact is older.
	Began, Taken time.Time
	// Lag is how long those calls take each time. No reading of this box can be younger than that.
	Lag time.Duration
	// Fault says why the card cannot be used.
	Fault       string
	Total, Used *MiB
	// Utilization is the percentage of the tool's last sample period in which the card computed, if the tool says.
	Utilization *int
	// Pooled says that the memory is other MIG slices' too.
	Pooled bool
	// Group is the same for MIG slices that one process cannot use together.
	Group string
	// Uses are the compute processes. Desktops and exempt programs are left out.
	Uses []Use
	// Unexplained is memory in use that no process accounts for. It is zero within the card's idle baseline.
	Unexplained MiB
	// RuntimeResident says that the configured runtime's processes have more than that baseline.
	RuntimeResident bool
}

func (r Reading) stale(now time.Time) bool { return now.Sub(r.Taken) > ProbeLife+r.Lag }

// Shareable reports whether the card has memory of its own, and of a known size.
func (r Reading) Shareable() bool { return r.Total != nil && !r.Pooled }

// Use is one process computing on a card.
type Use struct {
	PID     PID    `json:"pid"`
	Program string `json:"program"`
	Memory  *MiB   `json:"memory_mib,omitempty"`
	// User and Since are zero where the pid cannot be seen from here.
	User  string    `json:"user,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Hold is the hold or adopting request whose tree the process is in.
	Hold HoldID `json:"hold,omitempty"`
	// Neighbour marks a process on another MIG slice that shares this one's memory.
	Neighbour bool `json:"neighbour,omitempty"`
}

// Vacancy records a holder's departure from a card.
type Vacancy struct {
	At time.Time
	// Emptied says that the holder's processes are gone, and their memory with them.
	Emptied bool
}

// Slot is a card with what is known of its use.
type Slot struct {
	Card    Card
	Reading Reading
	Wiring  Wiring
	Vacated Vacancy
	// Models is the answer of the runtime that uses the card. Unloading keeps the card until its models have left.
	Models    Models
	Unloading bool
}

// usage is a reading as it bears on a decision taken now.
type usage struct {
	fault       string
	uses        []Use
	unexplained MiB
	// stale means that only a new probe can show the card to be idle.
	stale bool
}

func (u usage) busy() bool { return len(u.uses) > 0 || u.unexplained > 0 }

func (s Slot) usage(now time.Time) usage {
	if s.Card.Vendor == Unprobed {
		return usage{}
	}
	r := s.Reading
	u := usage{fault: r.Fault, unexplained: r.Unexplained, stale: r.stale(now)}
	u.uses = slices.DeleteFunc(slices.Clone(r.Uses), func(use Use) bool { return use.Neighbour && use.Hold != "" })
	if r.Taken.IsZero() || r.Fault != "" || !r.Began.Before(s.Vacated.At) {
		return u
	}

	// The probe is older than the last departure, so it may show the holder that left.
	// What is not known to be that holder's is neither blamed nor excused: a new probe decides.
	if s.Vacated.Emptied {
		u.uses = slices.DeleteFunc(u.uses, func(use Use) bool { return use.Hold != "" })
		u.stale = u.stale && now.Sub(s.Vacated.At) > ProbeLife
	}
	return usage{stale: u.stale || u.busy()}
}
