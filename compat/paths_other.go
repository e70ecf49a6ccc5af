//go:build !linux

package compat

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// walker goes by paths, and with the coordinator's own rights: only on Linux can a thread take a user's.
type walker struct {
	// guest is the importer, unless that is the coordinator's user or root.
	guest lease.UserID
}

func onSpareThread(work func()) { go work() }

func become(id lease.UserID, _ lease.GroupID) (walker, error) {
	if id == holder.Self() || id == "0" {
		return walker{}, nil
	}
	return walker{guest: id}, nil
}

// look fills in c, and leaves it empty if there is no lock. inner names the line's file in a lock that is a folder.
func (w walker) look(c *contents, path, inner string) error {
	entry, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	c.instance = fmt.Sprint(entry.ModTime().UnixNano())
	info, err := os.Stat(path)
	if c.folder = err == nil && info.IsDir(); c.folder {
		if inner == "" {
			if inner, err = onlyFile(path); err != nil {
				return err
			}
		}
		path = filepath.Join(path, inner)
		info, err = os.Stat(path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) && !c.folder && entry.Mode().Type() == 0:
		return nil // it has just been removed
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	}
	c.present, c.written, c.changed = true, info.ModTime(), info.ModTime()
	file, err := w.open(c, path)
	if errors.Is(err, fs.ErrNotExist) && !c.folder {
		*c = contents{}
		return nil
	} else if file == nil {
		return err
	}
	defer file.Close()
	// On Windows a lock on a file keeps others from reading it.
	if c.data, err = io.ReadAll(io.LimitReader(file, largestLine+1)); c.locked {
		return nil
	} else if err != nil {
		return err
	}
	// Its time is read again after its text, so that a line which has just been written never has that of the one before.
	if info, err = file.Stat(); err == nil {
		c.written, c.changed = info.ModTime(), info.ModTime()
	}
	return err
}

func onlyFile(folder string) (string, error) {
	list, err := os.Open(folder)
	if err != nil {
		return "", err
	}
	defer list.Close()
	return onlyName(list)
}

func lockersOf(uint64) string { return "" }

// place is a lock's name in its folder.
type place struct {
	walker
	dir, name string
}

func (w walker) inFolder(path string, work func(place) error) error {
	if w.guest != "" {
		return fmt.Errorf("%w: the coordinator cannot take its importer's rights on this system; forget the lock, and import it as the coordinator's user or root", fs.ErrPermission)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSymlink {
		return errLink
	}
	return work(place{walker: w, dir: filepath.Dir(path), name: filepath.Base(path)})
}

func (p place) path(name string) string { return filepath.Join(p.dir, name) }

func (p place) look(c *contents, name, inner string) error {
	return p.walker.look(c, p.path(name), inner)
}

// stage writes the whole lock under a spare name. Every lane has to read it, whatever our umask.
func (p place) stage(line, inner string) (name string, err error) {
	name = p.spareName()
	path := p.path(name)
	if inner != "" {
		if err := os.Mkdir(path, 0o755); err != nil {
			return name, err
		}
		_, path = os.Chmod(path, 0o755), filepath.Join(path, inner)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return name, err
	}
	_, err = file.WriteString(line)
	return name, errors.Join(err, file.Chmod(0o644), file.Close())
}

// discard deletes a file or folder that stage made, if it is still there.
func (p place) discard(name, inner string) {
	if name != "" && os.Remove(p.path(name)) != nil && inner != "" {
		_, _ = os.Remove(filepath.Join(p.path(name), inner)), os.Remove(p.path(name))
	}
}
