package protocol

import "time"

// RouteChart takes a ChartQuery. It needs the feature Periods.
const RouteChart Route = "/chart"

// Limits on ChartQuery.Detail.
const (
	LeastDetail = 8
	MostDetail  = 2000
)

// ChartQuery asks who had each card from a time until now, and how hard it worked.
type ChartQuery struct {
	Envelope
	Since time.Time `json:"since"`
	// Detail is about the most portions that a card's blocks are to have. The fewer, the longer the holds that are merged.
	Detail int `json:"detail"`
	// LoadSteps is the most steps of a card's load, up to MostSteps. Zero leaves the load out.
	LoadSteps int `json:"load_steps,omitempty"`
	// User and Lane are whole names, and Search is as for ParseWords. They pick holds before any are merged.
	User   string `json:"user,omitempty"`
	Lane   string `json:"lane,omitempty"`
	Search string `json:"search,omitempty"`
}

// Chart lists the cards that were held or measured.
type Chart struct {
	Envelope
	Since time.Time   `json:"since"`
	Until time.Time   `json:"until"`
	Cards []CardChart `json:"cards"`
	// Bookings are all those whose windows have not closed.
	Bookings []Booking `json:"bookings,omitempty"`
	// Notice says why some holds may be missing.
	Notice string `json:"notice,omitempty"`
}

// CardChart is one card's period.
type CardChart struct {
	Card string `json:"card"`
	// Totals say who had it in all, the heaviest first.
	Totals []Portion `json:"totals,omitempty"`
	// Blocks are in the order of their starts. Those of sharers overlap.
	Blocks []Block `json:"blocks,omitempty"`
	// Load divides the period into equal steps. It is empty if nothing was measured.
	Load []Load `json:"load,omitempty"`
}

// Block is one hold, or several short ones that began close together.
type Block struct {
	// From is before the period if the hold began then.
	From time.Time `json:"from"`
	// Until is that of the Chart if a hold has not ended.
	Until    time.Time `json:"until"`
	Portions []Portion `json:"portions"`
}

// Portion is what one lane had of a card. Where lanes are too many it is a user's, with no Lane, and then the rest's, with no User.
type Portion struct {
	User  string `json:"user,omitempty"`
	Lane  string `json:"lane,omitempty"`
	Holds int    `json:"holds"`
	// GPUSeconds counts only what lies in the period, and a share as its part of the card.
	GPUSeconds float64 `json:"gpu_seconds"`
}

// Load is the mean of what probes saw of a card in one step.
type Load struct {
	// Seen is the percentage of the step that was measured.
	Seen int `json:"seen,omitempty"`
	// Utilization and Memory are percentages, or nil if they are unknown.
	Utilization *int `json:"utilization,omitempty"`
	Memory      *int `json:"memory,omitempty"`
}
