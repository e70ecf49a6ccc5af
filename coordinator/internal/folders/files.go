package folders

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Replace makes a private file whole and durable, or leaves the old one as it was.
func Replace(path string, fill func(io.Writer) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".")
	if err != nil {
		return &fs.PathError{Op: "create", Path: path, Err: errors.Unwrap(err)}
	}
	if err = errors.Join(fill(draft), draft.Sync(), draft.Close()); err == nil {
		err = rename(draft.Name(), path)
	}
	if err != nil {
		_ = os.Remove(draft.Name())
		return err
	}
	syncFolder(filepath.Dir(path))
	return nil
}

// WriteJSON replaces a file with a value.
func WriteJSON[Value any](path string, value Value) error {
	return Replace(path, func(w io.Writer) error { return json.NewEncoder(w).Encode(value) })
}

// DisplacedName is what to call a folder that is being displaced.
func DisplacedName(dir string) string {
	return dir + ".displaced-" + time.Now().UTC().Format("20060102T150405.000")
}

// SetAside renames a folder that is being displaced, and returns its new path, or "" if there is none.
func SetAside(dir string) (string, error) {
	aside := DisplacedName(dir)
	switch err := rename(dir, aside); {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", fmt.Errorf("cannot set displaced data aside: %w", err)
	}
	syncFolder(filepath.Dir(dir))
	return aside, nil
}

// syncFolder makes a rename durable, on the file systems that can.
func syncFolder(dir string) {
	if folder, err := os.Open(dir); err == nil {
		_, _ = folder.Sync(), folder.Close()
	}
}
