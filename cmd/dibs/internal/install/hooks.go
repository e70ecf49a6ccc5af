package install

import (
	"encoding/json"
	"slices"
	"strings"
)

const hookPart = "hook"

// hookEntry is an element of an event's list. Cursor's has only a command, and the others' have the rest.
type hookEntry struct {
	Command string    `json:"command,omitempty"`
	Matcher string    `json:"matcher,omitempty"`
	Hooks   []handler `json:"hooks,omitempty"`
}

type handler struct {
	Type    string `json:"type"`
	Command string `json:"command"`
}

func (e hookEntry) same(other hookEntry) bool {
	return e.Command == other.Command && e.Matcher == other.Matcher && slices.Equal(e.Hooks, other.Hooks)
}

func (l layout) hookPath() []step { return []step{{"hooks", object}, {l.event, array}} }
func (l layout) versioned() bool  { return l.matcher == "" }

func (l layout) hookEntry(command string) hookEntry {
	if l.matcher == "" {
		return hookEntry{Command: command}
	}
	return hookEntry{Matcher: l.matcher, Hooks: []handler{{Type: "command", Command: command}}}
}

// hookIn finds the entry that calls dibs. i is -1 if there is none, and command is empty unless it is as install writes it.
func (s *setup) hookIn(d document) (c container, i int, command string, err error) {
	arguments := hookArguments(s.Harness)
	c, err = d.lookUp(s.layout.hookPath())
	i = slices.IndexFunc(c.items, func(it item) bool {
		value := it.value.Clone()
		value.Minimize()
		return strings.Contains(value.String(), arguments)
	})
	if i < 0 || err != nil {
		return c, i, "", err
	}
	entry, mismatch := decodeExactly[hookEntry](c.items[i].value)
	command = entry.Command
	if len(entry.Hooks) > 0 {
		command = entry.Hooks[0].Command
	}
	if mismatch != nil || !entry.same(s.layout.hookEntry(command)) || !strings.HasSuffix(command, arguments) {
		command = ""
	}
	return c, i, command, nil
}

// noticeHook tells an earlier install, which may be a colleague's, from a server that a person has added by hand.
func (s *setup) noticeHook(file *draft) error {
	_, i, _, err := s.hookIn(document{draft: file})
	s.again = s.again || i >= 0
	return err
}

func (s *setup) addHook(file *draft) error {
	d := document{file, s.project, hookPart}
	wanted := s.Launch.hookCommand(s.Harness)
	entry, err := json.Marshal(s.layout.hookEntry(wanted))
	if err != nil {
		return err
	}
	c, i, command, err := s.hookIn(d)
	switch {
	case err != nil:
		return err
	case i < 0:
		if err := d.add(s.layout.hookPath(), "", entry); err != nil {
			return err
		}
		return s.addVersion(d)
	case command == "":
		s.say("the dibs hook in %s is your own, and stays as it is", file.path)
	case command != wanted:
		d.set(c.replacing(i, entry), hookPart)
	}
	return nil
}

func (s *setup) removeHook(file *draft) error {
	d := document{file, s.project, hookPart}
	_, i, command, err := s.hookIn(d)
	switch {
	case err != nil || i < 0:
		return err
	case command == "":
		s.say("the dibs hook in %s is your own, and stays", file.path)
		return nil
	}
	if err := d.remove(s.layout.hookPath(), i); err != nil {
		return err
	}
	return s.removeVersion(d)
}

// Cursor wants its file of hooks to have a version. These note that an existing file had one, or lacked one.
func foundVersion(d document) place   { return place{d.path, "#/version"} }
func missingVersion(d document) place { return place{d.path, "#/version (missing)"} }

func (s *setup) addVersion(d document) error {
	if !s.layout.versioned() {
		return nil
	}
	root, err := d.lookUp(nil)
	if err != nil {
		return err
	}
	if i, err := root.member("version"); i >= 0 {
		s.project.note(foundVersion(d), "")
		return err
	}
	if d.existed {
		s.project.note(missingVersion(d), "")
	}
	return d.add(nil, "version", json.RawMessage("1"))
}

func (s *setup) removeVersion(d document) error {
	_, found := s.project.take(foundVersion(d))
	_, wasMissing := s.project.take(missingVersion(d))
	if !s.layout.versioned() || found {
		return nil
	}
	root, err := d.lookUp(nil)
	// Hooks that have been added since need it.
	if err != nil || len(root.items) > 1 && !wasMissing {
		return err
	}
	return d.removeMember(nil, "version")
}
