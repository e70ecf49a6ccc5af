package client

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// The client reads a job's scripts, because a coordinator that is root's must not read a file for a user.

var scriptEndings = []string{".py", ".sh", ".bash", ".zsh", ".r", ".jl", ".pl", ".rb", ".js", ".lua", ".m", ".ps1", ".bat", ".cmd", ".ipynb", ".sbatch", ".slurm"}

// scriptsOf finds the scripts among a command's first words, also where those are a shell line.
func scriptsOf(command []string, dir string) (scripts []lease.Script) {
	words := command[:min(len(command), protocol.MostScripts)]
	words = slices.Concat(words, strings.FieldsFunc(strings.Join(words, " "), func(r rune) bool { return strings.ContainsRune(" \t\n;&|\"'", r) }))
	for _, word := range words[:min(len(words), 4*protocol.MostScripts)] {
		known := slices.ContainsFunc(scripts, func(s lease.Script) bool { return s.Path == word })
		if known || len(scripts) == protocol.MostScripts || !slices.Contains(scriptEndings, strings.ToLower(filepath.Ext(word))) && word != command[0] {
			continue
		}
		if text, ok := readScript(word, dir); ok && (word != command[0] || filepath.Ext(word) != "" || bytes.HasPrefix(text, []byte("#!"))) {
			scripts = append(scripts, lease.Script{Path: word, Digest: digest(text)})
		}
	}
	return scripts
}

func readScript(path, dir string) ([]byte, bool) {
	const largest = 4 << 20
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > largest {
		return nil, false
	}
	text, err := os.ReadFile(path)
	return text, err == nil
}

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// changedScripts says nothing of a file that cannot be read, which may be on another box.
func changedScripts(job protocol.Job) (notices []string) {
	for _, script := range job.Scripts {
		if text, ok := readScript(script.Path, job.Dir); ok && digest(text) != script.Digest {
			notices = append(notices, script.Path+" has changed since the job was submitted; a job runs its files as they are when it reads them")
		}
	}
	return notices
}
