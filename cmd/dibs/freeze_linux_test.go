//go:build freeze

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

var freezeAs = flag.String("freeze", "", "add a folder of this name to testdata/frozen and testdata/frozen-labs, from the dibs that -released names")

// store leaves one of each kind of record, with nothing in them of the machine that it runs on. It returns the ids of a finished job and a queued one.
func (b *box) store() (finished, queued string) {
	submit := b.submitBare
	b.dibs(3, "run", "--lane", "judge", "--note", "200 rows, naïve", "--timeout", "1h", "--", "sh", "-c", "dibs report-check --name unit --status fail --detail 'two of nine'; exit 3")
	b.dibs(0, "release", b.reserve("--for", "1h", "--lane", "forgotten"), "--force", "--reason", "it has left")
	finished = submit("--id", "nightly", "--lane", "sweep", "--mem", "8G", "--", "sh", "-c", "echo results; echo warnings >&2")
	b.dibs(0, "wait", finished)
	b.reserve("--for", "3650d", "--lane", "server", "--gpu", "2")
	b.dibs(0, "cancel", submit("--lane", "sweep", "--gpu", "2", "--", "true"))
	queued = submit("--lane", "sweep", "--gpu", "2", "--priority", "-1", "--timeout", "6h", "--", "true")
	b.dibs(0, "legacy", "import", "/dibs-frozen.lock", "--gpu", "1")
	b.dibs(0, "stop")
	return finished, queued
}

func (b *box) submitBare(args ...string) string {
	command := b.command(append([]string{"dibs", "submit"}, args...)...)
	command.Dir, command.Env = "/", []string{"PATH=" + b.home + "-bin:/usr/bin:/bin", "DIBS_HOME=" + b.home}
	return strings.TrimSpace(b.spawn(command).exits(0).stdout())
}

// newFrozenFolder fails if it is there already.
func newFrozenFolder(t *testing.T, parent string) string {
	equal(t, "that -freeze is given", *freezeAs != "", true)
	folder, err := filepath.Abs(filepath.Join(parent, *freezeAs))
	must(t, errors.Join(err, os.MkdirAll(parent, 0o755), os.Mkdir(folder, 0o755)))
	return folder
}

func (b *box) freeze(archive string) {
	b.spawn(b.command("tar", "--create", "--gzip", "--sparse", "--numeric-owner", "--exclude", "*.tmp", "--file", archive, "--directory", b.home, "data")).exits(0)
}

// record makes calls, one to a line, and keeps them with their answers.
func (b *box) record(folder, calls string) {
	var lines bytes.Buffer
	for line := range strings.Lines(calls) {
		route, fields, _ := strings.Cut(strings.TrimSpace(line), " ")
		request := `{"protocol_version":7` + strings.TrimSuffix(","+fields, ",") + "}"
		if strings.HasPrefix(fields, "{") {
			request = fields
		}
		must(b.t, json.NewEncoder(&lines).Encode(b.exchange(exchange{Route: protocol.Route(route), Request: json.RawMessage(request)})))
	}
	must(b.t, os.WriteFile(filepath.Join(folder, "exchanges.jsonl"), lines.Bytes(), 0o644))
}

func TestFreezeBox(t *testing.T) {
	b, folder := newBox(t, "DIBS_CARDS=3").installing(*released), newFrozenFolder(t, "testdata/frozen")
	finished, queued := b.store()
	archive := filepath.Join(folder, "data.tar.gz")
	b.freeze(archive)

	opened := b.sibling("copy", "DIBS_BOX=atlas")
	must(t, os.Mkdir(opened.home, 0o755))
	opened.thaw(archive)
	opened.record(folder, strings.NewReplacer("FINISHED", finished, "QUEUED", queued, "NEW", newJob).Replace(frozenCalls))
}

func TestFreezeLab(t *testing.T) {
	boxes, folder := frozenBoxes(t), newFrozenFolder(t, "testdata/frozen-labs")
	for i, b := range boxes {
		boxes[i] = b.installing(*released)
	}
	atlas := boxes[0].found()
	borg, cray := boxes[1].join(atlas), boxes[2].join(atlas)
	atlas.awaitRoles("atlas:voter borg:voter cray:voter")

	atlas.dibs(3, "run", "--lane", "judge", "--box", "borg", "--note", "200 rows, naïve", "--", "sh", "-c", "exit 3")
	cray.dibs(0, "release", borg.reserve("--for", "1h", "--lane", "forgotten"), "--force", "--reason", "it has left")
	finished := borg.submitBare("--lane", "sweep", "--", "sh", "-c", "echo results; echo warnings >&2")
	atlas.dibs(0, "wait", finished)
	atlas.reserve("--for", "3650d", "--lane", "server", "--gpu", "cray/1")
	queued := cray.submitBare("--lane", "sweep", "--gpu", "1", "--timeout", "6h", "--", "true")
	atlas.dibs(0, "legacy", "import", "/dibs-frozen.lock", "--gpu", "1")
	atlas.dibs(0, "drain", "borg")
	atlas.dibs(0, "lab", "backup", filepath.Join(folder, "backup.dibs"))
	for _, b := range boxes {
		b.dibs(0, "stop")
		b.freeze(filepath.Join(folder, b.name()+".tar.gz"))
	}

	thawLab(boxes, folder)
	atlas.record(folder, strings.NewReplacer("FINISHED", finished, "QUEUED", queued).Replace(frozenLabCalls))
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
