package client

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// The client reads a job's scripts, because a coordinator that is root's must not read a file for a user.

var scriptEndings = []string{".py", ".sh", ".bash", ".zsh", ".r", ".jl", ".pl", ".rb", ".js", ".lua", ".m", ".ps1", ".bat", ".cmd", ".ipynb", ".sbatch", ".slurm"}

var interpreter = regexp.MustCompile(`(^|/)((ba|z|da)?sh|python[\d.]*)$`)

// scriptsOf finds the scripts among a command's words, also where those are a shell line.
func scriptsOf(command []string, dir string) (scripts []lease.Script) {
	const mostWords = 256
	var words []string
	for _, arg := range command {
		if words = append(words, arg); strings.ContainsAny(arg, " \t\n") {
			words = append(words, strings.FieldsFunc(arg, func(r rune) bool { return strings.ContainsRune(" \t\n;&|\"'", r) })...)
		}
	}
	moved := false
	for i, word := range words[:min(len(words), mostWords)] {
		moved = moved || word == "cd"
		named := slices.Contains(scriptEndings, strings.ToLower(filepath.Ext(word))) || i > 0 && interpreter.MatchString(words[i-1])
		known := slices.ContainsFunc(scripts, func(s lease.Script) bool { return s.Path == word })
		if known || !named && i > 0 || moved && !filepath.IsAbs(word) || len(scripts) == protocol.MostScripts {
			continue
		}
		if text, err := readScript(word, dir); err == nil && (named || bytes.HasPrefix(text, []byte("#!"))) {
			scripts = append(scripts, lease.Script{Path: word, Digest: digest(text)})
		}
	}
	return scripts
}

func readScript(path, dir string) ([]byte, error) {
	const largest = 4 << 20
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > largest {
		return nil, errors.New("it is no script")
	}
	return os.ReadFile(path)
}

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// changedScripts goes by the files of this box, which need not be the job's.
func changedScripts(job protocol.Job) (notices []string) {
	for _, script := range job.Scripts {
		switch text, err := readScript(script.Path, job.Dir); {
		case errors.Is(err, fs.ErrNotExist) && job.State == lease.Queued:
			notices = append(notices, script.Path+" was there when the job was submitted, and is not on this box now")
		case err == nil && digest(text) != script.Digest:
			notices = append(notices, script.Path+" has changed since the job was submitted; a job runs its files as they are when it reads them")
		}
	}
	return notices
}
