package protocol

// The routes for draining a box. Each takes BoxQuery and replies with Drain. The first two are for administrators.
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

// Drain says whether a box is draining, and what keeps it from being idle.
type Drain struct {
	Envelope
	Box      string `json:"box"`
	Draining bool   `json:"draining"`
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
