//go:build unix

package service

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// place copies this program, so that root never runs one that its builder can replace.
func place(to string) error {
	self, err := os.Executable()
	var program []byte
	if err == nil {
		program, err = os.ReadFile(self)
	}
	if err != nil {
		return fmt.Errorf("cannot read this program: %w", err)
	}
	return replace(to, program, 0o755)
}

// replace also works on a program that is running.
func replace(path string, content []byte, mode os.FileMode) error {
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	_ = os.Remove(draft)
	// Whatever the umask, each user's jobs have to reach the program.
	if os.Mkdir(filepath.Dir(path), 0o755) == nil {
		_ = os.Chmod(filepath.Dir(path), 0o755)
	}
	err := os.WriteFile(draft, content, mode)
	if err == nil {
		err = errors.Join(os.Chmod(draft, mode), os.Rename(draft, path))
	}
	if err != nil {
		_ = os.Remove(draft)
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
