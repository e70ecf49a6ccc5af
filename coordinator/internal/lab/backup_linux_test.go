package lab

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
)

func TestNoBackupIsTakenOfAStoreThatIsBeingLeft(t *testing.T) {
	layout, err := folders.Locate(t.TempDir())
	if err = errors.Join(err, os.MkdirAll(layout.Data, 0o700)); err != nil {
		t.Fatal(err)
	}
	settings := config.Config{StoreQuota: config.GiB}
	settings.Lab.SnapshotEvery, settings.Lab.SnapshotKeep = time.Hour, 2
	l, err := Open(Options{Folders: layout, Config: settings, Log: slog.New(slog.NewTextHandler(t.Output(), nil))}, folders.Identity{})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if _, err := l.Connect(t.Context(), time.Minute); err != nil {
		t.Fatal(err)
	}

	err = l.move(t.Context(), func(*membership) error {
		brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		l.snapshotIfDue(brief)
		return nil
	})
	during := len(l.scheduled())
	if l.snapshotIfDue(t.Context()); err != nil || during != 0 || len(l.scheduled()) != 1 {
		t.Fatalf("there were %d backups during the move and %d after it, want 0 and 1; the move gave %v", during, len(l.scheduled()), err)
	}
}
