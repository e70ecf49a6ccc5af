// Package migrate takes a host over from the protocol 6 helper, mac-worker, and reads the jobs that it left.
//
// It acts with the rights of the calling process, and no coordinator reads a store for anybody.
// It never changes a job, index, task or log file, and never judges a job finished that the helper has not.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Store is an open host store. It is not safe for concurrent use.
type Store struct {
	// Path is that of its root, absolute and with no links.
	Path string

	name         string
	parent, root *folder
	buffer       []byte
}

// DefaultPath is the helper's own default root.
func DefaultPath() (string, error) {
	data := os.Getenv("XDG_DATA_HOME")
	if !filepath.IsAbs(data) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("cannot find the helper's store: %w", err)
		}
		data = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(data, "mac-worker", "host"), nil
}

// Open writes nothing. It fails for a folder that is plainly no store; Plan says what is wrong with one that is.
func Open(path string) (*Store, error) {
	s, err := open(path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, protocol.Errorf(protocol.NotAllowed, "cannot open the host store %s: %w", path, err).With("run this as the user who runs the helper")
	case err != nil:
		return nil, protocol.Errorf(protocol.NotFound, "there is no host store at %s: %w", path, err).With("give --store the folder that has layout.json, jobs and job-index")
	}
	return s, nil
}

func open(path string) (s *Store, err error) {
	if path, err = filepath.Abs(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	} else if err != nil {
		return nil, err
	}
	s = &Store{Path: path, name: filepath.Base(path)}
	if s.root, err = openFolder(path); err != nil {
		return nil, err
	}
	if !s.root.has(layoutName) && !s.root.has(oldLayoutName) && !s.root.has("job-index") {
		s.root.close()
		return nil, errors.New("it has no " + layoutName)
	}
	if s.parent, err = openFolder(filepath.Dir(path)); err != nil {
		s.root.close()
		return nil, err
	}
	s.parent.path, s.parent.rules = "..", s.root.rules
	return s, nil
}

func (d *folder) has(name string) bool {
	_, err := d.stat(name)
	return err == nil
}

// Close lets go of the store's folders.
func (s *Store) Close() {
	s.root.close()
	s.parent.close()
}

// strictly returns a view of a folder that holds its files to all of the helper's rules.
func (d *folder) strictly() *folder {
	view := *d
	view.rules.strict = true
	return &view
}

// bookkeeping is a folder of the helper's that can be at any level, and is empty at rest.
const bookkeeping = ".mac-worker-rooted-fs"

// walker visits the folders of jobs or of tasks. It tells problem of each name that it cannot go into.
type walker struct {
	ctx    context.Context
	buffer *[]byte
	// wanted passes over a last-level name without opening it. It may be nil.
	wanted  func(name string) bool
	visit   func(*folder)
	problem func(in *folder, name string, err error)
}

var (
	errDotName = errors.New("it has a dot name")
	errNoID    = errors.New("its name is not an id")
)

// walk goes down so many levels from a fixed folder of the root.
func (w walker) walk(in *folder, name string, levels int) {
	d, err := in.enter(name)
	if err != nil {
		if !vanished(err) || in.path == "" {
			w.problem(in, name, err)
		}
		return
	}
	defer d.close()
	if levels == 0 {
		w.visit(d)
		return
	}
	names, err := d.names(w.buffer)
	if err != nil {
		w.problem(in, name, err)
	}
	for _, name := range names {
		switch {
		case w.ctx.Err() != nil:
			return
		case strings.HasPrefix(name, ".") || !utf8.ValidString(name) || unfinishedOperation(name):
			w.problem(d, name, errDotName)
		case levels == 1 && !isID(name):
			w.problem(d, name, errNoID)
		case levels > 1 || w.wanted == nil || w.wanted(name):
			w.walk(d, name, levels-1)
		}
	}
}

// The depth of a job's folder under jobs, and of a task's under tasks.
const (
	jobLevels  = 3
	taskLevels = 2
)

func unfinishedOperation(name string) bool {
	return strings.HasPrefix(name, "remove-") || strings.HasPrefix(name, "replace-")
}
