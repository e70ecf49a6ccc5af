package lab

import (
	"context"
	"os"
	"path/filepath"

	"github.com/dibs-gpu/dibs/lease/store"
)

// inherit copies the history out of the stores of coordinators that this one has taken over from.
// Their live work comes by way of the journal and the spool, which name no right that their writer lacked.
func (l *Link) inherit(ctx context.Context, conn *Conn) {
	stores, _ := os.ReadDir(l.Folders.Inherited())
	for _, entry := range stores {
		// A damaged store ends the process, and must not do so at every start.
		dir, tried := filepath.Join(l.Folders.Inherited(), entry.Name()), l.Folders.Inherited()+"-"+entry.Name()
		if os.Rename(dir, tried) != nil {
			continue
		}
		server, err := l.startReady(ctx, tried, nil)
		if err != nil {
			l.Log.Error("cannot open an inherited store, so its history is left out", "folder", tried, "error", err)
			continue
		}
		theirs := l.local(server)
		err = store.Import(ctx, conn.Client, filtered(store.Export(ctx, theirs.Client, store.Agreed), func(r store.Record) bool {
			// The box's own record has the number of cards that were declared.
			box, ok := r.Box()
			return r.Past() || ok && box.ID == l.Identity().ID && !l.Shared()
		}))
		theirs.Close()
		if server.Close(); err != nil {
			l.Log.Error("cannot copy an inherited history yet", "folder", dir, "error", err)
			_ = os.Rename(tried, dir)
			continue
		}
		_ = os.RemoveAll(tried) // a copy, whose original was only renamed
	}
}
