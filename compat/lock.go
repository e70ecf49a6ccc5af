package compat

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// contents is a lock as the file system gave it.
type contents struct {
	present bool
	// trouble says why a lock that is there, or may be, could not be read.
	trouble string
	data    []byte
	locked  bool
	folder  bool
	owner   lease.UserID
	// instance tells a file, folder or link from one that is made in its place.
	instance string
	inode    uint64
	origin
}

// Sighting is one look at a lock.
type Sighting struct {
	// Present is false where there is no lock. The verdict then means nothing.
	Present bool
	Line    Line
	Ruling

	// Digest names the file's bytes. Stamp also changes when they are written anew, or locked.
	Digest, Stamp string
	// Modified and Owner are zero for a file that could not be read.
	Modified time.Time
	Owner    lease.UserID
	// Folder marks a lock that is a folder, with the line in a file inside.
	Folder bool
}

// Blocks reports whether the lock keeps others off its card.
func (s Sighting) Blocks() bool { return s.Present && s.Verdict != lease.Dead }

// Pin returns what to remember of a line that was matched to a live process.
func (s Sighting) Pin() (lease.Pin, bool) {
	return lease.Pin{Claim: s.Line.claim(), Process: s.Process}, s.Rule == BirthsAgree
}

// Digest names a line, as Sighting.Digest does. Line ends and blank lines make no difference to it.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n"))))
	return hex.EncodeToString(sum[:12])
}

// ErrChanged means that the lock was not as last seen, and has been left as it is.
var ErrChanged = errors.New("somebody else has written the lock")

// Lock is a lock's path, used with one user's rights. It is not safe for concurrent use.
type Lock struct {
	path  string
	files *files

	// last is the latest sighting of a readable file, and the rest is how it came about.
	last    Sighting
	dialect lease.Dialect
	judged  time.Time
	wasOwn  bool
	// overdue gets the ruling that did not come in time.
	overdue chan Ruling
}

// Open prepares to use the lock at an absolute path with no more rights than user has.
// group serves a user who has no account. With no user, the caller's own rights apply.
func Open(path string, user lease.UserID, group lease.GroupID) *Lock {
	return &Lock{path: path, files: newFiles(user, group)}
}

// Close ends the use of the lock.
func (l *Lock) Close() { l.files.close() }

// Look reads and judges the lock. It returns promptly, even from a file system that hangs.
func (l *Lock) Look(s Setting) Sighting {
	c := l.files.read(l.path, s.Dialect.File)
	switch {
	case c.trouble != "":
		return Sighting{Present: true, Ruling: Unreadable.says(lease.Undecidable, "%s", c.trouble), Digest: Digest(c.trouble), Stamp: Digest(c.trouble + c.instance), Folder: c.folder}
	case !c.present:
		return Sighting{Ruling: NoLock.says(lease.Undecidable, "there is no such file")}
	case s.Dialect.Flock && !c.locked:
		return Sighting{Ruling: NoLock.says(lease.Undecidable, "nobody holds a lock on the file, which stays on disk when it is free")}
	}

	sighting := Sighting{Present: true, Digest: Digest(string(c.data)), Modified: c.written, Owner: c.owner, Folder: c.folder}
	if c.locked && s.NameLockers {
		c.instance += lockersOf(c.inode)
	}
	sighting.Stamp = Digest(fmt.Sprint(sighting.Digest, c.written.UnixNano(), c.locked, c.instance))
	same := sighting.Stamp == l.last.Stamp && s.Dialect == l.dialect
	own := slices.Contains(s.Own, sighting.Digest)
	// Death is final, though the pid may be recycled later. A doubt about it takes a search of /proc, so it stands for a moment.
	doubted := l.last.Rule == CutShort || l.last.Rule == PIDBoundary
	if same && !own && (l.last.Verdict == lease.Dead || doubted && time.Since(l.judged) < 250*time.Millisecond) {
		return l.last
	}
	if sighting.Line = l.last.Line; own {
		sighting.Line = Line{}
	} else if !same || l.wasOwn {
		sighting.Line = parseIn(s.Dialect, c.data)
	}
	switch {
	case c.locked:
		sighting.Ruling = OSLock.says(lease.Alive, "a process holds a lock on the file")
	case own:
		sighting.Ruling = OwnLine.says(lease.Undecidable, "it has the line that dibs wrote")
	default:
		sighting.Ruling = l.judgePromptly(sighting.Line, c.origin, s)
	}
	l.last, l.dialect, l.judged, l.wasOwn = sighting, s.Dialect, time.Now(), own
	return sighting
}

// judgePromptly gives up on a process whose files in /proc do not answer, and does not try again until they have.
func (l *Lock) judgePromptly(line Line, from origin, s Setting) Ruling {
	const patience = 2 * time.Second
	stuck := Unreadable.says(lease.Undecidable, "/proc does not answer for the process that it names")
	stuck.PIDExists = true
	if l.overdue != nil && len(l.overdue) == 0 {
		return stuck
	}
	ruled := make(chan Ruling, 1)
	go func() { ruled <- judge(line, from, s) }()
	select {
	case ruling := <-ruled:
		l.overdue = nil
		return ruling
	case <-time.After(patience):
		l.overdue = ruled
		return stuck
	}
}

func parseIn(dialect lease.Dialect, data []byte) Line {
	if dialect.Pattern == "" {
		return Parse(data, nil)
	}
	pattern, err := regexp.Compile("(?im)" + dialect.Pattern)
	if err != nil {
		return Line{Flaw: "the configured pattern is wrong: " + err.Error()}
	}
	return Parse(data, pattern)
}

// Change is a write to a lock.
type Change struct {
	// From is the lock as it was last seen, and To the new line. An empty To removes the lock.
	From Sighting
	To   string
	// Keep moves the old line to FILE.displaced, because it was not ours to delete.
	Keep bool
	// File is the name of the line's file, in a lock that is a folder.
	File string
}

// Write makes the change whole or not at all. If the lock is no longer as it was seen, it returns ErrChanged.
func (l *Lock) Write(change Change) error {
	if err := l.files.write(l.path, change); err != nil {
		return fmt.Errorf("cannot write %s: %w", l.path, err)
	}
	return nil
}

// CheckWritable reports whether a line could be written, and leaves the lock alone.
func (l *Lock) CheckWritable() error {
	if err := l.files.rehearse(l.path); err != nil {
		return fmt.Errorf("cannot write beside %s: %w", l.path, err)
	}
	return nil
}
