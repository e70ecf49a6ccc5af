package releases

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

// Each folder in testdata/frozen has what one release stored, and what it answered about that. They are never rewritten.

func thaw(b *harness.Box, archive string) {
	b.T.Helper()
	archive, err := filepath.Abs(archive)
	harness.Must(b.T, err)
	b.Spawn(b.Command("tar", "--extract", "--no-same-owner", "--file", archive, "--directory", b.Home)).Exits(0)
	if info, err := os.Stat(filepath.Join(b.Home, "data")); err == nil && info.ModTime().After(time.Now()) {
		b.T.Skip("the clock is behind the time of that release")
	}
	b.Serve()
}

// exact are the fields whose values a later release must repeat. Of the others it must keep the name and the type.
var exact = strings.Fields(`protocol_version code state kind lane note verdict answer how exit_code force_reason cards box gpus name status
	command dir key request_fingerprint memory_mib priority data finished path mode holds store`)

// lacks lists what an old reply has and a new one has not. It walks JSON of any shape.
func lacks(path, field string, old, fresh any) (missing []string) {
	switch old := old.(type) {
	case nil:
	case map[string]any:
		object, _ := fresh.(map[string]any)
		for name, value := range old {
			if _, present := object[name]; !present {
				missing = append(missing, path+"."+name)
			} else {
				missing = append(missing, lacks(path+"."+name, name, value, object[name])...)
			}
		}
	case []any:
		list, _ := fresh.([]any)
		if len(list) < len(old) && field != "remedies" {
			return []string{fmt.Sprintf("%s has %d items, and had %d", path, len(list), len(old))}
		}
		for i := range min(len(old), len(list)) {
			missing = append(missing, lacks(fmt.Sprintf("%s[%d]", path, i), field, old[i], list[i])...)
		}
	default:
		if fmt.Sprintf("%T", old) != fmt.Sprintf("%T", fresh) || slices.Contains(exact, field) && old != fresh {
			missing = append(missing, fmt.Sprintf("%s is %v, and was %v", path, fresh, old))
		}
	}
	return missing
}

func TestFrozenReleasesOpenWholeAndGetTheSameAnswers(t *testing.T) {
	t.Parallel()
	folders, _ := filepath.Glob("testdata/frozen/*")
	harness.Equal(t, "that there is a frozen release", len(folders) > 0, true)
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			b := harness.NewBox(t, "DIBS_CARDS=3", "DIBS_JOBS_KEEP_LOGS=3650d")
			thaw(b, filepath.Join(folder, "data.tar.gz"))
			replay(b, folder)
		})
	}
}

// replay repeats the calls that a release was asked, and compares the answers.
func replay(b *harness.Box, folder string) {
	lines, err := os.ReadFile(filepath.Join(folder, "exchanges.jsonl"))
	harness.Must(b.T, err)
	for line := range bytes.Lines(lines) {
		var then harness.Exchange
		harness.Must(b.T, json.Unmarshal(line, &then))
		now := b.Exchange(then)
		var old, fresh any
		harness.Must(b.T, json.Unmarshal(then.Reply, &old))
		harness.Must(b.T, json.Unmarshal(now.Reply, &fresh))
		missing := lacks("", "", old, fresh)
		// A new job's fingerprint covers the name of whoever runs the test.
		missing = slices.DeleteFunc(missing, func(m string) bool {
			return bytes.Contains(then.Request, []byte(newJob)) && strings.Contains(m, "fingerprint is")
		})
		if len(missing) > 0 || now.Status != then.Status {
			b.T.Errorf("%s %s is answered with %d, and was with %d: %q", then.Route, then.Request, now.Status, then.Status, missing)
		}
	}
}

const newJob = "00000000000b"
