package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	byteOrderMark = "\ufeff"
	largestFile   = 8 << 20
)

// draft is a file, and what it is to become.
type draft struct {
	// path has no link in it.
	path     string
	original string
	existed  bool

	// text lacks the byte order mark, which is in mark.
	mark, text string
	// gone says that there is to be no such file.
	gone bool
	// parts name what has changed in it.
	parts []string
}

func (d *draft) changed() bool {
	if d.gone {
		return d.existed
	}
	return d.mark+d.text != d.original
}

// set changes the text, for the sake of a part.
func (d *draft) set(text, part string) {
	if text != d.text && !slices.Contains(d.parts, part) {
		d.parts = append(d.parts, part)
	}
	d.text = text
}

func lineEndOf(text string) string {
	if strings.Contains(text, "\r\n") {
		return "\r\n"
	}
	return "\n"
}

// drafts are changes to files, which are made together or not at all.
type drafts []*draft

// open gives two names of one file the same draft.
func (all *drafts) open(name string) (*draft, error) {
	path, err := resolve(name)
	if err != nil {
		return nil, err
	}
	for _, d := range *all {
		if d.path == path {
			return d, nil
		}
	}
	d := &draft{path: path}
	d.original, err = readText(path)
	d.existed = err == nil
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	d.text = strings.TrimPrefix(d.original, byteOrderMark)
	d.mark = strings.TrimSuffix(d.original, d.text)
	*all = append(*all, d)
	return d, nil
}

// resolve follows links, even one to a file that has still to be made.
func resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
		return resolved, err
	}
	dir, err := resolve(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	target, err := os.Readlink(path)
	switch {
	case err != nil:
		return filepath.Join(dir, filepath.Base(path)), nil
	case !filepath.IsAbs(target):
		target = filepath.Join(dir, target)
	}
	if target == path {
		return "", errors.New("it is a link to itself")
	}
	return resolve(target)
}

func readText(path string) (string, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", errors.New("it is not a regular file")
	case info.Size() > largestFile:
		return "", fmt.Errorf("it is larger than %d MiB", largestFile>>20)
	}
	data, err := os.ReadFile(path)
	if slices.Contains(data, 0) {
		return "", errors.New("it is not UTF-8 text")
	}
	return string(data), err
}

// save makes the changes. After an error it takes back those that it has made.
func (all drafts) save() error {
	var undo []func() error
	// Removals come last, because a file that is made again has lost its mode and its owner.
	for _, removals := range []bool{false, true} {
		for _, d := range all {
			if !d.changed() || d.gone != removals {
				continue
			}
			if err := d.save(&undo); err != nil {
				for _, step := range slices.Backward(undo) {
					err = errors.Join(err, step())
				}
				return err
			}
		}
	}
	return nil
}

func (d *draft) save(undo *[]func() error) error {
	if d.gone {
		err := os.Remove(d.path)
		if err == nil {
			*undo = append(*undo, func() error { return os.WriteFile(d.path, []byte(d.original), 0o666) })
		}
		return err
	}
	if dir := filepath.Dir(d.path); os.Mkdir(dir, 0o777) == nil {
		*undo = append(*undo, func() error { return os.Remove(dir) })
	}
	// To write in place keeps the file's mode, owner and links.
	file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	*undo = append(*undo, d.restore)
	return overwrite(file, d.mark+d.text)
}

func (d *draft) restore() error {
	if !d.existed {
		return os.Remove(d.path)
	}
	file, err := os.OpenFile(d.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return overwrite(file, d.original)
}

// overwrite truncates last, so that on a full disk there is still room for the old text.
func overwrite(file *os.File, text string) error {
	_, err := file.WriteString(text)
	if err == nil {
		err = file.Truncate(int64(len(text)))
	}
	return errors.Join(err, file.Close())
}
