//go:build netns

package partitions

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/commands"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// step is one operation on a card, as its client saw it. A look at a free card has no hold.
type step struct {
	verb verb
	card string
	hold lease.HoldID
}

type verb string

const (
	take     verb = "take"
	giveBack verb = "give back"
	look     verb = "look"

	// whenever is the end of an operation that may take effect at any later time.
	whenever = math.MaxInt64
)

// exclusiveCard is the model: a card has at most one holder, and a look sees who that is.
var exclusiveCard = porcupine.Model{
	Init: func() any { return lease.HoldID("") },
	Step: func(state, input, _ any) (bool, any) {
		switch s, _ := input.(step); s.verb {
		case take:
			return state == lease.HoldID(""), s.hold
		case giveBack:
			return state == s.hold, lease.HoldID("")
		default:
			return state == s.hold, state
		}
	},
}

// traffic is many clients that contend for the lab's cards. It fails no test itself, for it runs beside the faults.
type traffic struct {
	boxes   []*harness.Box
	stop    chan struct{}
	clients sync.WaitGroup

	mu      sync.Mutex
	history []porcupine.Operation
	// asked is when each run was started, by its lane.
	asked map[string]int64
}

func newTraffic(boxes []*harness.Box) *traffic {
	return &traffic{boxes: boxes, stop: make(chan struct{}), asked: map[string]int64{}}
}

func now() int64 { return time.Now().UnixNano() }

func (tr *traffic) note(s step, from, until int64) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.history = append(tr.history, porcupine.Operation{Input: s, Call: from, Return: until})
}

// ask returns a command's report or its error, whichever it printed.
func ask[Report any](b *harness.Box, args ...string) (report Report, failure *protocol.Error) {
	output, _ := b.Command(append([]string{"dibs", "--json"}, args...)...).Output()
	var refusal protocol.Failure
	if err := json.Unmarshal(output, &refusal); err != nil {
		return report, protocol.Errorf(protocol.Failed, "%w", err)
	}
	_ = json.Unmarshal(output, &report)
	return report, refusal.Error
}

func (tr *traffic) start(clients int, seed uint64) {
	for client := range clients {
		random := rand.New(rand.NewPCG(seed, uint64(1+client)))
		tr.clients.Go(func() {
			for n := 0; ; n++ {
				b, card := tr.boxes[client%len(tr.boxes)], tr.boxes[random.IntN(len(tr.boxes))].Name()+"/0"
				lane, span := fmt.Sprintf("client%d-%d", client, n), time.Duration(random.IntN(300))*time.Millisecond
				switch choice := random.IntN(40); {
				case choice == 0:
					tr.run(b, card, lane, "sleep 5") // longer than a lease
				case choice < 18:
					tr.run(b, card, lane, fmt.Sprintf("sleep %f", span.Seconds()))
				case choice < 28:
					tr.reserve(b, card, lane, span)
				default:
					tr.look(b, card)
				}
				select {
				case <-tr.stop:
					return
				case <-time.After(span / 2):
				}
			}
		})
	}
}

func (tr *traffic) finish() {
	close(tr.stop)
	tr.clients.Wait()
}

// run has the job itself mark its start and its end.
func (tr *traffic) run(b *harness.Box, card, lane, work string) {
	const mark = `echo %s $DIBS_GPUS $DIBS_HOLD %s $(date +%%s%%N) >>marks`
	tr.mu.Lock()
	tr.asked[lane] = now()
	tr.mu.Unlock()
	script := fmt.Sprintf(mark+"; %s; "+mark, "start", lane, work, "end", lane)
	_ = b.Command("dibs", "run", "--gpu", card, "--lane", lane, "--wait", "5s", "--", "sh", "-c", script).Run()
}

func (tr *traffic) reserve(b *harness.Box, card, lane string, span time.Duration) {
	began := now()
	granted, failure := ask[commands.Reserved](b, "reserve", "--gpu", card, "--lane", lane, "--for", "1h", "--wait", "5s")
	if failure != nil {
		return
	}
	tr.note(step{take, card, granted.Hold}, began, now())
	time.Sleep(span)
	for began = now(); now()-began < int64(2*harness.Patience); time.Sleep(200 * time.Millisecond) {
		changed, failure := ask[protocol.Changed](b, "release", string(granted.Hold))
		if changed.Deferred {
			break
		} else if failure == nil || failure.Code == protocol.NotFound {
			tr.note(step{giveBack, card, granted.Hold}, began, now())
			return
		}
	}
	tr.note(step{giveBack, card, granted.Hold}, began, whenever)
}

func (tr *traffic) look(b *harness.Box, card string) {
	began := now()
	checked, failure := ask[protocol.Checked](b, "check", "--gpu", card)
	if failure != nil || len(checked.Cards) == 0 {
		return
	}
	for _, h := range checked.Cards[0].Holders {
		tr.note(step{look, card, h.Hold}, began, now())
	}
	if checked.Cards[0].State == lease.CardFree {
		tr.note(step{look, card, ""}, began, now())
	}
}

// mark is a line that a job wrote.
type mark struct {
	start      bool
	card, lane string
	hold       lease.HoldID
	at         int64
}

func (tr *traffic) marks() (marks []mark) {
	for line := range strings.Lines(tr.boxes[0].Read("marks")) {
		fields := strings.Fields(line)
		at, _ := strconv.ParseInt(fields[4], 10, 64)
		marks = append(marks, mark{start: fields[0] == "start", card: fields[1], hold: lease.HoldID(fields[2]), lane: fields[3], at: at})
	}
	return marks
}

// overlaps owes nothing to dibs or to clocks: it goes by the order of the jobs' own lines in one file.
func (tr *traffic) overlaps() (overlaps []string) {
	running, started := map[string]string{}, map[string]bool{}
	for _, m := range tr.marks() {
		switch other := running[m.card]; {
		case m.start && started[m.lane]:
			overlaps = append(overlaps, m.lane+" started twice")
		case m.start && other != "":
			overlaps = append(overlaps, fmt.Sprintf("%s started on %s beside %s", m.lane, m.card, other))
		case m.start:
			running[m.card], started[m.lane] = m.lane, true
		case other == m.lane:
			running[m.card] = ""
		}
	}
	return overlaps
}

// illegal lists the cards whose histories no single order of operations explains, and counts the operations.
func (tr *traffic) illegal() (cards []string, counts map[verb]int) {
	for _, m := range tr.marks() {
		if m.start {
			tr.note(step{take, m.card, m.hold}, tr.asked[m.lane], m.at)
		} else {
			tr.note(step{giveBack, m.card, m.hold}, m.at, whenever)
		}
	}
	// A grant that reached no client is given back by dibs, and is no part of the model.
	taken := map[lease.HoldID]bool{"": true}
	for _, op := range tr.history {
		if s, _ := op.Input.(step); s.verb == take {
			taken[s.hold] = true
		}
	}
	byCard, counts := map[string][]porcupine.Operation{}, map[verb]int{}
	for _, op := range tr.history {
		if s, _ := op.Input.(step); taken[s.hold] {
			byCard[s.card] = append(byCard[s.card], op)
			counts[s.verb]++
		}
	}
	for card, history := range byCard {
		if result := porcupine.CheckOperationsTimeout(exclusiveCard, history, harness.Patience); result != porcupine.Ok {
			cards = append(cards, fmt.Sprint(card, " is ", result))
		}
	}
	return cards, counts
}
