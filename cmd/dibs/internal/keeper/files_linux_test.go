package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestFindSaysWhyACommandCannotRun(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	must(t, os.WriteFile(filepath.Join(dir, "sound"), []byte("#!/bin/sh\n"), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "plain"), []byte("#!/bin/sh\n"), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "crlf"), []byte("#!/usr/bin/env python\r\n"), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "crlf-flag"), []byte("#!/usr/bin/perl -w\r\n"), 0o755))
	for _, test := range []struct {
		name string
		code int
		says string
	}{
		{"sound", 0, ""},
		{"crlf-flag", 0, ""},
		{"crlf", ExitNotFound, LineEndAdvice},
		{"plain", ExitNotExecutable, "permission denied"},
		{"missing", ExitNotFound, "command not found"},
		{"A=1", ExitNotFound, shellAdvice},
	} {
		_, code, err := Find([]string{test.name})
		if code != test.code || !strings.Contains(fmt.Sprint(err), test.says) {
			t.Errorf("%s gives %d and %v, want %d and %q", test.name, code, err, test.code, test.says)
		}
	}
}

func TestEntryIsPutBackOnlyWhileNoCoordinatorHasTheRunFolder(t *testing.T) {
	run := t.TempDir()
	path := filepath.Join(run, "journal", "hold")
	coordinators, err := os.Open(run)
	must(t, err)
	must(t, syscall.Flock(int(coordinators.Fd()), syscall.LOCK_EX))
	equal(t, "the error beside a coordinator", restoreEntry(run, path, []byte("entry")), errServed)
	_, err = readEntry(path)
	equal(t, "that the entry is missing", errors.Is(err, os.ErrNotExist), true)

	must(t, coordinators.Close())
	must(t, restoreEntry(run, path, []byte("entry")))
	data, err := readEntry(path)
	must(t, err)
	equal(t, "the entry", string(data), "entry")
}
