//go:build freeze

package releases

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

var freezeAs = flag.String("freeze", "", "add a folder of this name to testdata/frozen and testdata/frozen-labs, from the dibs that -released names")

// store leaves one of each kind of record, with nothing in them of the machine that it runs on. It returns the ids of a finished job and a queued one.
func store(b *harness.Box) (finished, queued string) {
	b.Dibs(3, "run", "--lane", "judge", "--note", "200 rows, naïve", "--timeout", "1h", "--", "sh", "-c", "dibs report-check --name unit --status fail --detail 'two of nine'; exit 3")
	b.Dibs(0, "release", b.Reserve("--for", "1h", "--lane", "forgotten"), "--force", "--reason", "it has left")
	finished = submitBare(b, "--id", "nightly", "--lane", "sweep", "--mem", "8G", "--", "sh", "-c", "echo results; echo warnings >&2")
	b.Dibs(0, "wait", finished)
	b.Reserve("--for", "3650d", "--lane", "server", "--gpu", "2")
	b.Dibs(0, "cancel", submitBare(b, "--lane", "sweep", "--gpu", "2", "--", "true"))
	queued = submitBare(b, "--lane", "sweep", "--gpu", "2", "--priority", "-1", "--timeout", "6h", "--", "true")
	b.Dibs(0, "legacy", "import", "/dibs-frozen.lock", "--gpu", "1")
	b.Dibs(0, "stop")
	return finished, queued
}

func submitBare(b *harness.Box, args ...string) string {
	command := b.Command(append([]string{"dibs", "submit"}, args...)...)
	command.Dir, command.Env = "/", []string{"PATH=" + b.Home + "-bin:/usr/bin:/bin", "DIBS_HOME=" + b.Home}
	return strings.TrimSpace(b.Spawn(command).Exits(0).Stdout())
}

// newFrozenFolder fails if it is there already.
func newFrozenFolder(t *testing.T, parent string) string {
	harness.Equal(t, "that -freeze is given", *freezeAs != "", true)
	folder, err := filepath.Abs(filepath.Join(parent, *freezeAs))
	harness.Must(t, errors.Join(err, os.MkdirAll(parent, 0o755), os.Mkdir(folder, 0o755)))
	return folder
}

func freeze(b *harness.Box, archive string) {
	b.Spawn(b.Command("tar", "--create", "--gzip", "--sparse", "--numeric-owner", "--exclude", "*.tmp", "--file", archive, "--directory", b.Home, "data")).Exits(0)
}

// record makes calls, one to a line, and keeps them with their answers.
func record(b *harness.Box, folder, calls string) {
	var lines bytes.Buffer
	for line := range strings.Lines(calls) {
		route, fields, _ := strings.Cut(strings.TrimSpace(line), " ")
		request := `{"protocol_version":7` + strings.TrimSuffix(","+fields, ",") + "}"
		if strings.HasPrefix(fields, "{") {
			request = fields
		}
		harness.Must(b.T, json.NewEncoder(&lines).Encode(b.Exchange(harness.Exchange{Route: protocol.Route(route), Request: json.RawMessage(request)})))
	}
	harness.Must(b.T, os.WriteFile(filepath.Join(folder, "exchanges.jsonl"), lines.Bytes(), 0o644))
}

func TestFreezeBox(t *testing.T) {
	b, folder := installing(harness.NewBox(t, "DIBS_CARDS=3"), *released), newFrozenFolder(t, "testdata/frozen")
	finished, queued := store(b)
	archive := filepath.Join(folder, "data.tar.gz")
	freeze(b, archive)

	opened := b.Sibling("copy", "DIBS_BOX=atlas")
	harness.Must(t, os.Mkdir(opened.Home, 0o755))
	thaw(opened, archive)
	record(opened, folder, strings.NewReplacer("FINISHED", finished, "QUEUED", queued, "NEW", newJob).Replace(frozenCalls))
}

func TestFreezeLab(t *testing.T) {
	boxes, folder := frozenBoxes(t), newFrozenFolder(t, "testdata/frozen-labs")
	for i, b := range boxes {
		boxes[i] = installing(b, *released)
	}
	atlas := boxes[0].Found()
	borg, cray := boxes[1].Join(atlas), boxes[2].Join(atlas)
	atlas.AwaitRoles("atlas:voter borg:voter cray:voter")

	atlas.Dibs(3, "run", "--lane", "judge", "--box", "borg", "--note", "200 rows, naïve", "--", "sh", "-c", "exit 3")
	cray.Dibs(0, "release", borg.Reserve("--for", "1h", "--lane", "forgotten"), "--force", "--reason", "it has left")
	finished := submitBare(borg, "--lane", "sweep", "--", "sh", "-c", "echo results; echo warnings >&2")
	atlas.Dibs(0, "wait", finished)
	atlas.Reserve("--for", "3650d", "--lane", "server", "--gpu", "cray/1")
	queued := submitBare(cray, "--lane", "sweep", "--gpu", "1", "--timeout", "6h", "--", "true")
	atlas.Dibs(0, "legacy", "import", "/dibs-frozen.lock", "--gpu", "1")
	atlas.Dibs(0, "drain", "borg")
	atlas.Dibs(0, "lab", "backup", filepath.Join(folder, "backup.dibs"))
	for _, b := range boxes {
		b.Dibs(0, "stop")
		freeze(b, filepath.Join(folder, b.Name()+".tar.gz"))
	}

	thawLab(boxes, folder)
	record(atlas, folder, strings.NewReplacer("FINISHED", finished, "QUEUED", queued).Replace(frozenLabCalls))
}

const frozenLabCalls = `/status
/history
/job/list
/job/status-logs "job":"FINISHED"
/job/status "job":"QUEUED"
/legacy/list
/drain/status "box":"borg"
/check "card":"cray/1","lane":"late"
/usage "since":"2020-01-01T00:00:00Z"`

const frozenCalls = `/probe
/status
/watch "queue":10
/history
/job/list
/job/status-logs "job":"FINISHED"
/job/status "job":"QUEUED"
/job/wait "job":"FINISHED"
/job/log "job":"FINISHED","stream":"stderr"
/legacy/list
/lab/members
/migration/list
/drain/status
/usage "since":"2020-01-01T00:00:00Z"
/timeline "since":"2020-01-01T00:00:00Z","steps":1
/acquire "id":"00000000000a","kind":"reservation","for_ns":3600000000000,"lane":"bench","note":"by hand","cards":["0"]
/acquire "id":"00000000000c","kind":"reservation","for_ns":3600000000000,"cards":["atlas/0"],"lane":"late","wait_ns":0
/check "card":"0","lane":"bench"
/extend "hold":"00000000000a","for_ns":60000000000
/job/submit "id":"NEW","command":["true"],"dir":"/","environment":[],"cards":["2"],"lane":"sweep"
/job/submit "id":"NEW","command":["false"],"dir":"/","environment":[],"cards":["2"],"lane":"sweep"
/job/cancel "job":"NEW"
/release "hold":"00000000000a"
/withdraw "id":"00000000000a"
/follow "hold":"00000000000a"
/drain
/resume
/release "hold":"ffff"
/job/status "job":"ffff"
/check "card":"9"
/check "colour":"red"
/status {"protocol_version":6}
/no-such-route`
