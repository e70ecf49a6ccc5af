package lease_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dibs-gpu/dibs/lease"
)

var now = time.Date(2026, 9, 5, 20, 0, 0, 0, time.UTC)

// TestTranscripts plays the scenarios in testdata. Each is a snapshot, a line of dashes, and the plan for it:
//
//	card INDEX [unprobed] [fault] [probed=AGE] [lag=DUR] [use=HOLD|-] [memory=MIB] [left=AGE] [forced=AGE] [slice=GPU] [group=NAME]
//	hold ID CARD,... [undecidable|dead] [lane=L] [user=U] [deadline=DUR] [in=HOLD] [pid]
//	wait ID [gpus=N] [gpu=CARD,...] [lane=L] [user=U] [priority=N] [stopped|absent|returning] [despite] [pid] [for=DUR] [within=HOLD] [job] [after=JOB]
//	foreign [silent]
//	drain [card=CARD]
//	link sys|node|phb|pxb|pix|nv CARD,...
//	box [cpus=N] [ram=GIB] [cores=SET]
//	fair [head=ID]
//	had USER LANE DUR [ago=DUR]
//	limit user|lane N [name=NAME]
//	immune DUR
//	book ID CARD,... opens=DUR for=DUR [lane=L] [user=U]
//
// A hold or a wait may have from=BOX, uid=ID where that is not the user's name, and mem=GIB. Holds are 5h old, unless they have age=DUR.
// A hold may have left=DUR until its time limit, conflict, or elsewhere, and a wait timeout=DUR, with a grace of 10s.
// A card may have size=GIB, pooled, and uses=WHOSE:GIB,... where WHOSE is a hold, unseen, or a process outside dibs that is old (outside) or new (recent).
// It may also have name=WORD_WORD, total=MIB, node=N and cores=SET. A link joins each two of its cards, in place of any earlier link.
// A hold or a wait may have cpus=N and ram=GIB, and a hold cores=SET. A hold with no card has - for its cards, and such a wait is cardless.
// A wait may have model=MODEL,..., min=GIB, linked, all, and elsewhere if another box keeps cards for it.
// A hold or a wait may be a guest, which has a minute to save its state. A hold may have evicted=AGE, and a wait nowait. immune is preempt.min_runtime.
func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for scenario := range strings.SplitSeq(string(data), "\n\n") {
			title, _, _ := strings.Cut(scenario, "\n")
			t.Run(strings.TrimPrefix(title, "# "), func(t *testing.T) {
				given, want, _ := strings.Cut(scenario, "----\n")
				if diff := cmp.Diff(strings.TrimSpace(want), describe(lease.Schedule(parse(t, given), now))); diff != "" {
					t.Errorf("the plan differs (-want +got):\n%s", diff)
				}
			})
		}
	}
}

func describe(plan lease.Plan) string {
	var lines []string
	for _, h := range plan.Grants {
		line := strings.TrimSpace(fmt.Sprintf("grant %s %s", h.ID, lease.CardIDs(h.Cards)))
		if h.Cores != "" {
			line += " on cores " + string(h.Cores)
		}
		if h.Portion > 0 {
			line += fmt.Sprintf(" (%s)", h.Portion)
		}
		if h.Parent != "" {
			line += " in " + string(h.Parent)
		}
		if h.BesideWork {
			line += " beside work"
		}
		if h.Passed != "" {
			line += " ahead of " + string(h.Passed)
		}
		lines = append(lines, line)
	}
	for _, w := range plan.Waits {
		verb := "waits"
		if start := plan.Start(w); start.After(now) {
			verb += " " + lease.Span(start.Sub(now))
		}
		lines = append(lines, fmt.Sprintf("%s %s: %s", w.Request.ID, verb, plan.Explain(w).Reason))
	}
	for _, card := range plan.Cards() {
		for _, warning := range card.Warnings {
			if strings.Contains(warning, "declared") {
				lines = append(lines, "flag "+warning)
			}
		}
	}
	for _, p := range plan.Preemptions {
		lines = append(lines, fmt.Sprintf("preempt %s for %s", p.Hold, p.For.ID))
	}
	for _, id := range plan.Expired {
		lines = append(lines, "expire "+string(id))
	}
	if plan.Probe {
		lines = append(lines, "probe")
	}
	return strings.Join(lines, "\n")
}

// words is a line's options, as name=value or a bare name.
type words []string

func (w words) has(name string) bool { return slices.Contains(w, name) }

func (w words) text(name, fallback string) string {
	for _, word := range w {
		if value, ok := strings.CutPrefix(word, name+"="); ok {
			return value
		}
	}
	return fallback
}

func (w words) number(name string) int {
	n, _ := strconv.Atoi(w.text(name, "0"))
	return n
}

func (w words) gib(name string) lease.MiB { return lease.MiB(w.number(name)) << 10 }

func (w words) duration(name string) time.Duration {
	d, _ := time.ParseDuration(w.text(name, "0s"))
	return d
}

