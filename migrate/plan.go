package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Plan is the outcome of inspecting a store.
type Plan struct {
	protocol.Envelope
	Store string `json:"store"`
	// Ready says that nothing blocks a promotion, and Promoted that there has been one.
	Ready    bool `json:"ready"`
	Promoted bool `json:"promoted"`
	// Archives counts the finished jobs of protocols 6 and 7.
	Archives int       `json:"archives"`
	Blockers []Blocker `json:"blockers"`
	// Accepted would be blockers, had the operator not accepted them.
	Accepted []Blocker `json:"accepted,omitempty"`

	// newer counts the archives of protocol 7.
	newer int
}

// Blocker is one reason why a store cannot be promoted.
type Blocker struct {
	// Job is nil if it is about none.
	Job    *string `json:"job"`
	Reason string  `json:"reason"`
	Clears Clears  `json:"clears"`
	Remedy string  `json:"remedy"`
	Kind   Kind    `json:"kind"`
	// Path is from the store's root.
	Path string `json:"path"`
}

// Clears says what ends a blocker.
type Clears string

// A blocker is cleared by the helper in time, or needs a person.
const (
	ByWaiting Clears = "by_waiting"
	ByHand    Clears = "by_hand"
)

// Kind classifies blockers for programs.
type Kind string

// The kinds of blocker. Only the last two can be accepted.
const (
	// Installation is a fault in the store's root, identity files or lock. Copy and OtherLayout are stores that can never be promoted.
	Installation Kind = "installation"
	Copy         Kind = "copy"
	OtherLayout  Kind = "layout"

	Lease      Kind = "lease"
	Upload     Kind = "upload"
	Unfinished Kind = "unfinished"
	// Leftover is a finished job's working file, or what remains of an operation of the helper's.
	Leftover Kind = "leftover"
	// Damaged is a record that is unsafe, unreadable or at odds with another, and Stray a name that does not belong.
	Damaged Kind = "damaged"
	Stray   Kind = "stray"

	// Collected is an index record whose job the helper's garbage collection has deleted.
	Collected Kind = "collected"
	// Older is a finished job from before protocol 6.
	Older Kind = "older"
)

// Accept says which of the blockers that nothing would ever clear may stay.
type Accept struct{ Collected, Older bool }

// Waiting counts the blockers that will clear by themselves.
func (p Plan) Waiting() (count int) {
	for _, b := range p.Blockers {
		if b.Clears == ByWaiting {
			count++
		}
	}
	return count
}

// Plan inspects the store, and writes nothing. It takes no lock, so a helper at work may outdate it at once.
// What an earlier promotion accepted stays accepted.
func (s *Store) Plan(ctx context.Context, accept Accept) (Plan, error) {
	promotion, err := s.readPromotion()
	if err != nil {
		return Plan{}, err
	}
	in := s.newInspection(ctx, accept, promotion)
	in.inspect()
	return in.plan, ctx.Err()
}

// inspection is one look at a store.
type inspection struct {
	*Store
	ctx    context.Context
	accept Accept
	// excused are the paths that a promotion has accepted.
	excused map[string]bool
	plan    Plan

	installation installation
	// retired is where dibs answers for the helper, if it does.
	retired string
	// leased is the job that has the live lease, and slot the verdict on that lease.
	leased string
	slot   outlook
	// jobs has, for each job that was seen, what its index record must match.
	jobs map[string]sighted
}

// sighted is small, because there is one for every job.
type sighted struct {
	// identity is the hash of that in its meta.json, or zero if that could not be read.
	identity uint64
	older    bool
}

var identitySeed = maphash.MakeSeed()

func (i identity) hash() uint64 { return maphash.Comparable(identitySeed, i) | 1 }

func (s *Store) newInspection(ctx context.Context, accept Accept, p promotion) *inspection {
	in := &inspection{Store: s, ctx: ctx, accept: accept, excused: map[string]bool{}, jobs: map[string]sighted{}, retired: s.Helper()}
	in.plan = Plan{Store: s.Path, Promoted: p.Stage == promoted, Blockers: []Blocker{}}
	for _, path := range p.Accepted {
		in.excused[path] = p.Stage != rolledBack
	}
	return in
}

// outlook says how a blocker clears.
type outlook struct {
	clears Clears
	remedy string
	// because is added to the reason.
	because string
}

func byHand(remedy string) outlook { return outlook{clears: ByHand, remedy: remedy} }

const (
	moveAway  = "once you are sure that no helper is using it, move it out of the store"
	mend      = "put back a good copy or, if its job is over, move that job's folder and its record in job-index out of the store"
	askHelper = "ask the old helper for the job's status, which marks it lost and frees the lease"
)

func (in *inspection) block(kind Kind, job, path string, o outlook, format string, args ...any) {
	reason := strings.ToValidUTF8(path+": "+fmt.Sprintf(format, args...)+o.because, "\uFFFD")
	b := Blocker{Job: protocol.OrNull(job), Reason: reason, Clears: o.clears, Remedy: o.remedy, Kind: kind, Path: strings.ToValidUTF8(path, "\uFFFD")}
	if kind == Collected && (in.accept.Collected || in.excused[path]) || kind == Older && (in.accept.Older || in.excused[path]) {
		in.plan.Accepted = append(in.plan.Accepted, b)
	} else {
		in.plan.Blockers = append(in.plan.Blockers, b)
	}
}

