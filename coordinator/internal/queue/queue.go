// Package queue indexes the lab's requests, so that a pass need not walk them all. It does no I/O.
//
// Jobs that differ in nothing but their place form a class. If one of a class has to wait, so do all behind it,
// and they keep no further card from anybody. A plan therefore needs only the first few of each.
package queue

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Line is some requests in the order of priority and arrival. It is only to be read.
type Line []*lease.Request

func (l Line) with(r *lease.Request) Line {
	at, _ := slices.BinarySearchFunc(l, r, (*lease.Request).Compare)
	return slices.Insert(l, at, r)
}

func (l Line) without(r *lease.Request) Line {
	at, _ := slices.BinarySearchFunc(l, r, (*lease.Request).Compare)
	return slices.Delete(l, at, at+1)
}

// First returns so many, or all.
func (l Line) First(n int) Line { return l[:min(n, len(l))] }

// likeness is all of a job that the rules look at, apart from its place. A field that they come to look at must be added here.
type likeness struct {
	box, target                              lease.BoxID
	user                                     lease.User
	lane, maker, named, among                string
	count, priority                          int
	memory                                   lease.MiB
	demands                                  lease.Demands
	preemptible, noWait                      bool
	within, array                            lease.HoldID
	timeout, grace                           time.Duration
	despiteBusy, cardless, deferred, expires bool
}

// anyLane is the likeness where lanes make no difference.
func (l likeness) anyLane() likeness {
	l.lane, l.maker = "", ""
	return l
}

func likenessOf(r *lease.Request) likeness {
	return likeness{
		box: r.Box, target: r.Target, user: r.User, lane: r.Lane, maker: r.Maker, named: fmt.Sprint(r.Named), among: fmt.Sprint(r.Among),
		count: r.Count, priority: r.Priority, memory: r.Memory, demands: r.Demands, within: r.Within, timeout: r.Timeout, grace: r.Grace,
		preemptible: r.Preemptible, noWait: r.NoWait,
		despiteBusy: r.DespiteBusy, cardless: r.Cardless, deferred: deferred(r), expires: !r.Expires.IsZero(), array: r.Lineage.Array,
	}
}

func deferred(r *lease.Request) bool { return r.Deferred() || r.Array != nil }

// tally is what the limit on the queue counts by. Users go by name, because boxes number them differently.
type tally struct {
	user string
	jobs bool
}

func tallyOf(r *lease.Request) tally { return tally{r.User.Name, r.Kind == lease.JobKind} }

// Index has every request of a lab.
type Index struct {
	requests        map[lease.HoldID]*lease.Request
	waiters, arrays Line
	// retried has the later attempts, by the names of their jobs.
	retried map[lease.HoldID]lease.HoldID
	// Each job is in both of these. A sweep may give every job a lane of its own, so byLane is used only where lanes matter.
	classes, byLane map[likeness]Line
	lanes           map[string]Line
	dependents      map[lease.HoldID]Line
	counts          map[tally]int
}

// New indexes these.
func New(requests map[lease.HoldID]lease.Request) *Index {
	x := &Index{
		requests: map[lease.HoldID]*lease.Request{}, classes: map[likeness]Line{}, byLane: map[likeness]Line{},
		lanes: map[string]Line{}, dependents: map[lease.HoldID]Line{}, counts: map[tally]int{}, retried: map[lease.HoldID]lease.HoldID{},
	}
	all := make(Line, 0, len(requests))
	for _, r := range requests {
		all = append(all, &r)
	}
	// In this order each goes to the end of its lines.
	slices.SortFunc(all, (*lease.Request).Compare)
	for _, r := range all {
		x.add(r)
	}
	return x
}

// Update takes in what has become of one id.
func (x *Index) Update(id lease.HoldID, requests map[lease.HoldID]lease.Request) {
	if old := x.requests[id]; old != nil {
		x.remove(old)
	}
	if r, queued := requests[id]; queued {
		x.add(&r)
	}
}

func (x *Index) add(r *lease.Request) {
	x.requests[r.ID] = r
	x.counts[tallyOf(r)]++
	if r.Kind != lease.JobKind {
		x.waiters = x.waiters.with(r)
		return
	}
	class := likenessOf(r)
	x.classes[class.anyLane()] = x.classes[class.anyLane()].with(r)
	x.byLane[class] = x.byLane[class].with(r)
	x.lanes[r.Lane] = x.lanes[r.Lane].with(r)
	for _, id := range heeded(r) {
		x.dependents[id] = x.dependents[id].with(r)
	}
	if r.Array != nil {
		x.arrays = x.arrays.with(r)
	}
	if r.Lineage.Serial > 0 {
		x.retried[r.Lineage.Name] = r.ID
	}
}

// heeded lists the jobs whose changes may decide what becomes of a request, each once.
func heeded(r *lease.Request) (ids []lease.HoldID) {
	for _, d := range r.Dependencies() {
		ids = append(ids, d.Job)
	}
	if r.Lineage.Array != "" {
		ids = append(ids, r.Lineage.Array)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (x *Index) remove(r *lease.Request) {
	delete(x.requests, r.ID)
	x.counts[tallyOf(r)]--
	if r.Kind != lease.JobKind {
		x.waiters = x.waiters.without(r)
		return
	}
	class := likenessOf(r)
	takeOut(x.classes, class.anyLane(), r)
	takeOut(x.byLane, class, r)
	takeOut(x.lanes, r.Lane, r)
	for _, id := range heeded(r) {
		takeOut(x.dependents, id, r)
	}
	if r.Array != nil {
		x.arrays = x.arrays.without(r)
	}
	if x.retried[r.Lineage.Name] == r.ID {
		delete(x.retried, r.Lineage.Name)
	}
}

func takeOut[Key comparable](lines map[Key]Line, key Key, r *lease.Request) {
	lines[key] = lines[key].without(r)
	if len(lines[key]) == 0 {
		delete(lines, key)
	}
}

// Request is nil for an id that is not queued.
func (x *Index) Request(id lease.HoldID) *lease.Request { return x.requests[id] }

// Waiters lists the runs and reservations, each of which has a client of its own.
func (x *Index) Waiters() Line { return x.waiters }

// Classes yields the jobs, class by class whatever their lanes, in no order. None is empty.
func (x *Index) Classes() iter.Seq[Line] { return maps.Values(x.classes) }

// Arrays lists the requests of the unfinished arrays.
func (x *Index) Arrays() Line { return x.arrays }

// Retried returns the id of a later attempt that is queued for the job with this name, or "".
func (x *Index) Retried(name lease.HoldID) lease.HoldID { return x.retried[name] }

// AllRetried yields the names of those jobs.
func (x *Index) AllRetried() iter.Seq[lease.HoldID] { return maps.Keys(x.retried) }

// Tasks lists those of an array that are queued.
func (x *Index) Tasks(array lease.HoldID) (tasks Line) {
	for _, r := range x.dependents[array] {
		if r.Lineage.Array == array {
			tasks = append(tasks, r)
		}
	}
	return tasks
}

// Dependents lists the jobs that wait for this one and, if it is an array, its queued tasks.
func (x *Index) Dependents(id lease.HoldID) Line { return x.dependents[id] }

// Count says how many jobs, or how many other requests, the user of this one has queued.
func (x *Index) Count(like *lease.Request) int { return x.counts[tallyOf(like)] }
