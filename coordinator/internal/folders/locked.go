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

// ErrTakenOver means that the box has become the system service's.
var ErrTakenOver = errors.New("the system service has taken over")

// ErrRemoved means that a folder or the socket has been taken from under the coordinator.
var ErrRemoved = errors.New("was removed or replaced while the coordinator ran")

// Locked is a box's folders while one coordinator has them to itself.
type Locked struct {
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
func (l Layout) Occupy(ctx context.Context) (*Locked, error) {
	locked := &Locked{Layout: l}
	if err := locked.occupy(ctx); err != nil {
		locked.Close()
		return nil, err
	}
	return locked, nil
}

func (l *Locked) occupy(ctx context.Context) error {
	if err := l.MakeRun(); err != nil {
		return err
	}
	if err := l.lock(ctx, string(l.Run)); err != nil {
		return err
	}
	if err := l.Intact(); err != nil {
		return err
	}
	if err := mkdirPrivate(l.Data); err != nil {
		return fmt.Errorf("cannot make the data folder: %w", err)
	}
	if err := l.lock(ctx, l.Data); err != nil {
		return err
	}
	if err := l.reserveFailureFile(); err != nil {
		return fmt.Errorf("cannot write to the run folder: %w", err)
	}
	if err := os.Remove(l.Run.Socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return protocol.Errorf(protocol.Failed, "cannot replace the last coordinator's socket: %w", err).With("no coordinator uses it; have its owner, or root, remove it")
	}
	err := withoutUmask(func() (err error) {
		l.Listener, err = l.Run.Listen()
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot open the socket: %w", err)
	}
	return errors.Join(l.Pin(l.Run.Socket()), l.Pin(l.Journal()), l.Pin(l.Run.Lifelines()))
}

func (l *Locked) lock(ctx context.Context, dir string) error {
	lock := folderLock(dir)
	for deadline := time.Now().Add(lockWait); ; time.Sleep(lockPause) {
		switch locked, err := lock.TryLock(); {
		case err != nil:
			return fmt.Errorf("cannot lock %s: %w", dir, err)
		case locked:
			l.locks = append(l.locks, lock)
			return l.Pin(dir)
		case l.Answers(ctx):
			return fmt.Errorf("%w at %s", ErrOccupied, l.Run.Socket())
		case ctx.Err() != nil || time.Now().After(deadline):
			return fmt.Errorf("cannot lock %s: a process that does not answer at %s has it; find that one with fuser and end it", dir, l.Run.Socket())
		}
	}
}

// reserveFailureFile takes the file's space now, because the failure to record may be a full disk.
func (l *Locked) reserveFailureFile() error {
	_ = os.Remove(l.Run.FailureFile())
	return withoutUmask(func() (err error) {
		if l.failure, err = os.OpenFile(l.Run.FailureFile(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err == nil {
			_, err = l.failure.Write(bytes.Repeat([]byte{' '}, protocol.LongestNote))
		}
		return err
	})
}

// RecordFailure leaves the cause of an exit where the next command will show it.
func (l *Locked) RecordFailure(cause error) {
	text := strings.Join(append([]string{cause.Error()}, protocol.AsError(cause, protocol.Failed).Remedies...), "; ")
	_, _ = l.failure.WriteAt([]byte(text[:min(len(text), protocol.LongestNote)]), 0)
}

// Pin makes Intact check that path goes on naming the same file.
func (l *Locked) Pin(path string) error {
	info, err := os.Stat(path)
	if err == nil {
		l.fixtures = append(l.fixtures, fixture{filepath.Clean(path), info})
	}
	return err
}

// Intact fails once a folder or the socket has been removed or replaced. From
// then on writes are not durable, and a second coordinator could start.
func (l *Locked) Intact() error {
	if l.Run == protocol.SharedEndpoint && protocol.Locate("") != l.Run {
		return ErrTakenOver
	}
	for _, f := range l.fixtures {
		if now, err := os.Stat(f.path); errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(now, f.info) {
			return fmt.Errorf("%s %w", f.path, ErrRemoved)
		}
	}
	return nil
}

// Close lets the next coordinator in. The socket's file stays, and refuses connections.
func (l *Locked) Close() {
	if l.Listener != nil {
		_ = l.Listener.Close()
	}
	if l.failure != nil {
		_ = l.failure.Close()
	}
	for _, lock := range l.locks {
		_ = lock.Unlock()
	}
}
