//go:build unix

package coordinator

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/takeover"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Takeover moves a box from the coordinators that users' commands started to the system service. It needs root.
type Takeover struct{ predecessors []takeover.Predecessor }

// PlanTakeover changes nothing. Whoever has had a lab's keys can act as root on its boxes'
// services, so it refuses a membership that is neither root's nor that of a trusted user.
func PlanTakeover(trusted func(lease.User) bool) (Takeover, error) {
	t := Takeover{predecessors: takeover.Predecessors()}
	if i := slices.IndexFunc(t.predecessors, func(p takeover.Predecessor) bool { return p.InLab && p.User != "0" && !trusted(peer.Named(p.User)) }); i >= 0 {
		name := peer.Named(t.predecessors[i].User).Name
		return t, protocol.Errorf(protocol.NotAllowed, "%s has put this box in a lab, and whoever has a lab's keys is trusted as root by its services", name).
			With("to keep the box in that lab:  dibs service install --trust "+name, "or first have them run:  dibs lab leave")
	}
	return t, nil
}

// Run stops the running coordinator, and gives the service's folders all that it and earlier ones had. The service must be stopped.
// One user's folder that cannot be taken stays as it is, and is among the notices.
func (t Takeover) Run(ctx context.Context) (notices []string, err error) {
	if err := takeover.Begin(ctx); err != nil {
		return nil, advice.OnDisk(err)
	}
	for _, p := range t.predecessors {
		switch displaced, err := takeover.Inherit(ctx, p); {
		case err != nil && p.InLab:
			return notices, advice.OnDisk(fmt.Errorf("cannot take over the lab membership in %s: %w", p.Data, err))
		case err != nil:
			notices = append(notices, fmt.Sprintf("the history and jobs of %s stay in %s, until this is mended and the command is run again: %v", peer.Named(p.User).Name, p.Data, err))
		case displaced != "":
			notices = append(notices, fmt.Sprintf("took over the history and jobs of %s; once the running ones have ended, %s can be deleted", peer.Named(p.User).Name, displaced))
		}
	}
	return notices, nil
}

// HandBack undoes a takeover, once the service has stopped. Running work keeps its cards, and waiters their places.
// It returns the folder where the service's history, jobs and membership stay.
func HandBack(ctx context.Context) (data string, err error) {
	return folders.Service().Data, takeover.End(ctx)
}

// takeOver is the least that a service must do, however it was installed: never grant a card that an earlier coordinator has granted.
func takeOver(ctx context.Context, options Options) error {
	if options.Service && (options.Config.Home != "" || os.Geteuid() != 0) {
		return protocol.Errorf(protocol.NotAllowed, "the service is the whole box's, and needs root and no DIBS_HOME")
	}
	if !options.Service && (protocol.Locate(options.Config.Home) != protocol.ServiceEndpoint || os.Geteuid() != 0) {
		return nil
	}
	return takeover.Begin(ctx)
}
