package migrate

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
)

// The file of checksums has a heading, and then for each file its SHA-256, a space, and its path as a Go string.
const (
	checksumsName    = "checksums"
	checksumsHeading = "dibs checksums 1"
	// unread stands for the checksum of what is never opened: a link, a device, or another user's file.
	unread = "unread"
)

func checksum(file io.Reader, buffer []byte) (string, error) {
	hash := sha256.New()
	_, err := io.CopyBuffer(hash, file, buffer)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// archiveFiles hashes every file of every job, the index, and the records of the tasks. A task's workspace is no archive.
// It passes over what wanted refuses, and stops at found's first error.
func (s *Store) archiveFiles(ctx context.Context, wanted func(path string) bool, found func(path, sum string, err error) error) (failure error) {
	block := make([]byte, 256<<10)
	var visit func(d *folder, deep bool)
	visit = func(d *folder, deep bool) {
		names, err := d.names(&s.buffer)
		if err != nil {
			failure = cmp.Or(failure, found(d.path, "", err))
		}
		for _, name := range names {
			at := path.Join(d.path, name)
			switch f, err := d.stat(name); {
			case failure != nil || ctx.Err() != nil:
				return
			case name == bookkeeping, vanished(err), f.mode.IsDir() && !deep:
			case f.mode.IsDir() && f.owner == d.rules.owner:
				if sub, err := d.enter(name); err != nil {
					failure = found(at, "", err)
				} else {
					visit(sub, true)
					sub.close()
				}
			case !wanted(at):
			case err == nil && (!f.mode.IsRegular() || f.owner != d.rules.owner):
				failure = found(at, unread, nil)
			default:
				var sum string
				file, _, err := d.openRaw(name)
				if err == nil {
					sum, err = checksum(file, block)
					file.close()
				}
				failure = found(at, sum, err)
			}
		}
	}
	for _, tree := range []struct {
		name   string
		levels int
	}{{"jobs", jobLevels}, {"job-index", 0}, {"tasks", taskLevels}} {
		walker{ctx: ctx, buffer: &s.buffer, visit: func(d *folder) { visit(d, tree.name == "jobs") }, problem: ignoring}.walk(s.root, tree.name, tree.levels)
	}
	return cmp.Or(failure, ctx.Err())
}

// recordChecksums returns the digest of the file that it wrote. With keep, only new jobs and tasks are added, so that a change cannot be hidden by promoting again.
func (s *Store) recordChecksums(ctx context.Context, work *folder, keep bool) (string, error) {
	n, err := work.draft(checksumsName, s.privateFile())
	if err != nil {
		return "", err
	}
	defer n.Close()
	hash := sha256.New()
	out := bufio.NewWriter(io.MultiWriter(n, hash))
	fmt.Fprintln(out, checksumsHeading)
	known := map[string]bool{}
	if keep {
		if _, err := readChecksums(work, func(path, sum string) {
			known[path], known[cmp.Or(jobFolderOf(path), path)] = true, true
			fmt.Fprintf(out, "%s %q\n", sum, path)
		}); err != nil {
			return "", err
		}
	}
	err = s.archiveFiles(ctx, func(path string) bool { return !known[path] && !known[jobFolderOf(path)] }, func(path, sum string, err error) error {
		if err != nil {
			return fmt.Errorf("cannot read %s: %w", path, err)
		}
		_, err = fmt.Fprintf(out, "%s %q\n", sum, path)
		return err
	})
	if err := cmp.Or(err, out.Flush()); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), n.place(work, checksumsName)
}

// readChecksums returns the digest of the whole file.
func readChecksums(work *folder, found func(path, sum string)) (string, error) {
	file, _, err := work.openFile(checksumsName)
	if err != nil {
		return "", fmt.Errorf("cannot read the checksums: %w", err)
	}
	defer file.Close()
	hash := sha256.New()
	lines := bufio.NewScanner(io.TeeReader(file, hash))
	if !lines.Scan() || lines.Text() != checksumsHeading {
		return "", errors.New("cannot read the checksums: their file is damaged, or a newer dibs wrote it")
	}
	for lines.Scan() {
		sum, quoted, _ := strings.Cut(lines.Text(), " ")
		path, err := strconv.Unquote(quoted)
		if err != nil {
			return "", fmt.Errorf("cannot read the checksums: the line %.100q is damaged", lines.Text())
		}
		found(path, sum)
	}
	return hex.EncodeToString(hash.Sum(nil)), lines.Err()
}
