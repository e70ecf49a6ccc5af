package folders

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dibs-gpu/dibs/lease"
)

const identityFormat = 1

// Identity says which box a data folder belongs to.
type Identity struct {
	Format int         `json:"format"`
	ID     lease.BoxID `json:"id"`
	Name   string      `json:"name"`
}

// IdentityFile is where the Identity is kept.
func (l Layout) IdentityFile() string { return filepath.Join(l.Data, "box.json") }

// ReadIdentity returns the zero Identity for a folder in which no store has been opened.
func (l Layout) ReadIdentity() (Identity, error) {
	var identity Identity
	data, err := os.ReadFile(l.IdentityFile())
	if errors.Is(err, fs.ErrNotExist) {
		return identity, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &identity)
	}
	if err == nil && (identity.Format != identityFormat || identity.ID == "") {
		err = fmt.Errorf("it names no box in format %d", identityFormat)
	}
	if err != nil {
		return Identity{}, fmt.Errorf("cannot read %s: %w", l.IdentityFile(), err)
	}
	return identity, nil
}

// WriteIdentity writes the file whole, or not at all.
func (l Layout) WriteIdentity(identity Identity) error {
	identity.Format = identityFormat
	if err := WriteJSON(l.IdentityFile(), identity); err != nil {
		return fmt.Errorf("cannot record the box's identity: %w", err)
	}
	return nil
}
