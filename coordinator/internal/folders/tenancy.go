package folders

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// ErrOccupied means that another coordinator serves this box.
var ErrOccupied = errors.New("a coordinator is already running")

// ErrSucceeded means that the box has become the system service's.
var ErrSucceeded = errors.New("the system service has taken over")

// ErrRemoved means that a folder or the socket has been taken from under the coordinator.
var ErrRemoved = errors.New("was removed or replaced while the coordinator ran")

// Tenancy is one coordinator's exclusive use of a box's folders.
type Tenancy struct {
	Layout
	Listener net.Listener

	locks   []*flock.Flock
	failure *os.File
	// fixtures are what the paths named when they were taken.
	fixtures []fixture
}

type fixture struct {
	path string
	info fs.FileInfo
}

const (
	lockPause = 5 * time.Millisecond
	lockWait  = 20 * time.Second
)

// LockStart makes those who would start a coordinator take turns.
func (l Layout) LockStart(ctx context.Context) (unlock func(), err error) {
	lock := folderLock(l.Journal())
	if _, err := lock.TryLockContext(ctx, lockPause); err != nil {
		return nil, fmt.Errorf("cannot wait for another command that is starting the coordinator: %w", err)
	}
	return func() { _ = lock.Unlock() }, nil
}

// AwaitVacancy locks a folder, once the coordinator that has it has let go.
func AwaitVacancy(ctx context.Context, dir string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := folderLock(dir)
	if _, err := lock.TryLockContext(ctx, lockPause); err != nil {
		return nil, fmt.Errorf("cannot lock %s: a coordinator has it and does not stop; find that one with fuser and end it: %w", dir, err)
	}
	return func() { _ = lock.Unlock() }, nil
}

// Answers reports whether something listens on the socket.
func (l Layout) Answers(ctx context.Context) bool {
	conn, err := l.Run.Dial(ctx)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// Occupy locks the folders and opens the socket. It waits for a coordinator that is on its way out.
func (l Layout) Occupy(ctx context.Context) (*Tenancy, error) {
	t := &Tenancy{Layout: l}
	if err := t.occupy(ctx); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Tenancy) occupy(ctx context.Context) error {
	if err := t.MakeRun(); err != nil {
		return err
	}
	if err := t.lock(ctx, string(t.Run)); err != nil {
		return err
	}
	if err := t.Intact(); err != nil {
		return err
	}
	if err := mkdirPrivate(t.Data); err != nil {
		return fmt.Errorf("cannot make the data folder: %w", err)
	}
	if err := t.lock(ctx, t.Data); err != nil {
		return err
	}
	if err := t.reserveFailureFile(); err != nil {
		return fmt.Errorf("cannot write to the run folder: %w", err)
	}
	if err := os.Remove(t.Run.Socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return protocol.Errorf(protocol.Failed, "cannot replace the last coordinator's socket: %w", err).With("no coordinator uses it; have its owner, or root, remove it")
	}
	err := withoutUmask(func() (err error) {
		t.Listener, err = t.Run.Listen()
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot open the socket: %w", err)
	}
	return errors.Join(t.Pin(t.Run.Socket()), t.Pin(t.Journal()), t.Pin(t.Run.Lifelines()))
}

func (t *Tenancy) lock(ctx context.Context, dir string) error {
	lock := folderLock(dir)
	for deadline := time.Now().Add(lockWait); ; time.Sleep(lockPause) {
		switch locked, err := lock.TryLock(); {
		case err != nil:
			return fmt.Errorf("cannot lock %s: %w", dir, err)
		case locked:
			t.locks = append(t.locks, lock)
			return t.Pin(dir)
		case t.Answers(ctx):
			return fmt.Errorf("%w at %s", ErrOccupied, t.Run.Socket())
		case ctx.Err() != nil || time.Now().After(deadline):
			return fmt.Errorf("cannot lock %s: a process that does not answer at %s has it; find that one with fuser and end it", dir, t.Run.Socket())
		}
	}
}

// reserveFailureFile takes the file's space now, because the failure to record may be a full disk.
func (t *Tenancy) reserveFailureFile() error {
	_ = os.Remove(t.Run.FailureFile())
	return withoutUmask(func() (err error) {
		if t.failure, err = os.OpenFile(t.Run.FailureFile(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err == nil {
			_, err = t.failure.Write(bytes.Repeat([]byte{' '}, protocol.LongestNote))
		}
		return err
	})
}

// RecordFailure leaves the cause of an exit where the next command will show it.
func (t *Tenancy) RecordFailure(cause error) {
	text := strings.Join(append([]string{cause.Error()}, protocol.AsError(cause, protocol.Failed).Remedies...), "; ")
	_, _ = t.failure.WriteAt([]byte(text[:min(len(text), protocol.LongestNote)]), 0)
}

// Pin makes Intact check that path goes on naming the same file.
func (t *Tenancy) Pin(path string) error {
	info, err := os.Stat(path)
	if err == nil {
		t.fixtures = append(t.fixtures, fixture{filepath.Clean(path), info})
	}
	return err
}

// Intact fails once a folder or the socket has been removed or replaced. From
// then on writes are not durable, and a second coordinator could start.
func (t *Tenancy) Intact() error {
	if t.Run == protocol.SharedEndpoint && protocol.Locate("") != t.Run {
		return ErrSucceeded
	}
	for _, f := range t.fixtures {
		if now, err := os.Stat(f.path); errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(now, f.info) {
			return fmt.Errorf("%s %w", f.path, ErrRemoved)
		}
	}
	return nil
}

// Close lets the next coordinator in. The socket's file stays, and refuses connections.
func (t *Tenancy) Close() {
	if t.Listener != nil {
		_ = t.Listener.Close()
	}
	if t.failure != nil {
		_ = t.failure.Close()
	}
	for _, lock := range t.locks {
		_ = lock.Unlock()
	}
}
