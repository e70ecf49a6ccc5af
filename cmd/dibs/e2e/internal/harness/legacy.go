//go:build linux || (windows && wine)

package harness

import (
	"fmt"
	"os"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// OldLine is a legacy line that names no process.
const OldLine = "judge | 2026-09-05 15:18 | two hundred rows\n"

// LegacyLane starts a process as a legacy lane would, and returns the line that it would write.
func (b *Box) LegacyLane() (line string, process lease.Process) {
	b.T.Helper()
	const name = "harness"
	process = b.Outsider(name).Process
	started, _ := holder.Started(process)
	fileTime := started.Latest.UnixNano()/100 + 116444736000000000
	return fmt.Sprintf("%s since %s for a bench run pid=%d started=%d\n", name, time.Now().Format(time.RFC3339), process.PID, fileTime), process
}

// AgeLock backdates gpu.lock.
func (b *Box) AgeLock(by time.Duration) {
	b.T.Helper()
	Must(b.T, os.Chtimes(b.Path("gpu.lock"), time.Time{}, time.Now().Add(-by)))
}

// Inspect has dibs judge gpu.lock, and checks the exit code.
func (b *Box) Inspect(code int) render.Inspection {
	b.T.Helper()
	return Decode[render.Inspection](b.Dibs(code, "legacy", "inspect", "gpu.lock", "--json"))
}

// CutOver imports gpu.lock, and has dibs write it from then on.
func (b *Box) CutOver() *Box {
	b.T.Helper()
	b.Dibs(0, "legacy", "import", "gpu.lock")
	b.Dibs(0, "legacy", "cutover", "gpu.lock")
	return b
}

// LegacyHolder returns the legacy holder of the first card.
func (b *Box) LegacyHolder() protocol.Holder {
	b.T.Helper()
	for _, h := range b.Card(0).Holders {
		if h.Kind == lease.Legacy {
			return h
		}
	}
	b.T.Fatal("there is no legacy holder")
	return protocol.Holder{}
}

// ForceLine dismisses the legacy line that holds the first card.
func (b *Box) ForceLine() {
	b.T.Helper()
	b.Dibs(0, "release", string(b.LegacyHolder().Hold), "--force", "--reason", "it finished at 20:18")
}

// LeavesNoHold checks that the first card has no holder, and that nobody waits.
func (b *Box) LeavesNoHold() {
	b.T.Helper()
	status := b.Status()
	Equal(b.T, "the holders and waiters", len(status.Cards[0].Holders)+len(status.Queue), 0)
}
