//go:build unix

// Package takeover moves a box between the coordinators that users' commands start and the system service.
//
// It runs as root and reads what ordinary users have written, so nothing that it copies may name a right that its writer lacks.
package takeover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

var shared = folders.Layout{Run: protocol.SharedEndpoint}

// Begin makes the box the service's, and brings over the holds, waiters, watched locks and drain.
// It does so only once: afterwards, nothing that a user writes to the shared folder counts.
func Begin(ctx context.Context) error {
	if _, err := os.Stat(protocol.ServiceMark); err == nil {
		return nil
	}
	service := folders.Service()
	// From here on, clients look in the new folder, and a coordinator in the old one stops by itself.
	if err := service.MakeRun(); err != nil {
		return err
	}
	if info, err := os.Lstat(string(shared.Run)); err == nil && info.IsDir() {
		unlock, err := folders.AwaitVacancy(ctx, string(shared.Run))
		if err != nil {
			return err
		}
		defer unlock()
		if err := carry(shared.Journal(), service.Journal(), anyOwner); err != nil {
			return err
		}
		// Were they left, they would come back to life if the service were uninstalled.
		if _, err := folders.SetAside(shared.Journal()); err != nil {
			return err
		}
	}
	// Whatever the umask, every user has to see the mark.
	home := filepath.Dir(protocol.ServiceMark)
	return errors.Join(os.MkdirAll(home, 0o755), os.Chmod(home, 0o755), os.WriteFile(protocol.ServiceMark, nil, 0o644))
}

// End hands the live work back to the shared folder, once the service has stopped. The service's data stays where it is.
func End(ctx context.Context) error {
	// The keepers of runs from before the service have put their entries back there, whatever has become of those holds since.
	if _, err := os.Stat(protocol.ServiceMark); err == nil {
		if _, err := folders.SetAside(shared.Journal()); err != nil {
			return err
		}
	}
	service := folders.Service()
	if err := errors.Join(service.MakeRun(), shared.MakeRun(), os.MkdirAll(folders.FormerLifelines, 0o755), os.Chmod(folders.FormerLifelines, 0o755)); err != nil {
		return err
	}
	unlock, err := folders.AwaitVacancy(ctx, string(service.Run))
	if err != nil {
		return err
	}
	defer unlock()
	if err := errors.Join(carry(service.Journal(), shared.Journal(), anyOwner), carry(service.KeptJournal(), shared.Journal(), anyOwner)); err != nil {
		return err
	}
	// A lock cannot be copied, nor renamed to another file system.
	lifelines, err := os.ReadDir(service.Run.Lifelines())
	for _, file := range lifelines {
		err = errors.Join(err, os.Rename(filepath.Join(service.Run.Lifelines(), file.Name()), filepath.Join(folders.FormerLifelines, file.Name())))
	}
	if err != nil {
		return fmt.Errorf("cannot keep the lifelines of running work: %w", err)
	}
	_, err = folders.SetAside(service.KeptJournal())
	if err = errors.Join(err, os.Remove(protocol.ServiceMark)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(string(service.Run))
}

// carry copies the journal entries that to lacks. Each keeps its owner, which is all that a coordinator believes of whose it is.
func carry(from, to string, owner uid) error {
	source, err := openFolder(from, owner)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenRoot(to)
	if err != nil {
		return err
	}
	defer target.Close()
	files, err := fs.ReadDir(source.FS(), ".")
	for i := 0; i < len(files) && err == nil; i++ {
		name := files[i].Name()
		if _, absent := target.Lstat(name); absent == nil || !files[i].Type().IsRegular() {
			continue
		}
		const largestEntry = 4 << 20
		var writer uid
		if writer, err = source.copyFile(name, target, name, largestEntry); err == nil {
			err = errors.Join(target.Chmod(name, 0o644), target.Lchown(name, int(writer), -1))
		}
		if errors.Is(err, errForeign) || errors.Is(err, syscall.EFBIG) {
			err = nil
		}
	}
	if err != nil {
		return fmt.Errorf("cannot copy the journal in %s: %w", from, err)
	}
	return nil
}
