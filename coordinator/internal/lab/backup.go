package lab

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

// Backup writes the store to a file. It replaces nothing but an earlier backup of this box.
func (l *Link) Backup(ctx context.Context, path string) (*protocol.Backup, error) {
	conn, err := l.online()
	if err != nil {
		return nil, err
	}
	if old, err := openArchive(path, backupKind); err == nil {
		if _ = old.file.Close(); old.Box.ID != l.Identity().ID {
			return nil, protocol.Errorf(protocol.InvalidRequest, "will not replace %s: it is the backup of another box, %s", path, old.Box.Name).With("name a new file")
		}
	} else if info, _ := os.Stat(path); info != nil && (info.Size() > 0 || !info.Mode().IsRegular()) {
		return nil, protocol.Errorf(protocol.InvalidRequest, "will not replace %s: %w", path, err).With("name a new file")
	}
	h := header{Kind: backupKind, Taken: time.Now().UTC(), Box: l.Identity()}
	if l.Shared() {
		h.Membership = *l.membership.Load()
	}
	report := &protocol.Backup{Path: path, Box: h.Box.Name, Taken: h.Taken}
	if err := writeArchive(path, h, counted(store.Export(ctx, conn.Client, store.Agreed), report)); err != nil {
		return nil, fileFailure("write", path, err)
	}
	return report, nil
}

func counted(records store.Records, report *protocol.Backup) store.Records {
	return func(yield func(store.Record, error) bool) {
		for record, err := range records {
			report.History += order(record.Ended())
			if report.Holds += order(record.Claim()); !yield(record, err) {
				return
			}
		}
	}
}

func fileFailure(verb, path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == path {
		err = pathErr.Err
	}
	code := protocol.Failed
	if errors.Is(err, store.ErrUnreachable) {
		code = protocol.Unavailable
	}
	failure := protocol.Errorf(code, "cannot %s %s: %w", verb, path, err)
	if errors.Is(err, fs.ErrPermission) {
		failure = failure.With("the coordinator opens the file, so its user must be allowed to; to see who that is:  dibs doctor")
	}
	return failure
}

const scheduledPrefix = "scheduled-"

func (l *Link) snapshot(ctx context.Context, prefix string) (*protocol.Backup, error) {
	if err := os.MkdirAll(l.Folders.Snapshots(), 0o700); err != nil {
		return nil, err
	}
	return l.Backup(ctx, filepath.Join(l.Folders.Snapshots(), prefix+time.Now().UTC().Format("20060102T150405.000")+".dibs"))
}

// scheduled lists the scheduled backups, newest first.
func (l *Link) scheduled() (paths []string) {
	files, _ := os.ReadDir(l.Folders.Snapshots())
	for _, file := range slices.Backward(files) {
		if strings.HasPrefix(file.Name(), scheduledPrefix) {
			paths = append(paths, filepath.Join(l.Folders.Snapshots(), file.Name()))
		}
	}
	return paths
}

// snapshotIfDue runs on every box, because the one that survives may have no vote.
func (l *Link) snapshotIfDue(ctx context.Context) {
	// In the middle of a move, the connection is still to the store that the box is leaving.
	if l.moving.lock(ctx) != nil {
		return
	}
	l.moving.unlock()
	every, paths := l.Config.Lab.SnapshotEvery, l.scheduled()
	if _, err := l.online(); err != nil || every == 0 {
		return
	}
	if len(paths) > 0 {
		if info, err := os.Stat(paths[0]); err == nil && time.Since(info.ModTime()).Abs() < every {
			return
		}
	}
	if _, err := l.snapshot(ctx, scheduledPrefix); err != nil {
		if ctx.Err() == nil {
			l.Log.Warn("the scheduled backup failed", "error", err)
		}
		return
	}
	for _, old := range paths[min(len(paths), l.Config.Lab.SnapshotKeep-1):] {
		_ = os.Remove(old)
	}
}
