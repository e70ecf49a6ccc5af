package protocol

// The routes for draining a box. Each takes BoxQuery or DrainQuery, and replies with Drain. The first two are for administrators.
const (
	RouteDrain  Route = "/drain"
	RouteResume Route = "/resume"
	// RouteDrainStatus changes nothing.
	RouteDrainStatus Route = "/drain/status"
)

// BoxQuery names a box. The default is this one.
type BoxQuery struct {
	Envelope
	Box string `json:"box,omitempty"`
}

// DrainQuery is a BoxQuery that may be about single cards, or give a reason. Either needs the feature CardDrains.
type DrainQuery struct {
	BoxQuery
	Cards  []string `json:"cards,omitempty"`
	Reason string   `json:"reason,omitempty"`
}

// Validate checks the limits.
func (q DrainQuery) Validate() error {
	if len(q.Reason) > LongestNote {
		return Errorf(InvalidRequest, "the reason has %d bytes, and the limit is %d: shorten it", len(q.Reason), LongestNote)
	}
	return Want{Cards: q.Cards}.Validate()
}

// Drain says whether a box is draining, and what keeps it from being idle.
type Drain struct {
	Envelope
	Box      string `json:"box"`
	Draining bool   `json:"draining"`
	// Cards are those that were asked about, if any. Draining and Holds are then about them alone.
	Cards []string `json:"cards,omitempty"`
	// DrainedCards are all of the box's that are taken out singly.
	DrainedCards []string `json:"drained_cards,omitempty"`
	// Because is set while it makes no new grants, which a migration can also be the cause of.
	Because *Because `json:"because,omitempty"`
	// Holds are those on its cards, and those of its processes on other boxes' cards.
	Holds []Holder `json:"holds"`
}

// Because says why a box makes no new grants, and what ends that.
type Because struct {
	Reason   string   `json:"reason"`
	Remedies []string `json:"remedies"`
}
