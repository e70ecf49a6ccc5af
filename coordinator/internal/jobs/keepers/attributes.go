package keepers

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func ownAttributes() *holder.Attributes { return holder.AttributesOf(lease.PID(os.Getpid())) }

// attributesOf asks the kernel and not the client, because root may raise a limit for a job.
func attributesOf(who peer.Peer) *holder.Attributes {
	if owner, err := holder.Owner(who.PID); err != nil || owner != who.User.ID {
		return nil
	}
	return holder.AttributesOf(who.PID)
}

// attributesFor returns what a job is to have on this box.
func (l *Launcher) attributesFor(entry spool.Entry) *holder.Attributes {
	if entry.Verified && entry.Attributes != nil || l.own == nil {
		return entry.Attributes
	}
	return new(cmp.Or(entry.Attributes, l.own).Within(*l.own))
}

// confinement names what this coordinator could not shed, and would pass on to a job that wants these attributes.
func confinement(who peer.Peer, wanted holder.Attributes) string {
	wanted.MakeRoom()
	own := ownAttributes()
	if own == nil {
		return ""
	}
	// Root's own job needs no limit raised to take any priority.
	if who.User.ID == "0" {
		wanted.Nice = own.Nice
	}
	return strings.Join(own.Denies(wanted), ", ")
}

func (l *Launcher) confinementRemedy(who peer.Peer) string {
	const restart = "(running jobs carry on, and queued ones gain by it):  dibs stop && dibs serve --detach"
	switch {
	case l.run == protocol.ServiceEndpoint:
		return "have root lift that in the service's unit (systemctl edit dibs), and then run:  dibs stop"
	case who.User.ID != peer.Self().ID:
		return fmt.Sprintf("have %s restart it from a new login %s", peer.Self().Name, restart)
	default:
		return "to restart it from this shell " + restart
	}
}

// Confinement is a notice for a submitter whose job cannot have all of these attributes.
func (l *Launcher) Confinement(who peer.Peer, wanted *holder.Attributes) []string {
	if wanted == nil {
		return nil
	}
	if confined := confinement(who, *wanted); confined != "" {
		return []string{fmt.Sprintf("the coordinator of %s was started with %s, and a job there has that too; %s", l.box.Name(), confined, l.confinementRemedy(who))}
	}
	return nil
}

// examineAttributes compares the coordinator with the most that the caller's shell could have.
// A limit on CPU time is always named, because it will end the coordinator.
func (l *Launcher) examineAttributes(who peer.Peer) []protocol.Finding {
	wanted := attributesOf(who)
	if wanted == nil {
		return nil
	}
	for i, limit := range wanted.Limits {
		wanted.Limits[i].Soft = limit.Hard
	}
	wanted.Limits[0].Soft = math.MaxUint64
	if confined := confinement(who, *wanted); confined != "" {
		return []protocol.Finding{describe.Finding("attributes", protocol.Warning, "the coordinator could not shed "+confined+", and its jobs have that too", l.confinementRemedy(who))}
	}
	return nil
}
