package coordinator

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/journal"
	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// open starts the store and reconciles it with the box. Only then does it give up the turn.
// In a lab it does not wait for the store, which may have no quorum.
func (d *daemon) open() (err error) {
	if err := d.openLink(); err != nil {
		return storeFailure(d.folders.Layout, err)
	}
	if d.journal, err = journal.Open(d.folders.Journal(), d.folders.KeptJournal()); err == nil {
		d.released, err = d.journal.Releases()
	}
	if err == nil {
		d.drain, err = d.journal.Drain(), d.openSpool()
	}
	if err == nil && d.link.Shared() {
		err = d.recall()
	}
	if err != nil {
		return explainDisk(err)
	}
	d.folders.MarkStore()
	d.member = d.folders.OtherMember()
	d.openInventory()
	if d.outage == nil {
		if err := d.rediscover(); err != nil {
			return explainDisk(err)
		}
	}
	d.trackLocks()
	d.started, d.lastWrite = time.Now(), time.Now()
	d.track()
	d.awaitFindings()
	d.reviewQueue()
	d.settle()
	conn, s := d.conn, d.store
	d.workers.Go(func() { d.keepInTouch(conn, s) })
	d.workers.Go(d.sweepLogs)
	d.workers.Go(func() { d.webhook.Run(d.life) })
	d.ready.Store(true)
	<-d.turn
	return nil
}

func (d *daemon) openLink() (err error) {
	// A damaged database makes etcd panic, or read past the end of its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	identity, err := d.folders.ReadIdentity()
	if err != nil {
		return err
	}
	d.link, err = lab.Open(lab.Options{Folders: d.folders.Layout, Config: d.config, Log: d.log, Fatal: d.fatal, Routes: d.labRoutes()}, identity)
	if err != nil {
		return err
	}
	if d.link.Shared() {
		return d.identify(identity, nil)
	}
	conn, s, err := d.connect(0)
	if err != nil {
		return err
	}
	state, err := s.Sync(d.life)
	if err == nil {
		err = d.identify(identity, state.Boxes)
	}
	d.state = state
	d.attach(conn, s)
	return err
}

func (d *daemon) fatal(dir string, cause error) {
	if dir == d.folders.Store() || diskFull(cause) {
		cause = storeFailure(d.folders.Layout, cause)
	} else {
		cause = protocol.Errorf(protocol.Unavailable, "cannot use the lab's store in %s: %w", dir, cause).
			With(fmt.Sprintf("if it is damaged, move it aside; running jobs keep their cards:  mv %s %s", shellQuote(dir), shellQuote(dir+".damaged")), lab.NewCopy)
	}
	d.folders.RecordFailure(cause)
	d.options.Fatal(cause)
}

// identify settles which box this is, given those in its own store. Under a new id, the store's holds would seem to be on another box's cards.
func (d *daemon) identify(identity folders.Identity, boxes map[lease.BoxID]store.Box) error {
	if _, known := boxes[identity.ID]; identity.ID != "" && !known && len(boxes) > 0 {
		return errors.New("its box.json and its database belong to different boxes")
	}
	if identity.ID == "" {
		identity = folders.Identity{ID: lease.BoxID(strings.ToLower(rand.Text())), Name: cmp.Or(d.config.Box, hostName(), "box")}
		for _, box := range boxes {
			identity = folders.Identity{ID: box.ID, Name: box.Name}
		}
		if err := d.link.Identify(identity); err != nil {
			return err
		}
	}
	d.assume(identity)
	return nil
}

// assume takes on the box's identity, which a rename or a restore may have changed.
func (d *daemon) assume(identity folders.Identity) {
	for _, w := range d.waiters {
		if w.target == d.id {
			w.target = identity.ID
		}
	}
	d.id, d.name = identity.ID, identity.Name
	d.rebindSlots()
}

func hostName() string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	return host
}

func storeFailure(layout folders.Layout, cause error) error {
	failure := protocol.Errorf(protocol.Unavailable, "cannot use the store in %s: %w", layout.Data, cause)
	switch {
	case diskFull(cause):
		return failure.With("free some space on that disk (the store needs 200 MiB), then try again; running jobs keep their cards")
	case errors.Is(cause, fs.ErrPermission), errors.Is(cause, syscall.EROFS):
		return failure.With("make that folder and its files writable for this user, then try again")
	case errors.Is(cause, store.ErrFormat):
		return failure
	case protocol.HasCode(cause, protocol.InvalidRequest):
		return cause
	default:
		if members, _ := filepath.Glob(filepath.Join(layout.Lab(), "member-*")); len(members) > 0 {
			failure = failure.With(fmt.Sprintf("if only this box's copy of the lab's store is damaged, move the folder member-* out of %s", layout.Lab()), lab.NewCopy)
		}
		return failure.With(fmt.Sprintf("if it is damaged, move it aside; running jobs keep their cards, and the history stays behind:  mv %s %s",
			shellQuote(layout.Data), shellQuote(layout.Data+".damaged")))
	}
}

// shellQuote is for a path in a remedy. On Windows no path has a double quote, which all of its shells understand.
func shellQuote(text string) string {
	if runtime.GOOS == "windows" && !strings.ContainsAny(text, "$`") {
		return `"` + text + `"`
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// diskFull goes by the text, because etcd flattens some of its errors.
func diskFull(err error) bool {
	const onWindows syscall.Errno = 112 // ERROR_DISK_FULL
	return runtime.GOOS == "windows" && strings.Contains(err.Error(), onWindows.Error()) ||
		strings.Contains(err.Error(), syscall.ENOSPC.Error()) || strings.Contains(err.Error(), syscall.EDQUOT.Error())
}

// explainDisk adds the remedy to a failure to write, where there is one.
func explainDisk(err error) error {
	switch {
	case diskFull(err):
		return protocol.Errorf(protocol.Failed, "%w", err).With("free some space on that disk, then try again; running jobs keep their cards")
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return protocol.Errorf(protocol.Failed, "%w", err).With("make that folder writable, or have its owner start the coordinator:  dibs serve --detach")
	default:
		return err
	}
}

// explainFolders is explainDisk for a coordinator that cannot make or take its folders.
func explainFolders(layout folders.Layout, err error) error {
	path, _ := errors.AsType[*fs.PathError](err)
	switch refused := errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.ENOTDIR); {
	case errors.As(err, new(*protocol.Error)):
		return err
	case !refused:
		return explainDisk(err)
	case layout.Run == protocol.ServiceEndpoint:
		return protocol.Errorf(protocol.NotAllowed, "%w", err).With("this box's coordinator is a system service; to start it:  sudo dibs service install")
	case layout.Run != protocol.SharedEndpoint:
		// Another DIBS_HOME would be no remedy: it sees none of this one's holds.
		return protocol.Errorf(protocol.Failed, "%w", err).With("make that folder writable, or have its owner start the coordinator:  dibs serve --detach")
	case path != nil && !within(string(layout.Run), path.Path):
		return protocol.Errorf(protocol.Failed, "%w", err).With(folders.ElsewhereRemedy)
	default:
		return explainDisk(err)
	}
}

func within(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}
