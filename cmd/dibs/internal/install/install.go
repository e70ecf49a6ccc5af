// Package install sets a project up for a coding agent's harness: the MCP server, the hook and the instructions.
//
// It keeps every other byte of the files, and changes all of them or none.
package install

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/hook"
)

// Request names a harness and a project's folder.
type Request struct {
	Harness hook.Harness
	Project string
	// Record is the path of config.InstallsFile.
	Record string
	Launch Launch
}

// Result says what was done.
type Result struct {
	Project string   `json:"project"`
	Changes []Change `json:"changes"`
	// Notices are what a person has to know, or still has to do.
	Notices []string `json:"notices"`
}

// Change is one to a file.
type Change struct {
	File   string   `json:"file"`
	Action Action   `json:"action"`
	Parts  []string `json:"parts"`
}

// Action is what became of a file.
type Action string

// The actions.
const (
	Created Action = "created"
	Changed Action = "changed"
	Removed Action = "removed"
)

// setup is one install or uninstall.
type setup struct {
	Request
	layout  layout
	project *project
	// again says that the harness was set up before.
	again   bool
	drafts  drafts
	notices []string
}

// task is an edit of one of the project's files.
type task struct {
	file string
	edit func(*draft) error
}

func (s *setup) say(format string, args ...any) {
	s.notices = append(s.notices, fmt.Sprintf(format, args...))
}

// Install sets the project up, or brings it up to date.
func Install(r Request) (Result, error) {
	s := &setup{Request: r, layout: layoutOf(r.Harness)}
	result, err := s.carryOut(s.planInstall)
	if err != nil {
		return result, err
	}
	if !r.Launch.portable() {
		result.Notices = append(result.Notices, "the files name paths of this machine; think twice before you commit them")
	}
	if r.Launch.OffPath {
		dir := filepath.Dir(r.Launch.Program)
		result.Notices = append(result.Notices, "this dibs is not on your PATH; put "+dir+" first in it, for the agent's shell")
	}
	result.Notices = append(result.Notices, s.layout.next)
	return result, nil
}

// Uninstall takes back what Install did. The project's folder need not exist any more.
func Uninstall(r Request) (Result, error) {
	s := &setup{Request: r, layout: layoutOf(r.Harness)}
	var keepFolder bool
	result, err := s.carryOut(func() error {
		_, keepFolder = s.project.take(place{Path: s.settingsFolder()})
		return s.planUninstall()
	})
	removed := slices.ContainsFunc(result.Changes, func(c Change) bool { return c.Action == Removed })
	if info, missing := os.Lstat(s.settingsFolder()); missing == nil && info.IsDir() && removed && !keepFolder {
		_ = os.Remove(s.settingsFolder()) // this fails if it holds anything else
	}
	return result, err
}

func (s *setup) settingsFolder() string {
	return filepath.Join(s.Project, filepath.Dir(s.layout.hookFile))
}

func (s *setup) planInstall() error {
	if info, err := os.Stat(s.Project); err != nil || !info.IsDir() {
		return fmt.Errorf("%s is not a folder", s.Project)
	}
	if entries, err := os.ReadDir(s.settingsFolder()); err == nil && len(entries) == 0 {
		s.project.note(place{Path: s.settingsFolder()}, "")
	}
	if !s.again {
		s.project.Harnesses = append(s.project.Harnesses, s.Harness)
	}
	return s.edit(
		task{s.layout.hookFile, s.noticeHook},
		task{s.layout.serverFile, s.addServer},
		task{s.layout.hookFile, s.addHook},
		task{s.layout.instructionsFile, s.addInstructions},
	)
}

func (s *setup) planUninstall() error {
	s.project.Harnesses = slices.DeleteFunc(s.project.Harnesses, func(h hook.Harness) bool { return h == s.Harness })
	return s.edit(
		task{s.layout.hookFile, s.noticeHook},
		task{s.layout.hookFile, s.removeHook},
		task{s.layout.serverFile, s.removeServer},
		task{s.layout.instructionsFile, s.removeInstructions},
	)
}

func (s *setup) edit(tasks ...task) error {
	for _, t := range tasks {
		path := filepath.Join(s.Project, t.file)
		d, err := s.drafts.open(path)
		if err == nil {
			err = t.edit(d)
		}
		if err != nil {
			return fmt.Errorf("cannot use %s: %w", path, err)
		}
	}
	return nil
}

// carryOut has plan edit the drafts, and then saves them with the record.
func (s *setup) carryOut(plan func() error) (result Result, err error) {
	if s.Project, err = filepath.Abs(s.Project); err != nil {
		return result, err
	}
	if s.Project, err = resolve(s.Project); err != nil {
		return result, fmt.Errorf("cannot find the project: %w", err)
	}
	lock, err := lockRecord(s.Record)
	if err != nil {
		return result, err
	}
	defer func() { _ = lock.Unlock() }()

	var installs record
	recordFile, err := s.drafts.open(s.Record)
	if err == nil && !isBlank(recordFile.text) {
		err = json.Unmarshal([]byte(recordFile.text), &installs)
	}
	if err != nil {
		return result, fmt.Errorf("cannot use %s: %w", s.Record, err)
	}
	s.project = installs.project(s.Project)
	s.again = slices.Contains(s.project.Harnesses, s.Harness)

	if err := plan(); err != nil {
		return result, err
	}
	if err := installs.writeTo(recordFile); err != nil {
		return result, err
	}
	if err := s.drafts.save(); err != nil {
		return result, err
	}
	return s.result(), nil
}

// lockRecord keeps two installs from losing each other's changes.
func lockRecord(path string) (*flock.Flock, error) {
	lock := flock.New(path + ".lock")
	err := os.MkdirAll(filepath.Dir(path), 0o777)
	if err == nil {
		err = lock.Lock()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	return lock, nil
}

func (s *setup) result() Result {
	result := Result{Project: s.Project, Changes: []Change{}, Notices: append([]string{}, s.notices...)}
	for _, d := range s.drafts {
		if !d.changed() || len(d.parts) == 0 {
			continue
		}
		change := Change{File: d.path, Action: Changed, Parts: d.parts}
		if d.gone {
			change.Action = Removed
		} else if !d.existed {
			change.Action = Created
		}
		result.Changes = append(result.Changes, change)
	}
	return result
}
