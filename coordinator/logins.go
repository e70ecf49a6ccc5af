package coordinator

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/logind"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func detached() bool { return slices.Contains(os.Environ(), holder.DaemonMark) }

// stayLoggedIn spares a brief job the trouble. logind waits 10 s after a logout.
func (d *daemon) stayLoggedIn(h lease.Hold, j *job) {
	if j.loggedIn || time.Since(h.Granted).Abs() < brief {
		return
	}
	j.loggedIn = true
	go func() {
		if err := logind.StayLoggedIn(d.life, h.User, h.ID, h.Holder.PID); err != nil && d.life.Err() == nil {
			d.log.Warn("cannot keep a job's user logged in", "job", h.ID, "error", err)
			d.loggedOut.Store(&h.User.Name)
		}
	}()
}

// examineLogins runs programs, and so is not for a turn.
func (d *daemon) examineLogins(ctx context.Context) (findings []protocol.Finding) {
	if peril := logind.Peril(ctx, self(), detached()); peril != "" {
		findings = append(findings, finding("logout", protocol.Warning, peril,
			fmt.Sprintf("for the jobs that start from then on:  loginctl enable-linger %s && dibs stop", self().ID), "or use the system service:  sudo dibs service install"))
	}
	if name := d.loggedOut.Load(); name != nil {
		findings = append(findings, finding("logout", protocol.Warning,
			fmt.Sprintf("%s could not be kept logged in, so their jobs lose their files in /dev/shm at their logout (RemoveIPC)", *name), "have root run:  loginctl enable-linger "+*name))
	}
	for _, limit := range d.config.Sharing.Users {
		if _, err := strconv.Atoi(limit.Name); limit.Name == "" || err == nil {
			continue
		}
		if _, err := holder.AccountNamed(limit.Name, peer.Patience); err != nil {
			findings = append(findings, finding("sharing", protocol.Warning, fmt.Sprintf("limits.user names %s, and on this box %v", limit.Name, err), "spell the name as id -un prints it for that user"))
		}
	}
	return findings
}
