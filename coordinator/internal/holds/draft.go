package holds

import (
	"cmp"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// draft turns what a client says into a request, as far as that needs no state.
func (m *Manager) draft(who peer.Peer, a *protocol.Acquire) (lease.Request, error) {
	if err := cmp.Or(a.Validate(), who.CheckPriority(a.Priority)); err != nil {
		return lease.Request{}, err
	}
	r := lease.Request{
		ID: a.ID, Kind: a.Kind, User: who.User, Lane: who.Lane(a.Lane), Maker: who.Maker(a.Lane), ByAgent: who.Caller.Agent, Note: a.Note, Program: a.Program,
		Count: a.Count, Cardless: a.Cardless, DespiteBusy: a.DespiteBusy, Within: a.Within, For: a.For, Priority: a.Priority,
		Memory: a.Memory, Demands: a.Demands, Timeout: a.Timeout, Grace: a.Grace,
		Consent: a.Consent, NoWait: a.Wait != nil && *a.Wait == 0, Brief: a.Brief, Heeds: a.Heeds,
	}
	r.Waiter, _ = m.box.Host.Identify(who.PID) // one that cannot be seen stays zero, and is undecidable
	switch {
	case a.Tethered:
		r.Tether = r.Waiter
	case a.Self:
		r.Holder = r.Waiter
	case a.Holder.PID > 0:
		r.Holder = m.box.Host.Localize(a.Holder, who.PID)
	}
	if r.Kind == lease.Run {
		return r, m.checkKeeper(who, r.Holder)
	}
	r.Terminal = m.box.Host.TerminalOf(who.PID)
	if r.For == 0 {
		if err := m.checkAdoption(who, r.Holder); err != nil {
			return r, err
		}
		m.box.Host.MarkAdopted(r.Holder)
	}
	return r, nil
}

// checkKeeper refuses a run that names another user's process, whoever asks. That user's own runs would be nested in it, and all share its cards.
func (m *Manager) checkKeeper(who peer.Peer, keeper lease.Process) error {
	// The pid of one in another namespace is some other process's here.
	if local, _ := m.box.Host.Find(keeper.PID); local.Namespace != keeper.Namespace {
		return nil
	}
	// The socket gives the caller's effective user, and a process is listed under its real one.
	caller, _ := m.box.Host.Owner(who.PID)
	if owner, err := m.box.Host.Owner(keeper.PID); err == nil && owner != who.User.ID && owner != caller {
		return protocol.Errorf(protocol.NotAllowed, "pid %d belongs to %s, and a run's holder must be a process of your own", keeper.PID, peer.Named(owner).Name).
			With("to run a command:  dibs run -- ...")
	}
	return nil
}

// checkAdoption refuses a process whose end could never be proved: it has no lifeline.
func (m *Manager) checkAdoption(who peer.Peer, p lease.Process) error {
	switch judgement := m.box.Host.Judge(p); judgement.Verdict {
	case lease.Dead:
		return protocol.Errorf(protocol.InvalidRequest, "cannot reserve for that process: %s", judgement.Reason)
	case lease.Undecidable:
		return protocol.Errorf(protocol.Impossible, "cannot reserve for a process that the coordinator cannot watch: %s", judgement.Reason).
			With("reserve for a time instead:  dibs reserve --for 2h")
	case lease.Alive:
	}
	if owner, err := m.box.Host.Owner(p.PID); err == nil && owner != who.User.ID && !who.Admin {
		return protocol.Errorf(protocol.NotAllowed, "pid %d belongs to %s, and only they or root may reserve for it", p.PID, peer.Named(owner).Name)
	}
	return nil
}
