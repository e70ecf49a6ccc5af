package lease

import (
	"slices"
	"time"
)

// Sighting is what a box tells the lab of one card's use. It has no time of its own, because clocks differ between boxes.
type Sighting struct {
	Key         CardKey `json:"key"`
	Fault       string  `json:"fault,omitempty"`
	Total       *MiB    `json:"total_mib,omitempty"`
	Used        *MiB    `json:"used_mib,omitempty"`
	Utilization *int    `json:"utilization,omitempty"`
	Pooled      bool    `json:"pooled,omitempty"`
	Group       string  `json:"group,omitempty"`
	Uses        []Use   `json:"uses,omitempty"`
	Unexplained MiB     `json:"unexplained_mib,omitempty"`

	Models      ModelState `json:"models,omitempty"`
	ModelDetail string     `json:"model_detail,omitempty"`
	Unloading   bool       `json:"unloading,omitempty"`
}

// Sighting leaves out what the probe saw of a holder that has left since.
func (s Slot) Sighting(now time.Time) Sighting {
	u := s.usage(now)
	return Sighting{
		Key: s.Card.Key, Fault: u.fault, Total: s.Reading.Total, Used: s.Reading.Used, Pooled: s.Reading.Pooled, Group: s.Reading.Group, Uses: u.uses, Unexplained: u.unexplained,
		Models: s.Models.State, ModelDetail: s.Models.Detail, Unloading: s.Unloading, Utilization: s.Reading.Utilization,
	}
}

// Slot is the card as another box takes it to be at the time taken. The zero time means that the sighting may be out of date.
func (s Sighting) Slot(card Card, taken time.Time) Slot {
	return Slot{
		Card: card,
		Reading: Reading{
			Began: taken, Taken: taken, Fault: s.Fault, Total: s.Total, Used: s.Used, Utilization: s.Utilization,
			Pooled: s.Pooled, Group: s.Group, Uses: s.Uses, Unexplained: s.Unexplained,
		},
		Models:    Models{State: s.Models, Asked: taken, Answered: taken, Detail: s.ModelDetail},
		Unloading: s.Unloading,
	}
}

// Resembles reports whether two sightings differ in nothing but utilisation and amounts of memory, which never stand still.
func (s Sighting) Resembles(other Sighting) bool {
	sameUses := slices.EqualFunc(s.Uses, other.Uses, func(a, b Use) bool { return a.PID == b.PID && a.Hold == b.Hold })
	return sameUses && s.Key == other.Key && s.Fault == other.Fault && (s.Unexplained > 0) == (other.Unexplained > 0) &&
		s.Models == other.Models && s.Unloading == other.Unloading
}
