package sim

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// client is a dibs command. It lasts until its box reboots.
type client struct {
	*machine
	id      lease.HoldID
	process *process
}

func (w *world) planWork() {
	clients := 3 + w.random.IntN(4)
	// A preemption takes two that want the same card.
	if w.sharing {
		clients += 3
	}
	for range clients {
		m, play := pick(w, w.machines...), pick(w, (*client).run, (*client).run, (*client).reserve, (*client).submit, (*client).submit, (*client).sweep)
		if w.sharing && w.chance(0.15) {
			play = (*client).book
		}
		if w.chance(0.02) {
			play = (*client).findPoison
		}
		m.startClient(w.upTo(busyTime*3/4), play)
	}
}

func (m *machine) startClient(delay time.Duration, play func(*client)) {
	c := &client{machine: m, id: m.newID()}
	m.clients++
	m.after(delay, "client "+string(c.id), func() {
		c.process = m.spawn()
		go func() {
			play(c)
			m.exit(c.process)
			m.clients--
		}()
	})
}

func (w *world) workTime() time.Duration {
	if w.sharing {
		return w.upTo(pick(w, time.Second, 3*time.Second))
	}
	return w.upTo(pick(w, 50*time.Millisecond, time.Second, 3*time.Second))
}

func (c *client) sleep(span time.Duration) {
	c.wait(&step{name: "client " + string(c.id) + " goes on", at: time.Now().Add(span)})
}

// errLost is a connection that ended without a reply. The request may have been carried out.
var errLost = errors.New("no reply")

// call makes one request of a box's coordinator, and hangs up after patience.
func (c *client) call(to *machine, patience time.Duration, request func(context.Context, *coordinator, peer.Peer) error) error {
	coordinator := to.coordinator
	if !c.process.alive() || coordinator.crashed() || c.finished {
		return errLost
	}
	ctx, cancel := context.WithTimeout(state.WithTask(coordinator.Box.Life, "client "+string(c.id)), patience)
	defer cancel()
	err := request(ctx, coordinator, peer.Peer{User: user, PID: c.process.PID, Admin: true})
	// The goroutine that answered may still be running, and may crash. So this one waits to be chosen before it looks.
	c.sleep(0)
	unheard := coordinator.crashed() || err != nil && ctx.Err() != nil
	if !unheard && c.flaky() {
		c.note(LostReply, "client "+string(c.id))
		unheard = true
	}
	if unheard {
		return errLost
	}
	return err
}

// insist makes a request that is safe to repeat, until it has an answer or patience runs out.
func (c *client) insist(patience time.Duration, request func(context.Context, *coordinator, peer.Peer) error) error {
	for deadline := time.Now().Add(patience); ; c.sleep(300 * time.Millisecond) {
		err := c.call(c.machine, time.Until(deadline), request)
		if !errors.Is(err, errLost) || !c.process.alive() || c.finished || !time.Now().Before(deadline) {
			return err
		}
	}
}

func (c *client) want() protocol.Want {
	target := pick(c.world, c.machine, pick(c.world, c.machines...))
	want := protocol.Want{Lane: string(c.id), Box: target.name, Count: 1 + c.random.IntN(target.cards)}
	if c.chance(0.2) {
		want.Wait = new(pick(c.world, 0, c.upTo(time.Second)))
	}
	if c.demanding && c.chance(0.5) {
		want.CPUs = 1 + c.random.IntN(cores)
	}
	want.Preemptible = c.sharing && c.chance(0.5)
	return want
}

// anywhere lets any box take a job.
func (c *client) anywhere(request *protocol.Submit) {
	request.Anywhere, request.Box = true, ""
	if !c.demanding {
		request.Count = 1
	}
}

// acquire returns nil if the client is refused, gives up, or is interrupted.
func (c *client) acquire(request protocol.Acquire) (grant *protocol.Grant) {
	patience := pick(c.world, restTime/2, restTime/2, restTime/2, c.upTo(time.Second))
	err := c.insist(patience, func(ctx context.Context, to *coordinator, who peer.Peer) error {
		return to.Holds.Acquire(ctx, who, &request, func(m protocol.Message) { grant = m.(*protocol.Update).Grant })
	})
	if err != nil || !c.process.alive() {
		return nil
	}
	c.note(RunStarted, string(c.id))
	if grant.Remote {
		c.note(RemoteRunStarted, string(c.id))
	}
	return grant
}

func keysOf(cards []lease.Card) (keys []lease.CardKey) {
	for _, card := range cards {
		keys = append(keys, card.Key)
	}
	return keys
}

func (c *client) run() { c.runWith(c.want()) }

func (c *client) runWith(want protocol.Want) {
	keeper := c.spawn()
	keeper.name, c.guests[c.id] = c.id, want.Preemptible
	request := protocol.Acquire{ID: c.id, Kind: lease.Run, Holder: keeper.Process, Want: want, Heeds: c.sharing && c.chance(0.8)}
	if c.sharing && c.chance(0.3) {
		c.startClient(c.upTo(time.Second), func(other *client) { other.cancelRun(c.id) })
	}
	if grant := c.acquire(request); grant != nil {
		command := c.work(c.id, keeper, keysOf(grant.Cards), want.CPUs)
		if c.sharing {
			c.superviseRun(keeper, command)
		}
		c.sleep(c.workTime())
		c.exit(command)
	}
	c.exit(keeper)
	// Whatever comes of this, the box finds the keeper gone.
	_ = c.call(c.machine, 5*time.Second, func(ctx context.Context, to *coordinator, who peer.Peer) error {
		_, err := to.Holds.Withdraw(ctx, who, &protocol.Withdraw{ID: c.id})
		return err
	})
}