func card(index string) lease.Card {
	return lease.Card{Key: lease.CardKey("GPU-" + index), Box: "box", BoxName: "atlas", Index: index, Vendor: lease.NVIDIA, Device: index}
}

func parse(t *testing.T, text string) (s lease.Snapshot) {
	t.Helper()
	for line := range strings.Lines(text) {
		switch w := words(strings.Fields(line)); w[0] {
		case "#":
		case "foreign":
			if s.Foreign = true; w.has("silent") {
				s.Silence = "atlas is silent"
			}
		case "drain":
			if index := w.text("card", ""); index != "" {
				s.DrainedCards = map[lease.CardKey]lease.Explanation{card(index).Key: {Reason: "its fan rattles"}}
			} else {
				s.Drain.Reason = "root stopped new grants"
			}
		case "link":
			join(s.Slots, links[w[1]], strings.Split(w[2], ",")...)
		case "box":
			s.Cores, s.RAM, s.CoreSet = w.number("cpus"), w.gib("ram"), lease.CoreSet(w.text("cores", ""))
		case "card":
			s.Slots = append(s.Slots, parseSlot(w))
		case "fair":
			s.Policy.Window, s.Ledger, s.Head = 24*time.Hour, lease.NewLedger(24*time.Hour), lease.HoldID(w.text("head", ""))
		case "had":
			span, _ := time.ParseDuration(w[3])
			until := now.Add(-w.duration("ago"))
			s.Ledger.Charge(lease.Stint{Tenure: &lease.Tenure{Account: lease.Account{User: w[1], Lane: w[2]}, Share: 1, Granted: until.Add(-span)}, From: until.Add(-span), Until: until})
		case "limit":
			cards, _ := strconv.Atoi(w[2])
			limits := map[string]*[]lease.Limit{"user": &s.Policy.Users, "lane": &s.Policy.Lanes}[w[1]]
			*limits = append(*limits, lease.Limit{Name: w.text("name", ""), Cards: cards})
		case "immune":
			s.Policy.Times.MinRuntime, _ = time.ParseDuration(w[1])
		case "book":
			book(&s, parseBooking(w))
		case "hold":
			if h := parseHold(w); w.has("elsewhere") {
				s.Elsewhere = append(s.Elsewhere, h.Hold)
			} else {
				s.Holds = append(s.Holds, h)
			}
		case "wait":
			s.Queue = append(s.Queue, parseWaiter(w, len(s.Queue)))
		default:
			t.Fatalf("cannot read %q", line)
		}
	}
	return s
}

func parseBooking(w words) lease.Booking {
	r, from := parseRequest(w), now.Add(w.duration("opens"))
	b := lease.Booking{ID: r.ID, User: r.User, Lane: r.Lane, From: from, Until: from.Add(w.duration("for"))}
	for index := range strings.SplitSeq(w[2], ",") {
		b.Cards = append(b.Cards, card(index))
	}
	return b
}

func book(s *lease.Snapshot, b lease.Booking) {
	s.Bookings = append(s.Bookings, b)
	if !b.From.After(now) {
		s.Queue = append(s.Queue, lease.Waiter{Request: b.Request("box", now), Presence: lease.Present})
	}
}

var links = map[string]lease.Link{
	"sys": lease.AcrossNodes, "node": lease.WithinNode, "phb": lease.HostBridge, "pxb": lease.Switches, "pix": lease.OneSwitch, "nv": lease.NVLink,
}

func join(slots []lease.Slot, link lease.Link, indices ...string) {
	for i := range slots {
		slot := &slots[i]
		if !slices.Contains(indices, slot.Card.Index) {
			continue
		}
		if slot.Wiring.Links == nil {
			slot.Wiring.Links = map[lease.CardKey]lease.Link{}
		}
		for _, other := range indices {
			if other != slot.Card.Index {
				slot.Wiring.Links[card(other).Key] = link
			}
		}
	}
}

