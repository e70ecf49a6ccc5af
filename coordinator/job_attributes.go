package coordinator

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"strings"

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
func (d *daemon) attributesFor(entry spool.Entry) *holder.Attributes {
	if entry.Witnessed && entry.Attributes != nil || d.attributes == nil {
		return entry.Attributes
	}
	return new(cmp.Or(entry.Attributes, d.attributes).Within(*d.attributes))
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

func (d *daemon) confinementRemedy(who peer.Peer) string {
	const restart = "(running jobs carry on, and queued ones gain by it):  dibs stop && dibs serve --detach"
	switch {
	case d.folders.Run == protocol.ServiceEndpoint:
		return "have root lift that in the service's unit (systemctl edit dibs), and then run:  dibs stop"
	case who.User.ID != self().ID:
		return fmt.Sprintf("have %s restart it from a new login %s", self().Name, restart)
	default:
		return "to restart it from this shell " + restart
	}
}

func (d *daemon) confinementNotice(who peer.Peer, wanted *holder.Attributes) []string {
	if wanted == nil {
		return nil
	}
	if confined := confinement(who, *wanted); confined != "" {
		return []string{fmt.Sprintf("the coordinator of %s was started with %s, and a job there has that too; %s", d.link.Identity().Name, confined, d.confinementRemedy(who))}
	}
	return nil
}

// examineAttributes compares the coordinator with the most that the caller's shell could have.
// A limit on CPU time is always named, because it will end the coordinator.
func (d *daemon) examineAttributes(who peer.Peer) []protocol.Finding {
	wanted := attributesOf(who)
	if wanted == nil {
		return nil
	}
	for i, limit := range wanted.Limits {
		wanted.Limits[i].Soft = limit.Hard
	}
	wanted.Limits[0].Soft = math.MaxUint64
	if confined := confinement(who, *wanted); confined != "" {
		return []protocol.Finding{finding("attributes", protocol.Warning, "the coordinator could not shed "+confined+", and its jobs have that too", d.confinementRemedy(who))}
	}
	return nil
}
