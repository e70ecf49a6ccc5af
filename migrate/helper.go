package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// helper is the place of the old helper's program.
type helper struct {
	in         *folder
	path, name string
}

// standInMark begins the script that answers for it.
const standInMark = "#!/bin/sh\n# dibs answers here in place of the protocol 6 helper. dibs migrate rollback puts that back.\n"

// openHelper takes the path that is named or, failing that, the one on record. With neither it returns nil.
func openHelper(p promotion, named string) (*helper, error) {
	recorded := p.Helper
	if p.Stage == rolledBack {
		recorded = ""
	}
	path := cmp.Or(named, recorded)
	if path == "" {
		return nil, nil
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	h := &helper{path: filepath.Join(dir, filepath.Base(path)), name: filepath.Base(path)}
	if err == nil && recorded != "" && h.path != recorded {
		return nil, protocol.Errorf(protocol.InvalidRequest, "this store's helper is on record as %s", recorded).With("leave out --helper or, first:  dibs migrate rollback")
	}
	if err == nil {
		h.in, err = openFolder(dir)
	}
	if err != nil {
		return nil, protocol.Errorf(protocol.InvalidRequest, "cannot find the helper %s: %w", path, err)
	}
	return h, nil
}

// checkNamed keeps root from replacing whatever program the store's user has put on record.
func (s *Store) checkNamed(h *helper, named string) error {
	if h == nil || named != "" || os.Geteuid() == s.root.owner || h.in.owner == s.root.owner {
		return nil
	}
	return protocol.Errorf(protocol.NotAllowed, "the store's record names the helper %s, in a folder that is not the store's user's", h.path).With("if that is right, repeat it with --helper")
}

func (h *helper) close() { h.in.close() }

func (h *helper) asideName() string { return h.name + ".v6" }

// open follows a link, which an installer may well have put there. The link itself is what is set aside.
func (h *helper) open(name string) (*os.File, error) {
	path := filepath.Join(filepath.Dir(h.path), name)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return nil, cmp.Or(errors.Unwrap(err), errors.New("it is not a program"))
	}
	return os.Open(path)
}

func (h *helper) replaced() bool {
	file, err := h.open(h.name)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(standInMark))))
	return string(start) == standInMark
}

func (h *helper) checksum(name string) (string, error) {
	file, err := h.open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return checksum(file, nil)
}

// setAside reports whether the helper has its second name already.
func (h *helper) setAside() bool {
	current, err1 := h.in.stat(h.name)
	aside, err2 := h.in.stat(h.asideName())
	return err1 == nil && err2 == nil && current.inode == aside.inode
}

func (h *helper) checkReplaceable() error {
	file, err := h.open(h.name)
	if err != nil {
		return protocol.Errorf(protocol.InvalidRequest, "cannot replace the helper %s: %w", h.path, err).With("give --helper the installed program, which is usually ~/.local/bin/worker")
	}
	defer file.Close()
	self, _ := os.Executable()
	ours, _ := os.Stat(self)
	if theirs, _ := file.Stat(); os.SameFile(ours, theirs) {
		return protocol.Errorf(protocol.InvalidRequest, "%s is dibs itself, and not the old helper", h.path)
	}
	if h.in.has(h.asideName()) && !h.setAside() {
		return protocol.Errorf(protocol.InvalidRequest, "the helper would be set aside as %s.v6, and another file has that name", h.path).With("move that file away")
	}
	return nil
}

// replace leaves no moment without a program there.
func (h *helper) replace(answer []string, step func(Step)) error {
	if len(answer) == 0 {
		return errors.New("no command was given to answer for the helper")
	}
	like, err := h.in.stat(h.name)
	if err == nil && !h.setAside() {
		err = h.in.link(h.name, h.asideName())
	}
	if err != nil {
		return fmt.Errorf("cannot set %s aside: %w", h.path, err)
	}
	step(SetHelperAside)
	script := standInMark + "exec"
	for _, word := range answer {
		script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	like.mode = like.mode&0o755 | 0o500
	if err := h.in.replace(h.name, []byte(script+" \"$@\"\n"), like); err != nil {
		return fmt.Errorf("cannot replace %s: %w", h.path, err)
	}
	step(ReplacedHelper)
	return nil
}

func (h *helper) restore() error {
	switch {
	case h.replaced():
		return h.in.rename(h.asideName(), h.in, h.name)
	case h.setAside():
		return h.in.remove(h.asideName())
	default:
		return nil
	}
}
