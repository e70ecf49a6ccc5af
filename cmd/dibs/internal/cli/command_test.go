package cli

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestInterpreterWithNoProgramIsNoJob(t *testing.T) {
	for refused, lines := range map[bool][]string{
		true: {"bash", "bash -euo pipefail", "bash -es one", "bash --login", "env A=1 bash", "nice -n 5 timeout 2h sh -", "python3.12 -uB", "python -W ignore", "perl -w"},
		false: {
			"bash a.sh", "bash -euo pipefail a.sh", "bash -lc true", "bash --version", "env", "nice ./a.sh", "which python", "conda install python",
			"python -V", "python -mtrain", "python -m train", "python -s a.py", "perl -e1", "node -v",
		},
	} {
		for _, line := range lines {
			if err := CheckJobCommand(strings.Fields(line)); (err != nil) != refused {
				t.Errorf("%s gives %v", line, err)
			}
		}
	}
}

func TestLineEndsAreDoubtedOnlyWhereTheyMatter(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("they matter nowhere")
	}
	dir := t.TempDir()
	for name, text := range map[string]string{
		"dos.sh": "true\r\n", "mixed.sh": "#!/bin/sh\ntrue\r\n", "dos.py": "#!/usr/bin/python3 -u\r\n", "mixed.py": "#!/usr/bin/python3\npass\r\n", "program": "\x7fELF\x00\r\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for doubts, lines := range [][]string{
		{"python3 dos.py", "./mixed.py", "./program", "cat dos.sh"},
		{"nice ./dos.sh", "env A=1 bash dos.sh", "bash -euo pipefail dos.sh", "./mixed.sh", "./dos.py", "env NVIDIA_VISIBLE_DEVICES=all CUDA_VISIBLE_DEVICES=3 true"},
	} {
		for _, line := range lines {
			if got := Doubts(strings.Fields(line), dir); len(got) != doubts {
				t.Errorf("%s gives %q", line, got)
			}
		}
	}
}

func TestLineForAShellIsFoundAmongItsFlags(t *testing.T) {
	for want, commands := range map[string][]string{
		"LINE": {"sh -c LINE", "sh -c -- LINE x", "bash -ce LINE", "bash -c -o pipefail LINE", "bash -co pipefail LINE", "bash -o pipefail -lc LINE", "taskset -c 0-3 sh -c LINE"},
		"":     {"sh -c", "bash train.sh -c LINE", "taskset -c 0 python -c LINE", "bash --rcfile LINE"},
	} {
		for _, command := range commands {
			if got := shellLine(strings.Fields(command)); got != want {
				t.Errorf("the line of %q is %q, want %q", command, got, want)
			}
		}
	}
}
