package migrate

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"
)

// facts are what the file system says of a file.
type facts struct {
	device, inode uint64
	owner, group  int
	// mode has the type and the permissions.
	mode     fs.FileMode
	links    uint64
	size     int64
	modified time.Time
}

// rules say what a file of a store must be like.
type rules struct {
	owner  int
	device uint64
	// strict adds the helper's own demands, which a copy need not meet.
	strict bool
}

var errLink = errors.New("it is a link, which is never followed")

func (r rules) check(f facts) error {
	switch {
	case f.owner != r.owner:
		return fmt.Errorf("it belongs to uid %d, and the store to uid %d", f.owner, r.owner)
	case !r.strict:
	case f.mode.Perm()&0o077 != 0:
		return fmt.Errorf("its mode, %04o, lets other users in", f.mode.Perm())
	case f.device != r.device:
		return errors.New("it is on another device than the store")
	case f.mode.IsRegular() && f.links > 1:
		return fmt.Errorf("it has %d hard links", f.links)
	}
	return nil
}

// read returns a record, which is valid until buffer is next used.
func (d *folder) read(name string, buffer *[]byte) ([]byte, error) {
	file, f, err := d.openRaw(name)
	if err != nil {
		return nil, err
	}
	defer file.close()
	if f.size > largestRecord {
		return nil, fmt.Errorf("it has %d bytes, and a record at most %d", f.size, largestRecord)
	}
	// A record is replaced whole, and never written in place, so its size stands.
	*buffer = slices.Grow((*buffer)[:0], int(f.size))[:f.size]
	_, err = io.ReadFull(file, *buffer)
	return *buffer, err
}

func parse[Record any](d *folder, name string, buffer *[]byte, from func([]byte) (Record, error)) (record Record, err error) {
	data, err := d.read(name, buffer)
	if err != nil {
		return record, err
	}
	return from(data)
}

// descend opens a folder some levels down.
func (d *folder) descend(names ...string) (*folder, error) {
	next, err := d.enter(names[0])
	if err != nil || len(names) == 1 {
		return next, err
	}
	defer next.close()
	return next.descend(names[1:]...)
}

// draft is a new file that has no place yet.
type draft struct {
	*os.File
	in   *folder
	name string
}

// place makes the draft durable, and renames it over whatever has that name.
func (n draft) place(to *folder, name string) error {
	if err := errors.Join(n.Sync(), n.Close()); err != nil {
		return err
	}
	return n.in.rename(n.name, to, name)
}

// replace writes a small file whole, or not at all.
func (d *folder) replace(name string, data []byte, like facts) error {
	n, err := d.draft(name, like)
	if err != nil {
		return err
	}
	defer n.Close()
	if _, err := n.Write(data); err != nil {
		return err
	}
	return n.place(d, name)
}

// vanished is true of a name that was listed, and that the helper has since removed.
func vanished(err error) bool { return errors.Is(err, fs.ErrNotExist) }
