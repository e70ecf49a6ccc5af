package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/viper"
)

// Dialect is how a team writes its legacy lock, with nil for a key that is not set. It converts to lease.DialectEdit.
type Dialect struct {
	Pattern, Template, File *string
	DistrustPID, Flock      *bool
	StaleAfter              *time.Duration
	FreeStale               *bool
}

// Lock is an entry of legacy.locks. With no Cards, it is tied to every card.
type Lock struct {
	Path    string
	Cards   []string
	Dialect Dialect
}

// Legacy holds the settings for legacy lock files.
type Legacy struct {
	// Dialect applies to a lock that has no entry, and is the default for those that have.
	Dialect Dialect
	Locks   []Lock
}

// DialectOf returns the dialect of the lock at a path.
func (l Legacy) DialectOf(path string) Dialect {
	if i := slices.IndexFunc(l.Locks, func(lock Lock) bool { return lock.Path == path }); i >= 0 {
		return l.Locks[i].Dialect
	}
	return l.Dialect
}

func verbatim(text string) (string, error) { return text, nil }

func given[T any](field **T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		*field = &value
		return err
	}
}

// settings gives no defaults, so that an entry keeps what the keys above it have set.
func (d *Dialect) settings(prefix string) []setting {
	distrust := func(text string) (bool, error) {
		trust, err := parseSwitch(text)
		return !trust, err
	}
	all := []setting{
		{key: "pattern", verbatim: true, parse: given(&d.Pattern, parsePattern)},
		{key: "template", verbatim: true, parse: given(&d.Template, verbatim)},
		{key: "file", verbatim: true, parse: given(&d.File, parseFileName)},
		{key: "trust_pid", parse: given(&d.DistrustPID, distrust)},
		{key: "flock", parse: given(&d.Flock, parseSwitch)},
		{key: "stale_after", parse: given(&d.StaleAfter, durationBetween(time.Second, LongestDuration))},
		{key: "free_stale", parse: given(&d.FreeStale, parseSwitch)},
	}
	for i := range all {
		all[i].key, all[i].optional = prefix+all[i].key, true
	}
	return all
}

func parsePattern(text string) (string, error) {
	pattern, err := regexp.Compile(text)
	if err != nil {
		return "", err
	}
	known := []string{"lane", "since", "note", "pid", "born", "host"}
	names := slices.DeleteFunc(slices.Clone(pattern.SubexpNames()), func(name string) bool { return name == "" })
	if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(known, name) }) {
		return "", fmt.Errorf(`it needs named groups, such as (?P<pid>\d+), out of %s`, strings.Join(known, ", "))
	}
	return text, nil
}

func parseFileName(text string) (string, error) {
	if strings.ContainsAny(text, `/\`) || text == "." || text == ".." {
		return "", fmt.Errorf("%q is not the name of a file in the lock's folder", text)
	}
	return text, nil
}

// parseLocks reads a file's list, as JSON, or a variable's paths.
func (l *Legacy) parseLocks(text string) error {
	var entries []json.RawMessage
	if strings.HasPrefix(text, "[") {
		if err := json.Unmarshal([]byte(text), &entries); err != nil {
			return errors.New("it must be paths with commas between them, or a list in JSON")
		}
	} else {
		paths, _ := parseList(text)
		for _, path := range paths {
			entry, _ := json.Marshal(path)
			entries = append(entries, entry)
		}
	}
	for i, entry := range entries {
		lock, err := l.parseLock(entry)
		if err == nil && slices.ContainsFunc(l.Locks, func(other Lock) bool { return other.Path == lock.Path }) {
			err = fmt.Errorf("%s is listed twice", lock.Path)
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", i+1, err)
		}
		l.Locks = append(l.Locks, lock)
	}
	return nil
}

func (l *Legacy) parseLock(entry json.RawMessage) (Lock, error) {
	lock := Lock{Dialect: l.Dialect}
	if json.Unmarshal(entry, &lock.Path) != nil {
		v := viper.New()
		v.SetConfigType("json")
		if v.ReadConfig(strings.NewReader(string(entry))) != nil {
			return lock, errors.New("it must be a path, or have the key path")
		}
		settings := append(lock.Dialect.settings(""),
			setting{key: "path", verbatim: true, optional: true, parse: into(&lock.Path, verbatim)},
			setting{key: "gpu", list: true, optional: true, parse: into(&lock.Cards, ParseCards)})
		for _, key := range v.AllKeys() {
			if err := checkKey(v, key, settings); err != nil {
				return lock, err
			}
		}
		for _, s := range settings {
			if _, err := s.read(v); err != nil {
				return lock, err
			}
		}
	}
	if !filepath.IsAbs(lock.Path) {
		return lock, fmt.Errorf("its path, %q, must be absolute: the coordinator has no current folder, and ~ would depend on who starts it", lock.Path)
	}
	lock.Path = filepath.Clean(lock.Path)
	return lock, nil
}
