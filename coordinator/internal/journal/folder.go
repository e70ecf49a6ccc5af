package journal

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dibs-gpu/dibs/lease"
)

const (
	format       = 1
	largestEntry = 4 << 20
)

// folder has one file for each entry. Other users may write to it, so names are resolved without leaving it.
type folder struct{ root *os.Root }

func openFolder(dir string) (folder, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return folder{}, fmt.Errorf("cannot open the journal: %w", err)
	}
	return folder{root}, nil
}

func (f folder) list() ([]fs.DirEntry, error) {
	files, err := fs.ReadDir(f.root.FS(), ".")
	if err != nil {
		return nil, fmt.Errorf("cannot read the journal in %s: %w", f.root.Name(), err)
	}
	return files, nil
}

func (f folder) write(name string, data []byte) error {
	draft := name + "." + rand.Text()
	file, err := f.root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err == nil {
		_, err = file.Write(data)
		err = errors.Join(err, file.Chmod(0o644), file.Close())
	}
	if err == nil {
		err = f.root.Rename(draft, name)
	}
	if err != nil {
		_ = f.unlink(draft)
		return fmt.Errorf("cannot write to the journal in %s: %w", f.root.Name(), err)
	}
	return nil
}

func (f folder) remove(name string) error {
	if err := f.unlink(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot remove from the journal in %s: %w", f.root.Name(), err)
	}
	return nil
}

// facts are those of an entry's file.
type facts struct {
	fs.FileInfo
	owner lease.UserID
}

// read decodes a file into entry, whose format lands in version. It returns the facts of the very file that it read, if it could open one.
func (f folder) read(name string, entry any, version *int) (found *facts, err error) {
	var info fs.FileInfo
	file, err := f.root.OpenFile(name, readFlags, 0)
	if err == nil {
		defer file.Close()
		info, err = file.Stat()
	}
	if err == nil {
		if found = (&facts{info, ownerOf(file, info)}); !info.Mode().IsRegular() {
			err = errors.New("it is not a regular file")
		}
	}
	if err == nil {
		err = json.NewDecoder(io.LimitReader(file, largestEntry)).Decode(entry)
	}
	if err == nil && *version != format {
		err = fmt.Errorf("unknown format %d", *version)
	}
	if err != nil {
		return found, fmt.Errorf("cannot read %s: %w", filepath.Join(f.root.Name(), name), err)
	}
	return found, nil
}