func parseSlot(w words) lease.Slot {
	probed := now.Add(-w.duration("probed"))
	slot := lease.Slot{Card: card(w[1]), Reading: lease.Reading{Began: probed, Taken: probed, Lag: w.duration("lag"), Unexplained: lease.MiB(w.number("memory"))}}
	slot.Card.Name = strings.ReplaceAll(w.text("name", ""), "_", " ")
	slot.Wiring = lease.Wiring{Node: w.text("node", ""), Cores: lease.CoreSet(w.text("cores", ""))}
	if w.has("unprobed") {
		slot.Card.Vendor, slot.Card.Key = lease.Unprobed, lease.CardKey("unprobed-"+w[1])
	}
	if gpu := w.text("slice", ""); gpu != "" {
		slot.Card.Parent, slot.Reading.Group = card(gpu).Key, w.text("group", "")
	}
	if w.has("fault") {
		slot.Reading.Fault = "lost"
	}
	if use := w.text("use", ""); use != "" {
		slot.Reading.Uses = []lease.Use{{PID: 4120, Program: "python", Hold: lease.HoldID(strings.Trim(use, "-"))}}
	}
	if size := w.gib("size") + lease.MiB(w.number("total")); size > 0 {
		slot.Reading.Total, slot.Reading.Used, slot.Reading.Pooled = &size, new(slot.Reading.Unexplained), w.has("pooled")
	}
	for use := range strings.FieldsFuncSeq(w.text("uses", ""), func(r rune) bool { return r == ',' }) {
		whose, amount, _ := strings.Cut(use, ":")
		u := lease.Use{PID: 4120, Program: "python", Memory: new(words{"gib=" + amount}.gib("gib"))}
		if whose != "unseen" {
			u.User, u.Since = "ana", now.Add(-9*time.Hour)
		}
		if whose == "recent" {
			u.Since = now
		} else if whose != "unseen" && whose != "outside" {
			u.Hold = lease.HoldID(whose)
		}
		slot.Reading.Uses, *slot.Reading.Used = append(slot.Reading.Uses, u), *slot.Reading.Used+*u.Memory
	}
	if age := w.duration("left") + w.duration("forced"); age > 0 {
		slot.Vacated = lease.Vacancy{At: now.Add(-age), Emptied: w.duration("left") > 0}
	}
	return slot
}

func parseRequest(w words) lease.Request {
	user := w.text("user", "ana")
	r := lease.Request{ID: lease.HoldID(w[1]), Kind: lease.Run, Lane: w.text("lane", w[1]), User: lease.User{ID: lease.UserID(w.text("uid", user)), Name: user}}
	if r.Box, r.From = "box", w.text("from", ""); r.From != "" {
		r.Box, r.Target = lease.BoxID(r.From), "box"
	}
	if r.Memory, r.Timeout = w.gib("mem"), w.duration("timeout"); r.Timeout > 0 {
		r.Grace = 10 * time.Second
	}
	r.Resources = lease.Resources{CPUs: w.number("cpus"), RAM: w.gib("ram")}
	if w.has("guest") {
		r.Preemptible, r.Imposed.SaveTime = true, time.Minute
	}
	if w.has("pid") {
		r.Kind, r.Holder = lease.Reservation, lease.Process{PID: 4120}
	}
	return r
}

func parseHold(w words) lease.Held {
	h := lease.Held{Hold: lease.Hold{Request: parseRequest(w), Granted: now.Add(-5 * time.Hour), Parent: lease.HoldID(w.text("in", ""))}}
	for index := range strings.SplitSeq(w[2], ",") {
		h.Cards = append(h.Cards, card(index))
	}
	if w[2] == "-" {
		h.Cards, h.Cardless = nil, true
	}
	h.Cores = lease.CoreSet(w.text("cores", ""))
	if age := w.duration("age"); age > 0 {
		h.Granted = now.Add(-age)
	}
	if h.Portion, h.Conflict = h.Memory, w.has("conflict"); w.duration("left") != 0 {
		h.Timeout = now.Sub(h.Granted) + w.duration("left")
	}
	if left := w.duration("deadline"); left != 0 {
		h.Kind, h.Deadline = lease.Reservation, now.Add(left)
	}
	if age := w.duration("evicted"); age > 0 {
		h.Eviction = lease.Eviction{Cause: lease.Preempted, At: now.Add(-age)}
	}
	switch h.Judgement = lease.Alive.Because("seen"); {
	case w.has("undecidable"):
		h.Judgement = lease.Undecidable.Because("unseen")
	case w.has("dead"):
		h.Judgement = lease.Dead.Because("gone")
	}
	return h
}

func parseWaiter(w words, order int) lease.Waiter {
	waiter := lease.Waiter{Request: parseRequest(w), Presence: lease.Present}
	waiter.Order, waiter.Since, waiter.Count, waiter.Priority = int64(order), now.Add(-max(time.Second, w.duration("age"))), w.number("gpus"), w.number("priority")
	waiter.DespiteBusy, waiter.Within = w.has("despite"), lease.HoldID(w.text("within", ""))
	waiter.Model, waiter.MinMemory, waiter.Linked, waiter.All = w.text("model", ""), w.gib("min"), w.has("linked"), w.has("all")
	waiter.Cardless, waiter.Elsewhere, waiter.NoWait = w.has("cardless"), w.has("elsewhere"), w.has("nowait")
	if waiter.For = w.duration("for"); waiter.For > 0 {
		waiter.Kind = lease.Reservation
	}
	if waiter.After = lease.HoldID(w.text("after", "")); w.has("job") {
		waiter.Kind = lease.JobKind
	}
	for index := range strings.FieldsFuncSeq(w.text("gpu", ""), func(r rune) bool { return r == ',' }) {
		waiter.Named = append(waiter.Named, card(index).Key)
	}
	for name, presence := range map[string]lease.Presence{"stopped": lease.Stopped, "absent": lease.Absent, "returning": lease.Returning} {
		if w.has(name) {
			waiter.Presence = presence
		}
	}
	return waiter
}
