package spool

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// A job that was running when the service took over still writes to its old folder. Until it ends, the spool has links to those files.

// Written lists the files that a job's keeper has open, or none if it never had one.
func (s Spool) Written(id lease.HoldID) []string {
	if _, err := os.Lstat(s.log(id, protocol.Stdout)); err != nil {
		return nil
	}
	return []string{s.active(id, resultSuffix), s.log(id, protocol.Stdout), s.log(id, protocol.Stderr)}
}

// claim replaces a job's links by copies of their last limit bytes. No keeper may be running.
func (s Spool) claim(id lease.HoldID, limit int64) error {
	for _, path := range s.Written(id) {
		if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSymlink {
			continue
		}
		if err := claimFile(path, limit); err != nil {
			return fmt.Errorf("cannot copy what an inherited job has written: %w", err)
		}
	}
	return nil
}

func claimFile(path string, limit int64) error {
	theirs, err := folders.OpenOwn(path)
	if errors.Is(err, fs.ErrNotExist) {
		return os.Remove(path)
	} else if err != nil {
		return err
	}
	defer theirs.Close()
	size, err := theirs.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return folders.Replace(path, func(w io.Writer) error {
		from := max(0, size-limit)
		if at, ok := w.(io.WriterAt); ok {
			w = io.NewOffsetWriter(at, from)
		}
		_, err := io.Copy(w, io.NewSectionReader(theirs, from, size-from))
		return err
	})
}
