package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// The next coordinator may be another user's, with another store. All that it knows of live work is in files that a cleaner of /tmp may delete.

// cleaning is what the daemon has done about that.
type cleaning struct {
	// renewed is when those files were last made young, and noticed when some were last found to be gone.
	renewed, noticed time.Time
}

func (d *daemon) outlastCleaners() {
	lost, err := d.journal.Mend()
	if lost > 0 {
		// A write that keeps failing is tried on every tick.
		if time.Since(d.cleaning.noticed) > time.Minute {
			d.log.Warn("something has deleted entries of the journal, which are written again", "folder", d.folders.Journal(), "entries", lost, "error", err)
		}
		d.cleaning.noticed = time.Now()
	}
	if time.Since(d.cleaning.renewed) < time.Hour {
		return
	}
	d.cleaning.renewed = time.Now()
	if err := d.journal.Renew(); err != nil {
		d.log.Warn("cannot renew the journal", "error", err)
	}
	d.folders.MarkMember(d.link.Shared())
	d.folders.MarkStore()
	d.folders.MarkJobs(d.markedJobs)
}

// leaveJournal makes the journal whole as the daemon stops, also where that is because the run folder has been removed.
func (d *daemon) leaveJournal() error {
	// Whoever removes a whole DIBS_HOME means to be rid of the box.
	_, homeless := os.Stat(filepath.Dir(string(d.folders.Run)))
	if d.journal.Empty() || homeless != nil {
		return nil
	}
	if errors.Is(context.Cause(d.life), folders.ErrRemoved) {
		if err := errors.Join(d.folders.MakeRun(), d.journal.Reopen(d.folders.Journal())); err != nil {
			return err
		}
	}
	_, err := d.journal.Mend()
	return err
}

func (d *daemon) examineCleaning() []protocol.Finding {
	if d.cleaning.noticed.IsZero() {
		return nil
	}
	detail := fmt.Sprintf("%s ago something deleted files of live holds in %s; they were written again", lease.Span(time.Since(d.cleaning.noticed)), d.folders.Journal())
	return []protocol.Finding{finding("cleaner", protocol.Warning, detail, fmt.Sprintf("have whatever cleans that disk leave %s alone", d.folders.Run))}
}