// reserve works by hand until the deadline at the latest, and then releases from any box, or forces.
func (c *client) reserve() {
	want := c.want()
	want.Preemptible = false
	grant := c.acquire(protocol.Acquire{ID: c.id, Kind: lease.Reservation, For: 3 * time.Second, Want: want})
	if grant == nil || time.Until(grant.Deadline) <= time.Millisecond {
		return
	}
	command := c.work(c.id, nil, keysOf(grant.Cards), want.CPUs)
	c.sleep(min(c.workTime(), time.Until(grant.Deadline)-time.Millisecond))
	c.exit(command)

	release := protocol.Release{Hold: string(c.id)}
	if c.chance(0.2) {
		release.Force, release.Reason = true, "it is finished"
	}
	before := c.claim(c.id)
	err := c.call(pick(c.world, c.machines...), 10*time.Second, func(ctx context.Context, to *coordinator, who peer.Peer) error {
		_, err := to.Holds.Release(ctx, who, &release)
		return err
	})
	if protocol.HasCode(err, protocol.NotFound) && before != (claim{}) && before == c.claim(c.id) {
		c.violated("a release was told that there is no hold %s", string(c.id))
	}
}

// submitted is a job as its submitters know it.
type submitted struct {
	id lease.HoldID
	// accepted says that a submit succeeded, and possible that one was not refused for certain.
	accepted, possible bool
	// expired says that it was refused because it would not wait.
	expired bool
	// mayNotRun says that it was cancelled, or asked not to run in some case.
	mayNotRun bool
}

func (c *client) submit() {
	request := protocol.Submit{ID: c.id, Command: []string{"work"}, Dir: "/", Want: c.want()}
	job := &submitted{id: c.id, mayNotRun: request.Wait != nil}
	if c.chance(0.4) {
		c.anywhere(&request)
	}
	if len(c.jobs) > 0 && c.chance(0.2) {
		request.After, job.mayNotRun = string(pick(c.world, c.jobs...).id), true
	}
	if c.chance(0.3) && request.Wait == nil {
		request.Key, request.ID, job.id = string(c.id), "", protocol.KeyedJobID(user.Name, string(c.id))
		// Another box submits the same job under the same key.
		pick(c.world, c.machines...).startClient(c.upTo(time.Second), func(twin *client) { twin.send(request, job) })
	}
	c.jobs = append(c.jobs, job)
	c.send(request, job)
	if !job.accepted || !c.chance(0.25) {
		return
	}
	c.sleep(c.upTo(time.Second))
	c.note(Cancel, string(job.id))
	job.mayNotRun, c.cancelled[job.id] = true, true
	// A cancel that fails leaves the job to run.
	_ = c.call(pick(c.world, c.machines...), 10*time.Second, func(ctx context.Context, to *coordinator, who peer.Peer) error {
		return to.Box.Steadily(ctx, func() error {
			_, err := to.Jobs.Cancel(ctx, who, &protocol.JobQuery{Job: string(job.id)})
			return err
		})
	})
}

func (c *client) send(request protocol.Submit, job *submitted) {
	c.guests[job.id] = request.Preemptible
	calls := 0
	err := c.insist(30*time.Second, func(ctx context.Context, to *coordinator, who peer.Peer) error {
		calls++
		_, err := to.Jobs.Submit(ctx, who, new(request))
		return err
	})
	job.accepted, job.expired = job.accepted || err == nil, protocol.HasCode(err, protocol.Busy)
	job.possible = job.possible || err == nil || calls > 1 || errors.Is(err, errLost) || strings.Contains(err.Error(), "may have been queued")
}

// findPoison has a coordinator start with a job in its spool that no store would take, and cancels that once the others have had time to suffer.
func (c *client) findPoison() {
	job := lease.Job{
		Hold: lease.Hold{Request: lease.Request{ID: c.id, Kind: lease.JobKind, User: user}},
		Spec: lease.JobSpec{Version: protocol.Version, Command: []string{"work"}, Cards: []string{oversized}},
	}
	job.Fingerprint = protocol.Fingerprint(job)
	c.mu.Lock()
	c.active[c.id] = spooled{entry: spool.Entry{Job: job, Here: true, Account: launch.Account{User: user.ID}}, result: &holder.Result{}}
	c.mu.Unlock()
	c.note(RefusedJob, string(c.id))
	c.coordinator.crash()
	for c.sleep(busyTime); !c.finished && c.active[c.id].result != nil; c.sleep(time.Second) {
		// The cancel must come last, or it would hide a box that the job has wedged.
		if c.clients > c.Counts[RefusedJob] {
			continue
		}
		c.process = c.spawn()
		// It is tried again for as long as the job is there.
		_ = c.call(c.machine, 5*time.Second, func(ctx context.Context, to *coordinator, who peer.Peer) error {
			_, err := to.Jobs.Cancel(ctx, who, &protocol.JobQuery{Job: string(c.id)})
			return err
		})
	}
}

// oversized is more than the simulated store takes in one transaction.
var oversized = strings.Repeat("x", largestRequest)
