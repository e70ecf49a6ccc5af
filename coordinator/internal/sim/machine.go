package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// cores is how many each box has.
const cores = 2

// machine is a box: what outlasts its coordinators.
type machine struct {
	*world
	name  string
	id    lease.BoxID
	cards int
	// coresInUse sums what the commands on its cards, and its own with no card, have asked for.
	coresInUse int
	// probed is false of one whose cards are declared.
	probed      bool
	coordinator *coordinator

	boots     int
	processes map[lease.PID]*process
	// Until these times it cannot reach the others, hears no news of the store, and cannot judge its holders.
	cutUntil, deafUntil, blindUntil time.Time
	// Until these, it can start no process, cannot read its jobs' files, and its reads of /proc hang.
	shortUntil, unreadUntil, stuckUntil time.Time

	disk
}

func newMachine(w *world, name string) *machine {
	return &machine{
		world: w, name: name, id: lease.BoxID(name + "-id"), cards: pick(w, 1, 1, 2), probed: w.chance(0.4),
		processes: map[lease.PID]*process{}, disk: newDisk(),
	}
}

// process is a client, a keeper or a command.
type process struct {
	lease.Process
	exited chan struct{}
	// name is that of the run or the job that it belongs to.
	name lease.HoldID
	// onYield and onEnd are what a keeper does on word of an eviction. A stubborn command takes KILL to end.
	onYield, onEnd func()
	stubborn       bool
	// child is a keeper's command, and onTerm what TERM does to it.
	child  *process
	onTerm func()
	// onExit follows its end, however that comes.
	onExit func()
}

func (p *process) alive() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (m *machine) spawn() *process {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := &process{Process: lease.Process{Boot: strconv.Itoa(m.boots), PID: lease.PID(len(m.processes) + 1), Start: 1}, exited: make(chan struct{})}
	m.processes[p.PID] = p
	return p
}

func (m *machine) exit(p *process) {
	if !p.alive() {
		return
	}
	close(p.exited)
	if p.onExit != nil {
		p.onExit()
	}
}

// work starts a command on cards, which is what the checks are about. It is the keeper's child, if there is a keeper.
func (m *machine) work(id lease.HoldID, keeper *process, cards []lease.CardKey, cpus int) *process {
	granter := m
	if len(cards) > 0 {
		granter = m.machineWith(cards[0])
	}
	if cpus > 0 {
		m.note(CoresTaken, string(id))
	}
	granter.coresInUse += cpus
	if granter.coresInUse > cores {
		m.violated("with %s, the holders of %s have more cores than it has", string(id), granter.name)
	}
	for _, card := range cards {
		if other := m.users[card]; other != "" {
			m.violated("%s has two holders: %s and %s", string(card), string(other), string(id))
		}
		m.users[card] = id
	}
	command := m.spawn()
	command.onExit = func() {
		granter.coresInUse -= cpus
		for _, card := range cards {
			delete(m.users, card)
		}
	}
	if keeper != nil {
		m.mu.Lock()
		keeper.child, command.name = command, keeper.name
		m.mu.Unlock()
	}
	return command
}

func (w *world) machineWith(card lease.CardKey) *machine {
	return w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return strings.HasPrefix(string(card), m.name) })]
}

func (m *machine) reboot() {
	m.note(Reboot, m.name)
	m.coordinator.crash()
	for _, p := range state.InOrder(m.processes) {
		m.exit(p)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.boots++
	clear(m.holds)
	clear(m.queued)
}

// processes is a coordinator's host.Host.
type processes struct{ c *coordinator }

// user runs everything.
var user = lease.User{ID: "1000", Name: "ana"}

func (h processes) find(pid lease.PID) *process {
	h.c.mu.Lock()
	defer h.c.mu.Unlock()
	return h.c.processes[pid]
}

func (h processes) Boot() string {
	h.c.mu.Lock()
	defer h.c.mu.Unlock()
	return strconv.Itoa(h.c.boots)
}

func (h processes) Identify(pid lease.PID) (lease.Process, error) { return h.find(pid).Process, nil }

func (h processes) Find(pid lease.PID) (lease.Process, lease.Judgement) {
	p := h.find(pid).Process
	return p, h.Judge(p)
}

func (h processes) Judge(p lease.Process) lease.Judgement {
	if h.find(p.PID).alive() {
		return lease.Alive.Because("it is running")
	}
	return lease.Dead.Because("it is gone")
}

func (h processes) AwaitExit(ctx context.Context, p lease.Process) bool {
	found := h.find(p.PID)
	select {
	case <-found.exited:
	case <-ctx.Done():
	}
	h.c.pause(ctx, "examine")
	return !found.alive()
}

func (h processes) Examiner(hold lease.Hold) func() holder.Finding {
	return func() holder.Finding {
		h.c.mu.Lock()
		defer h.c.mu.Unlock()
		if hold.Timed() {
			return holder.Finding{Judgement: lease.Alive.Because("it is reserved")}
		}
		if time.Now().Before(h.c.blindUntil) {
			return holder.Finding{Judgement: lease.Undecidable.Because("its processes are hidden")}
		}
		keeper := h.c.processes[hold.Holder.PID]
		finding := holder.Finding{Judgement: lease.Dead.Because("its processes are gone")}
		for _, p := range []*process{keeper, keeper.child} {
			if p.alive() {
				finding.Judgement, finding.Living = lease.Alive.Because("it is running"), append(finding.Living, p.Process)
			}
		}
		return finding
	}
}

func (h processes) Signal(p lease.Process, sig syscall.Signal) error {
	if h.c.crashed() {
		return nil
	}
	target := h.find(p.PID)
	h.c.checkSignal(target, sig)
	word, act := " TERM ", target.onTerm
	switch {
	case sig == holder.YieldSignal:
		word, act = " YIELD ", target.onYield
	case sig == holder.EndSignal:
		word, act = " END ", target.onEnd
	case sig != syscall.SIGKILL && target.stubborn:
		act = nil
	}
	if act != nil {
		h.c.after(time.Millisecond, fmt.Sprint(h.c.name, word, p.PID), act)
		h.c.effect("signal")
	}
	return nil
}

func (processes) TerminalOf(lease.PID) lease.Process { return lease.Process{} }

func (processes) WriteTerminal(lease.Process, string) error { return nil }

// Stopped is only ever asked under the lock.
func (h processes) Stopped(lease.Process) bool {
	if h.c.meets(&h.c.stuckUntil, StuckProc) {
		time.Sleep(10 * time.Second)
	}
	return false
}

func (h processes) Booted() time.Time                                 { return h.c.began }
func (processes) Localize(p lease.Process, _ lease.PID) lease.Process { return p }
func (processes) Describe(lease.PID) (holder.Facts, error)            { return holder.Facts{}, nil }
func (processes) Owner(lease.PID) (lease.UserID, error)               { return user.ID, nil }
func (processes) Lineage(lease.PID) []lease.Process                   { return nil }
func (processes) Marked(lease.PID, lease.HoldID) bool                 { return false }
func (processes) MarkAdopted(lease.Process)                           {}
func (processes) RemoveLifeline(lease.HoldID)                         {}
func (processes) SweepLifelines(func(lease.HoldID) bool)              {}
func (processes) FreeMemory()                                         {}

func (processes) CPUTimes([]holder.Workload) map[lease.HoldID]holder.CPUSample { return nil }