func (in *inspection) inspect() {
	var faults []fault
	in.installation, faults = in.readInstallation()
	root := in.root.strictly()
	for _, f := range faults {
		switch {
		case errors.Is(f.err, errCopy):
			in.block(Copy, "", f.path, byHand("promote the original; to read this one's jobs:  dibs migrate register"), "%v", f.err)
			root = in.root
		case errors.Is(f.err, errLayoutVersion):
			in.block(OtherLayout, "", f.path, byHand("upgrade it with the helper's own installer; to read its jobs:  dibs migrate register"), "%v", f.err)
		default:
			in.block(Installation, "", f.path, byHand("put it back as the helper made it: its user's own, private to them, and no link"), "%v", f.err)
		}
	}
	in.inspectRoot(root)
	in.each(root, "leases", in.inspectLease)
	in.each(root, "incoming", in.inspectUpload)
	walker{ctx: in.ctx, buffer: &in.buffer, visit: in.inspectJob, problem: in.inspectOddity}.walk(root, "jobs", jobLevels)
	in.each(root, "job-index", func(index *folder, name string) { in.inspectIndexed(root, index, name) })
	for i, b := range in.plan.Blockers {
		if in.retired != "" && b.Clears == ByHand && strings.Contains(b.Remedy, "old helper") {
			in.plan.Blockers[i].Remedy += "; that helper is now " + in.retired + ".v6"
		}
	}
	in.plan.Ready = len(in.plan.Blockers) == 0
	in.plan.Stamp()
}

// inspectRoot looks at the names that the layout does not list. Any may be there, if it is the owner's alone.
func (in *inspection) inspectRoot(root *folder) {
	names, _ := root.names(&in.buffer)
	for _, name := range names {
		f, err := root.statPath(name)
		switch err = cmp.Or(err, root.rules.check(f)); {
		case name == bookkeeping || unfinishedOperation(name):
			in.inspectOddity(root, name, errDotName)
		case err != nil && !vanished(err) && !in.blocked(name):
			in.block(Stray, "", name, byHand("make it private to the store's user, or move it out of the store"), "%v", err)
		}
	}
}

// blocked is for the few names in the root, which more than one check looks at.
func (in *inspection) blocked(path string) bool {
	return slices.ContainsFunc(in.plan.Blockers, func(b Blocker) bool { return b.Path == path })
}

// each visits the names in a fixed folder that are neither dot names nor signs of an unfinished operation.
func (in *inspection) each(root *folder, name string, visit func(*folder, string)) {
	d, err := root.enter(name)
	var names []string
	if err == nil {
		defer d.close()
		names, err = d.names(&in.buffer)
	}
	if err != nil {
		in.inspectOddity(root, name, err)
	}
	for _, name := range names {
		if strings.HasPrefix(name, ".") || !utf8.ValidString(name) || unfinishedOperation(name) {
			in.inspectOddity(d, name, errDotName)
		} else if in.ctx.Err() == nil {
			visit(d, name)
		}
	}
}

var idPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?:^|[^0-9a-f])([0-9a-f]{32})(?:$|[^0-9a-f])`) })

// jobIn finds the id in a name such as .accept-ID.json.
func jobIn(name string) string {
	if found := idPattern().FindStringSubmatch(name); found != nil && !unfinishedOperation(name) {
		return found[1]
	}
	return ""
}

func (in *inspection) inspectOddity(d *folder, name string, err error) {
	at, job := path.Join(d.path, name), jobIn(name)
	staged := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	switch {
	case d.path == "" && in.blocked(at):
	case name == bookkeeping:
		in.inspectBookkeeping(d)
	case slices.ContainsFunc([]string{".acquire-", ".released-", ".job-", ".accept-", "remove-", "replace-"}, staged):
		in.block(Leftover, job, at, in.passing(d, name), "the helper has not finished an operation")
	case !utf8.ValidString(name):
		in.block(Stray, "", at, byHand(moveAway), "its name is not UTF-8")
	case errors.Is(err, errDotName), errors.Is(err, errNoID), errors.Is(err, syscall.ENOTDIR):
		in.block(Stray, job, at, byHand(moveAway), "it does not belong there: %v", err)
	default:
		in.block(Damaged, job, at, byHand("make it a folder of the store's user, with mode 0700, or move it out of the store"), "%v", err)
	}
}

func (in *inspection) inspectBookkeeping(parent *folder) {
	d, err := parent.enter(bookkeeping)
	var names []string
	if err == nil {
		defer d.close()
		names, err = d.names(&in.buffer)
	}
	if at := path.Join(parent.path, bookkeeping); err != nil && !vanished(err) {
		in.block(Damaged, "", at, byHand(moveAway), "%v", err)
	} else if len(names) > 0 {
		in.block(Leftover, "", at, in.passing(parent, bookkeeping), "it is not empty, so the helper has not finished an operation")
	}
}

// aWhile is far longer than any one operation of the helper takes.
const aWhile = time.Minute

// passing is the outlook for something that the helper makes, and removes again at once.
func (in *inspection) passing(d *folder, name string) outlook {
	f, err := d.stat(name)
	if age := time.Since(f.modified); err == nil && age > aWhile {
		return outlook{ByHand, "run any command of the old helper, which may tidy it up; otherwise, " + moveAway, ", and has not touched it for " + lease.Span(age)}
	}
	return outlook{clears: ByWaiting, remedy: "wait a moment for the old helper"}
}
