package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

const membershipFormat = 1

// membership is what a box keeps of its lab. A value is never changed once it is shared.
type membership struct {
	Format int `json:"format"`
	// Key is written before a join is tried, so that the lab knows the box when it tries again.
	Key       trust.Seed      `json:"key,omitzero"`
	Authority trust.Authority `json:"authority,omitzero"`
	Listen    string          `json:"listen,omitempty"`
	External  config.External `json:"external,omitzero"`
	// Roster is the newest that the box has seen. It says whom to admit, and whom to call, when there is no quorum.
	Roster store.Roster `json:"roster,omitzero"`
	// Seated is the seat whose member has run here, and may therefore have voted.
	Seated  string `json:"seated,omitempty"`
	Removed bool   `json:"removed,omitempty"`
}

func (m *membership) kind() protocol.StoreKind {
	switch {
	case len(m.External.Endpoints) > 0:
		return protocol.ExternalStore
	case m.Roster.Lab != "":
		return protocol.EmbeddedStore
	default:
		return protocol.OwnStore
	}
}

// hasPort is true of every box of an embedded lab. One on an external etcd needs a port only for jobs, and has one if it is given one.
func (m *membership) hasPort() bool { return m.Listen != "" }

func (l *Link) path(name string) string { return filepath.Join(l.Folders.Lab(), name) }

func (l *Link) membershipFile() string { return l.path("membership.json") }

// load lets the config name an external etcd. Without it the box keeps to the last one: a
// coordinator that was started from another shell must not drop out of the lab.
func (l *Link) load() error {
	m := membership{Format: membershipFormat}
	data, err := os.ReadFile(l.membershipFile())
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	switch external := l.Config.Lab.External; {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("cannot read %s: %w", l.membershipFile(), err)
	case m.Format != membershipFormat:
		return fmt.Errorf("%w %d in %s: use the newer dibs that wrote it", store.ErrFormat, m.Format, l.membershipFile())
	case m.kind() != protocol.OwnStore && m.Roster.Lab != "" && l.Identity().ID == "":
		return errors.New("it is of a box in a lab, and its box.json is missing")
	case len(external.Endpoints) > 0 && m.kind() == protocol.EmbeddedStore:
		return protocol.Errorf(protocol.InvalidRequest, "store.endpoints is set, but this box is in a lab with an etcd of its own").
			With("take the setting out and, to move the box, first run:  dibs lab leave")
	case len(external.Endpoints) > 0:
		m.External = external
	}
	l.membership.Store(&m)
	return nil
}

// save applies a change, if edit reports one. It takes effect even if it cannot be written: a box with a full disk must still lock a removed one out.
func (l *Link) save(edit func(*membership) bool) error { return l.write(edit, true) }

// commit applies a change only if it is durable.
func (l *Link) commit(edit func(*membership)) error {
	return l.write(func(m *membership) bool { edit(m); return true }, false)
}

func (l *Link) write(edit func(*membership) bool, regardless bool) error {
	l.saving.Lock()
	defer l.saving.Unlock()
	m := *l.membership.Load()
	if !edit(&m) {
		return nil
	}
	err := os.MkdirAll(l.Folders.Lab(), 0o700)
	if err == nil {
		err = folders.WriteJSON(l.membershipFile(), m)
	}
	if err != nil {
		err = fmt.Errorf("cannot record this box's membership: %w", err)
	}
	if err == nil || regardless {
		l.publish(&m)
	}
	return err
}

func (l *Link) publish(m *membership) {
	l.membership.Store(m)
	close(*l.changed.Swap(new(make(chan struct{}))))
	l.port.Evict()
}

// learn keeps a roster that is newer than the box's own. An external etcd's is always taken, for no box is told when that is restored.
func (l *Link) learn(roster store.Roster) {
	var left bool
	err := l.save(func(m *membership) bool {
		newer := roster.Lab == m.Roster.Lab && roster.After(m.Roster.RosterVersion)
		if m.kind() == protocol.ExternalStore {
			newer = roster.Lab != m.Roster.Lab || roster.RosterVersion != m.Roster.RosterVersion
		}
		if !newer || roster.Lab == "" {
			return false
		}
		left = m.Roster.Lab != "" && roster.Generation != m.Roster.Generation
		// A lab that is rebuilt from an old backup does not get back a box that knows it was removed.
		m.Roster, m.Removed = roster, slices.Contains(roster.Removed, l.Identity().ID) || m.Removed && m.kind() == protocol.EmbeddedStore
		left = left || m.Removed
		return true
	})
	if err != nil {
		l.Log.Error("the lab's roster is kept in memory only", "error", err)
	}
	if left {
		l.cut()
	}
}

// Heed learns from the roster in the store. It fails if the box must not go on with that store.
func (l *Link) Heed(roster store.Roster) error {
	if !l.Shared() {
		return nil
	}
	l.learn(roster)
	switch m := l.membership.Load(); {
	case m.Removed:
		return removal()
	case roster.Lab != m.Roster.Lab || roster.Generation != m.Roster.Generation:
		return errors.New("its store has been replaced")
	case roster.Member(l.Identity().ID) == nil:
		return protocol.Errorf(protocol.Unavailable, "the lab's roster does not list this box").With("to use it alone, or to join again, first run:  dibs lab leave --force")
	}
	return nil
}

func removal() error {
	return protocol.Errorf(protocol.NotAllowed, "this box was removed from its lab, and grants nothing").
		With("to use it alone, or to join again, first run (running jobs keep their cards):  dibs lab leave")
}

// self is this box's entry, or the zero Member.
func (l *Link) self(m *membership) store.Member {
	if member := m.Roster.Member(l.Identity().ID); member != nil && !m.Removed {
		return *member
	}
	return store.Member{}
}
