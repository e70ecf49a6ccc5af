package compat

import (
	"crypto/rand"
	"errors"
	"io/fs"
)

var errLink = errors.New("it is a link, and its target would not get the line: import the target instead")

func (p place) apply(c Change) error {
	if c.From.Present && !p.holds(p.name, c) {
		return ErrChanged
	}
	var draft string
	if c.To != "" {
		var err error
		if draft, err = p.stage(c.To, c.File); err != nil {
			p.discard(draft, c.File)
			return err
		}
	}
	if c.From.Present && draft != "" {
		// In one step where the file system can, so that no reader finds the card free in between.
		if err := p.exchange(draft, p.name); err == nil {
			if p.holds(draft, c) {
				return p.retire(draft, c)
			}
			if err := p.exchange(draft, p.name); err != nil {
				return err
			}
			p.discard(draft, c.File)
			return ErrChanged
		}
	}

	defer p.discard(draft, c.File)
	if c.From.Present {
		if err := p.remove(c); err != nil {
			return err
		}
	}
	if draft == "" {
		return nil
	}
	return p.moveExclusively(draft, p.name)
}

// holds reports whether name has the line that the change expects, unlocked.
func (p place) holds(name string, c Change) bool {
	var found contents
	return p.look(&found, name, c.File) == nil && found.present && !found.locked && Digest(string(found.data)) == c.From.Digest
}

// remove moves the lock aside before it looks once more, since another writer may come at any moment.
func (p place) remove(c Change) error {
	aside := p.spareName()
	if err := p.rename(p.name, aside); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !p.holds(aside, c) {
		return errors.Join(ErrChanged, p.moveExclusively(aside, p.name))
	}
	return p.retire(aside, c)
}

func (p place) retire(name string, c Change) error {
	if !c.Keep {
		p.discard(name, c.File)
		return nil
	}
	// A folder cannot be renamed over the one that was displaced before it.
	if p.rename(name, p.name+".displaced") != nil {
		_ = p.rename(name, p.name+".displaced"+name)
	}
	return nil
}

func (p place) spareName() string { return ".dibs-" + rand.Text() }
