package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// brief is the length of a command that is over in a moment.
const brief = 10 * time.Millisecond

// Keeper is the wrapper's handle on its keeper.
type Keeper struct {
	Process lease.Process

	id      lease.HoldID
	dir     string
	child   offspring
	link    link
	reports <-chan report
	gone    <-chan struct{}
	line    lifeline
	witness witness
	// lingering says that the keeper stays on, for leftovers.
	lingering bool
}

// lifeline is the file that a keeper records its tree in, and the descriptor by which the tree holds its lock.
type lifeline struct {
	record *os.File
	lockFD int
}

// Spawn creates a hold's lifeline in dir, and starts a keeper that waits to run argv, which are the last of os.Args.
func Spawn(dir string, id lease.HoldID, argv []string) (*Keeper, error) {
	record, lock, err := holder.CreateLifeline(dir, id)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	k := &Keeper{id: id, dir: dir, line: lifeline{record: record}}
	if k.child, err = k.spawn(lock, argv); err == nil {
		k.Process, err = holder.Identify(k.child.pid())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start the keeper: %w", err), os.Remove(holder.LifelinePath(dir, id)))
	}
	k.reports, k.gone = receive[report](k.link)
	return k, nil
}

// Gone is closed once the keeper has exited.
func (k *Keeper) Gone() <-chan struct{} { return k.gone }

// Dismiss ends a keeper that was never told to start, and records that nothing ran.
func (k *Keeper) Dismiss() {
	k.child.kill()
	k.Wait()
	_ = holder.Record{Ended: time.Now().UTC()}.Write(k.line.record)
}

// Wait reaps the processes that the wrapper is done with.
func (k *Keeper) Wait() {
	_ = k.link.out.Close()
	k.witness.dismiss()
	if !k.lingering {
		k.child.wait()
	}
}

// Run starts the command, passes signals on to it, and returns when it has exited.
// evictions has holder.YieldSignal or holder.EndSignal, for the keeper itself.
func (k *Keeper) Run(start Start, signals <-chan os.Signal, evictions <-chan syscall.Signal) Outcome {
	// Should the keeper be killed, its children become ours.
	_ = adoptOrphans()
	began := time.Now()
	start.Lifeline, start.Lifelines = k.id, k.dir
	send(k.link, order{Start: &start})
	k.child.resume() // it was stopped with us, and we may have been resumed alone

	var command lease.Process
	// A brief command is spared the witness, and so is the hand-off.
	summon := time.After(brief)
	reports, forward := k.reports, func(o order) { send(k.link, o) }
	for {
		select {
		case <-summon:
			k.witness.summon()
		case sig := <-signals:
			k.witness.pass(sig, forward)
		case sig := <-evictions:
			forward(order{Signal: sig})
		case r, more := <-reports:
			switch {
			case !more:
				summon = nil
				k.witness.dismiss() // it would count as one of the command's processes
				reports, forward = k.takeOver(start, command, began)
			case r.Outcome != nil:
				k.lingering = len(r.Outcome.Leftovers) > 0
				return *r.Outcome
			case !r.Started.IsZero():
				command = r.Started
				keepExitCode(command)
			case r.Suspended:
				suspendWith(command)
			}
		}
	}
}

// takeOver does a killed keeper's work in this process.
func (k *Keeper) takeOver(start Start, command lease.Process, began time.Time) (<-chan report, func(order)) {
	reports, orders := make(chan report, 16), make(chan order, 16)
	s := &supervisor{
		Start: start, line: k.line, command: command, report: func(r report) { reports <- r },
		began: began, notBefore: cmp.Or(command.Start, k.Process.Start), tree: holder.OwnTree(k.id, command),
	}
	go s.supervise(orders, nil)
	return reports, func(o order) { orders <- o }
}
