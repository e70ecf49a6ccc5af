package coordinator

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/embedded"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// open starts the store and reconciles it with the box. Only then does it give up the turn.
func (d *daemon) open() error {
	if err := d.openStore(); err != nil {
		return storeFailure(d.folders.Layout, err)
	}
	d.openInventory()
	if err := d.rediscover(); err != nil {
		return explainDisk(err)
	}
	if err := d.rediscoverLocks(); err != nil {
		return explainDisk(err)
	}
	d.trackLocks()
	d.started, d.lastWrite = time.Now(), time.Now()
	for _, request := range d.state.Requests {
		d.lastOrder = max(d.lastOrder, request.Order)
	}
	d.track()
	d.awaitFindings()
	d.reviewQueue()
	d.settle()
	d.ready.Store(true)
	<-d.turn
	return nil
}

func (d *daemon) openStore() (err error) {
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
	d.etcd, err = embedded.Start(d.life, embedded.Options{
		Dir: d.folders.Store(), Used: identity.ID != "", Quota: int64(d.config.StoreQuota), Log: d.log,
		Fatal: func(cause error) {
			cause = storeFailure(d.folders.Layout, cause)
			d.folders.RecordFailure(cause)
			d.options.Fatal(cause)
		},
	})
	if err != nil {
		return err
	}
	d.store, err = store.Open(d.life, d.etcd.Client, store.Options{TTL: d.config.LeaseTTL, KeepHistory: d.config.KeepHistory, Defragment: d.etcd.Defragment})
	if err != nil {
		return err
	}
	if d.state, err = d.store.Sync(d.life); err != nil {
		return err
	}
	return errors.Join(d.identify(identity), d.folders.Pin(filepath.Join(d.folders.Store(), "member", "wal")))
}

// identify settles which box this is. Under a new id, the store's holds would seem to be on another box's cards.
func (d *daemon) identify(identity folders.Identity) error {
	d.id, d.name = identity.ID, identity.Name
	if identity.ID == "" {
		d.id, d.name = lease.BoxID(strings.ToLower(rand.Text())), cmp.Or(d.config.Box, hostName(), "box")
		for _, box := range d.state.Boxes {
			d.id, d.name = box.ID, box.Name
		}
	}
	if _, known := d.state.Boxes[d.id]; !known {
		if len(d.state.Boxes) > 0 {
			return errors.New("its box.json and its database belong to different boxes")
		}
		if err := d.write(func(c *store.Change) { c.PutBox(store.Box{ID: d.id, Name: d.name}) }); err != nil {
			return err
		}
	}
	if identity.ID == "" {
		return d.folders.WriteIdentity(d.id, d.name)
	}
	return nil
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
	default:
		return failure.With(fmt.Sprintf("if it is damaged, move it aside; running jobs keep their cards, and the history stays behind:  mv %s %s",
			shellQuote(layout.Data), shellQuote(layout.Data+".damaged")))
	}
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// diskFull goes by the text, because etcd flattens some of its errors.
func diskFull(err error) bool {
	return strings.Contains(err.Error(), syscall.ENOSPC.Error()) || strings.Contains(err.Error(), syscall.EDQUOT.Error())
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
