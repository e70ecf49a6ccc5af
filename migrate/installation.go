package migrate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// The files that tie a store to its place on the disk. The helper moves each to its old name while it writes a new one.
const (
	layoutName      = "layout.json"
	oldLayoutName   = "layout.refresh.json"
	identityPrefix  = ".mac-worker-installation-"
	oldIdentityName = ".mac-worker-anchor-refresh-identity.json"

	layoutVersion      = 2
	supervisionVersion = 3
)

// anchor is an entry of either file.
type anchor struct {
	Path   string `json:"path"`
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
	Kind   int    `json:"kind"`
	Owner  int    `json:"owner"`
	Mode   uint32 `json:"mode"`
}

func (a *anchor) set(f facts) {
	const directory, file = 0o040000, 0o100000
	if a.Device, a.Inode, a.Kind, a.Owner, a.Mode = f.device, f.inode, file, f.owner, uint32(f.mode.Perm()); f.mode.IsDir() {
		a.Kind = directory
	}
}

type layout struct {
	Version int      `json:"version"`
	Root    anchor   `json:"root"`
	File    anchor   `json:"layout_file"`
	Entries []anchor `json:"entries"`
}

type installationIdentity struct {
	Version  int    `json:"version"`
	Key      string `json:"key"`
	NameHash string `json:"root_name_sha256"`
	Parent   anchor `json:"parent"`
	Lock     anchor `json:"lock"`
	Root     anchor `json:"root"`
	Layout   anchor `json:"layout"`
	File     anchor `json:"identity_file"`
}

// parseExactly refuses what it could not write back as it was, so that a refresh drops nothing. These files have only plain ASCII.
func parseExactly[Record any](data []byte) (record Record, err error) {
	if err := json.Unmarshal(data, &record); err != nil {
		return record, err
	}
	if again, _ := json.Marshal(record); !bytes.Equal(again, data) {
		return record, errors.New("it is not canonical, or has keys that dibs does not know")
	}
	return record, nil
}

var errLayoutVersion = fmt.Errorf("dibs knows only layout %d", layoutVersion)

func parseLayout(data []byte) (layout, error) {
	l, err := parseExactly[layout](data)
	if l.Version != layoutVersion && (l.Version != 0 || err == nil) {
		return l, fmt.Errorf("it is of layout %d, and %w", l.Version, errLayoutVersion)
	}
	return l, err
}

// installation is a store's two identity files, and the key that names its lock.
type installation struct {
	key      string
	layout   layout
	identity installationIdentity
}

func (i installation) lockName() string     { return identityPrefix + i.key + ".lock" }
func (i installation) identityName() string { return identityPrefix + i.key + ".json" }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// keys lists those that the helper may use for this store and that have a lock: today's form, the older one, and then any whose identity names this root.
// The older form has the number of the device, which can change at a reboot.
func (s *Store) keys() (keys []string) {
	key := func(label string, numbers ...uint64) string {
		data := []byte("mac-worker-installation-" + label + "\x00")
		for _, n := range append(numbers, s.parent.inode, uint64(len(s.name))) {
			data = binary.BigEndian.AppendUint64(data, n)
		}
		return digest(append(data, s.name...))
	}
	keys = []string{key("v2"), key("v1", s.parent.device)}
	names, _ := s.parent.names(&s.buffer)
	for _, name := range names {
		if strings.HasPrefix(name, identityPrefix) && strings.HasSuffix(name, ".json") {
			found, err := parse(s.parent, name, &s.buffer, parseExactly[installationIdentity])
			if err == nil && name == (installation{key: found.Key}).identityName() && !slices.Contains(keys, found.Key) && s.isNamedBy(found) {
				keys = append(keys, found.Key)
			}
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return !s.parent.has(installation{key: key}.lockName()) })
}

func (s *Store) isNamedBy(i installationIdentity) bool {
	return i.NameHash == digest([]byte(s.name)) && i.Parent.Inode == s.parent.inode && i.Root.Inode == s.root.inode
}

// fault is something wrong with one file.
type fault struct {
	path string
	err  error
}

var errCopy = errors.New("its inodes are not those that it records, so it is a copy, which the helper would not use")

func either[Record any](d *folder, name, oldName string, buffer *[]byte, from func([]byte) (Record, error)) (Record, error) {
	if !d.has(name) && d.has(oldName) {
		name = oldName
	}
	return parse(d, name, buffer, from)
}

