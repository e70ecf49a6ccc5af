package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/queue"
	"github.com/dibs-gpu/dibs/lease"
)

// A pass plans only for the front of the queue. Positions and estimates further back are worked out when somebody asks.

// Planner works out what a box would do with its cards, and changes nothing.
type Planner interface {
	PlanOf(*View, lease.BoxID, Question) *queue.Plan
}

// Question says what a plan is wanted for.
type Question struct {
	// Depth is how many positions must be true. Also is a request that must be among the waits.
	Depth int
	Also  lease.HoldID
	// Asked is the revision of the ask that another box's sight must answer to count as fresh.
	Asked int64
	// Trust is for how long a probe of this box is believed, if that is to be longer than for a grant.
	Trust time.Duration
}

// PlanOf is for the causes of a box's waits, and its cards.
func (v *View) PlanOf(box lease.BoxID, q Question) *queue.Plan {
	return v.box.Planner.PlanOf(v, box, q)
}

// PlanUntil plans for ever more of a box's queue, until that is enough or there is no more.
func (v *View) PlanUntil(box lease.BoxID, q Question, enough func(*queue.Plan) bool) *queue.Plan {
	for q.Depth = max(q.Depth, 1); ; q.Depth *= 4 {
		if plan := v.PlanOf(box, q); plan.Whole || enough(plan) {
			return plan
		}
	}
}

// Queued counts the requests that are shown under a box. An array is shown for its tasks.
func (v *View) Queued(box lease.BoxID) (count int) {
	for _, r := range v.Index.Waiters() {
		if r.Granter() == box {
			count++
		}
	}
	for class := range v.Index.Classes() {
		if v.firstUp(class[0]) == box && class[0].Lineage.Array == "" {
			count += len(class)
		}
	}
	for id := range v.Favoured {
		r := v.Index.Request(id)
		if r == nil || r.Lineage.Array != "" {
			continue
		}
		if v.firstUp(r) == box {
			count--
		}
		if v.ShownUnder(r) == box {
			count++
		}
	}
	return count
}

// Explainer finds requests in plans, which it keeps. It is good until the lock is given up.
type Explainer struct {
	view  *View
	plans map[lease.BoxID]*queue.Plan
	// reach is the length of queue up to which it finds true positions, or zero for any.
	reach int
}

// Explainer returns one whose work grows with a request's position.
func (v *View) Explainer() Explainer {
	return Explainer{view: v, plans: map[lease.BoxID]*queue.Plan{}}
}

// Glancer returns one for the calls that are made for every job. In a long queue it finds the cause of a wait, and no estimate.
func (v *View) Glancer() Explainer {
	e := v.Explainer()
	e.reach = 500
	return e
}

// Locate returns a nil wait for a request that no pass has seen yet.
func (e Explainer) Locate(r *lease.Request) (*queue.Plan, *lease.Wait) {
	box := e.view.ShownUnder(r)
	located := func(plan *queue.Plan) bool {
		wait := plan.Find(r.ID)
		return plan.Whole || wait != nil && wait.Position <= plan.Exact
	}
	plan, line := cmp.Or(e.plans[box], &queue.Plan{}), e.view.Queue(box)
	at, _ := slices.BinarySearchFunc(line, r, (*lease.Request).Compare)
	switch {
	case located(plan):
	case e.reach > 0 && len(line) > e.reach:
		plan = e.view.PlanOf(box, Question{Also: r.ID})
	default:
		// A caller that goes through a list asks for the next one next.
		plan = e.view.PlanUntil(box, Question{Depth: max(at+1, 4*plan.Exact, 64)}, located)
		e.plans[box] = plan
	}
	return plan, plan.Find(r.ID)
}

// Explain says why a request waits.
func (v *View) Explain(plan *queue.Plan, wait *lease.Wait) lease.Explanation {
	if v.Trouble != nil {
		reason := v.Trouble.Error()
		return lease.Explanation{Reason: reason, Gist: reason, Remedies: []string{"to see what is wrong:  dibs doctor"}}
	}
	e := plan.Explain(*wait)
	e.Reason = v.nameAwaited(e.Reason, wait.Request.After)
	return e
}

// Summarize is Explain in a few words. wait is nil for a job that no pass has seen yet.
func (v *View) Summarize(plan *queue.Plan, wait *lease.Wait) string {
	switch {
	case wait == nil:
		return "just queued"
	case v.Trouble != nil:
		return "the coordinator cannot grant; see dibs doctor"
	default:
		return v.nameAwaited(plan.Summarize(*wait), wait.Request.After)
	}
}

// nameAwaited is for a request that waits for an attempt, which people know by its job's name.
func (v *View) nameAwaited(text string, after lease.HoldID) string {
	if after == "" {
		return text
	}
	awaited := cmp.Or(v.Index.Request(after), new(v.Claims[after].Request))
	return strings.ReplaceAll(text, string(after), string(cmp.Or(awaited.JobName(), after)))
}