// readInstallation returns all that is wrong with it. Inodes are compared, and device numbers are not.
func (s *Store) readInstallation() (i installation, faults []fault) {
	root, parent := s.root.strictly(), s.parent.strictly()
	note := func(path string, err error) bool {
		if err != nil {
			faults = append(faults, fault{path, err})
		}
		return err == nil
	}
	// A copy has other faults too, and they are beside the point.
	if l, err := either(s.root, layoutName, oldLayoutName, &s.buffer, parseLayout); err == nil && l.Root.Inode != root.inode {
		return i, []fault{{".", errCopy}}
	}
	note(".", root.rules.check(root.facts))
	if parent.device != root.device {
		note("..", errors.New("it is on another device than the store"))
	}
	var err error
	if i.layout, err = either(root, layoutName, oldLayoutName, &s.buffer, parseLayout); note(layoutName, err) {
		for _, entry := range i.layout.Entries {
			f, err := root.statPath(entry.Path)
			if err == nil && f.inode != entry.Inode {
				err = errors.New("it is not the one that " + layoutName + " records")
			}
			note(entry.Path, cmp.Or(err, root.rules.check(f)))
		}
	}
	keys := s.keys()
	if len(keys) == 0 {
		note("../"+identityPrefix+"*.lock", errors.New("the store's installation lock is missing"))
		return i, faults
	}
	i.key = keys[max(0, slices.IndexFunc(keys, func(key string) bool { return parent.has(installation{key: key}.identityName()) }))]
	lock, lockFacts, lockErr := parent.openRaw(i.lockName())
	if note("../"+i.lockName(), lockErr) {
		lock.close()
	}
	if i.identity, err = either(parent, i.identityName(), oldIdentityName, &s.buffer, parseExactly[installationIdentity]); err == nil && (i.identity.Version != 1 || !s.isNamedBy(i.identity)) {
		err = errors.New("it is not this store's, or is of an unknown version")
	}
	if note("../"+i.identityName(), err) && lockErr == nil && i.identity.Lock.Inode != lockFacts.inode {
		note("../"+i.lockName(), errors.New("it is not the lock that the installation identity records, so it may keep no helper out"))
	}
	return i, faults
}

func (d *folder) statPath(name string) (facts, error) {
	levels := strings.Split(name, "/")
	if !fs.ValidPath(name) {
		return facts{}, errors.New("it is not inside the store")
	}
	if last := len(levels) - 1; last > 0 {
		in, err := d.descend(levels[:last]...)
		if err != nil {
			return facts{}, err
		}
		defer in.close()
		return in.statPath(levels[last])
	}
	f, err := d.stat(name)
	if f.mode&fs.ModeSymlink != 0 {
		return f, errLink
	}
	return f, err
}

// errLocked is a wait for the installation lock that ran out.
var errLocked = errors.New("another process has the store's installation lock")

// lock takes every installation lock that the store has, so that helpers of either key form are kept out.
func (s *Store) lock(ctx context.Context, patience time.Duration) (unlock func(), err error) {
	var files []*os.File
	unlock = func() {
		for _, file := range files {
			_ = file.Close()
		}
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		keys, locked := s.keys(), true
		for i := 0; i < len(keys) && locked && err == nil; i++ {
			var file *os.File
			if file, _, err = s.parent.openFile(installation{key: keys[i]}.lockName()); err == nil {
				files = append(files, file)
				locked, err = tryLock(file)
			}
		}
		if locked && err == nil {
			return unlock, nil
		}
		if unlock(); err == nil && time.Now().After(deadline) {
			err = errLocked
		}
		if files = nil; cmp.Or(err, ctx.Err()) != nil {
			return nil, cmp.Or(err, ctx.Err())
		}
	}
}

// refresh publishes both files anew. Their new inodes make a helper that has the store open fail its next check.
// Each is drafted in work, which is on the same device, and renamed over the old one, so neither is ever missing.
func (s *Store) refresh(i installation, work *folder, step func(Step)) error {
	like := s.privateFile()
	newLayout, err := work.draft(layoutName, like)
	if err != nil {
		return err
	}
	defer newLayout.Close()
	newIdentity, err := work.draft("identity.json", like)
	if err != nil {
		return err
	}
	defer newIdentity.Close()
	var failure error
	found := func(f facts, err error) facts {
		failure = cmp.Or(failure, err)
		return f
	}
	i.layout.Root.set(s.root.facts)
	i.layout.File.set(found(newLayout.facts()))
	for n, entry := range i.layout.Entries {
		i.layout.Entries[n].set(found(s.root.statPath(entry.Path)))
	}
	i.identity.Parent.set(s.parent.facts)
	i.identity.Lock.set(found(s.parent.stat(i.lockName())))
	i.identity.Root.set(s.root.facts)
	i.identity.Layout.set(found(newLayout.facts()))
	i.identity.File.set(found(newIdentity.facts()))
	if err := cmp.Or(failure, writeJSON(newLayout, i.layout), writeJSON(newIdentity, i.identity)); err != nil {
		return err
	}
	if err := newLayout.place(s.root, layoutName); err != nil {
		return err
	}
	step(RefreshedLayout)
	if err := newIdentity.place(s.parent, i.identityName()); err != nil {
		return err
	}
	// The helper's own upgrade may have been interrupted.
	_, _ = s.root.remove(oldLayoutName), s.parent.remove(oldIdentityName)
	step(RefreshedIdentity)
	return nil
}

// whole reports whether each file records itself, and the identity the layout, as the helper demands.
func (s *Store) whole(i installation) bool {
	layoutFile, err1 := s.root.stat(layoutName)
	identityFile, err2 := s.parent.stat(i.identityName())
	return err1 == nil && err2 == nil && i.layout.File.Inode == layoutFile.inode && i.identity.Layout.Inode == layoutFile.inode && i.identity.File.Inode == identityFile.inode
}

func (s *Store) privateFile() facts {
	return facts{owner: s.root.owner, group: s.root.group, mode: 0o600}
}

func writeJSON[Record any](w io.Writer, record Record) error {
	data, err := json.Marshal(record)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}
