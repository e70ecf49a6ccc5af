package spool_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

const (
	a = "00000000000a"
	b = "00000000000b"
	c = "00000000000c"
	d = "00000000000d"

	secret  = "TOKEN=swordfish"
	noLimit = 1 << 30
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value any](t *testing.T, got, want Value) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// box is a spool and its folder.
type box struct {
	spool.Spool
	t   *testing.T
	dir string
}

func open(t *testing.T, dir string) box {
	t.Helper()
	s, err := spool.Open(dir)
	must(t, err)
	return box{s, t, dir}
}

func newBox(t *testing.T) box { return open(t, filepath.Join(t.TempDir(), "jobs")) }

func entry(id lease.HoldID) spool.Entry {
	request := lease.Request{ID: id, Kind: lease.JobKind, User: lease.User{ID: "1000", Name: "ana"}}
	return spool.Entry{
		Job:     lease.Job{Hold: lease.Hold{Request: request}, Spec: lease.JobSpec{Command: []string{"train"}}},
		Account: launch.Account{User: "1000", Group: "100"},
		Umask:   0o027,
	}
}

func finished(id lease.HoldID) lease.Job {
	return entry(id).Job.Finish(lease.Succeeded, "", time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
}

func (x box) add(ids ...lease.HoldID) {
	x.t.Helper()
	for _, id := range ids {
		must(x.t, x.Add(entry(id), [][]byte{[]byte(secret)}))
	}
}

// start does what a keeper would: it notes the start, and writes to stdout.
func (x box) start(id lease.HoldID, output string) {
	x.t.Helper()
	files, err := x.Files(id)
	must(x.t, err)
	defer files.Close()
	_, err = files.Result.Write(holder.Result{Started: true}.Bytes())
	must(x.t, err)
	_, err = files.Stdout.WriteString(output)
	must(x.t, err)
}

func (x box) complete(ids ...lease.HoldID) {
	x.t.Helper()
	for _, id := range ids {
		x.add(id)
		x.start(id, "done")
		x.Finish(finished(id), noLimit)
	}
}

func (x box) path(name string) string { return filepath.Join(x.dir, name) }

func (x box) write(name, text string) {
	x.t.Helper()
	must(x.t, os.WriteFile(x.path(name), []byte(text), 0o600))
}

func (x box) read(name string) []byte {
	x.t.Helper()
	data, err := os.ReadFile(x.path(name))
	must(x.t, err)
	return data
}

func (x box) files() []string {
	x.t.Helper()
	names, err := fs.Glob(os.DirFS(x.dir), "*/*")
	must(x.t, err)
	return names
}

func (x box) hasSecret() bool {
	return slices.ContainsFunc(x.files(), func(name string) bool {
		return bytes.Contains(x.read(name), []byte(secret))
	})
}

func (x box) unfinished() []lease.HoldID {
	x.t.Helper()
	ids, err := x.Unfinished()
	must(x.t, err)
	return ids
}

func (x box) started(id lease.HoldID) bool {
	x.t.Helper()
	started, err := x.Started(id)
	must(x.t, err)
	return started
}

func (x box) log(id lease.HoldID, offset, limit int64) *protocol.LogChunk {
	x.t.Helper()
	chunk, err := x.ReadLog(id, protocol.Stdout, offset, limit)
	must(x.t, err)
	return chunk
}

func TestJobSurvivesAReopenWhole(t *testing.T) {
	x := newBox(t)
	want := entry(a)
	environment := [][]byte{[]byte("LINES=one\ntwo"), []byte("LATIN=\xe9"), []byte("EMPTY=")}
	must(t, x.Add(want, environment))
	want.TakenBy = "borg"
	must(t, x.Update(want))

	x = open(t, x.dir)
	equal(t, x.unfinished(), []lease.HoldID{a})
	got, err := x.Entry(a)
	must(t, err)
	want.Format = 1
	equal(t, got, want)
	stored, err := x.Environment(a)
	must(t, err)
	equal(t, stored, environment)
	equal(t, x.started(a), false)
	equal(t, x.UserOf(a), "ana")
}

func TestEnvironmentIsDeletedOnceItIsNotNeeded(t *testing.T) {
	for name, end := range map[string]func(box){
		"retried": func(x box) {
			x.Finish(finished(a).Finish(lease.Failed, "", time.Now()), noLimit)
			_, _, err := x.ForRetry(a)
			must(x.t, err)
			x.Retried(a)
		},
		"swept": func(x box) {
			x.Finish(finished(a).Finish(lease.Failed, "", time.Now()), noLimit)
			x.Sweep(x.t.Context(), time.Now().Add(time.Hour))
		},
		"finished": func(x box) { x.Finish(finished(a), noLimit) },
		"removed":  func(x box) { x.Remove(a) },
	} {
		t.Run(name, func(t *testing.T) {
			x := newBox(t)
			x.add(a)
			equal(t, x.started(a), false)
			equal(t, x.hasSecret(), true)
			end(x)
			equal(t, x.hasSecret(), false)
		})
	}
}

func TestOneJobsStartLeavesAnotherAsItWas(t *testing.T) {
	x := newBox(t)
	x.add(a, b, c)
	x.start(a, "of a")
	x.start(b, "of b")
	equal(t, x.started(b), true)
	equal(t, x.started(c), false)
	equal(t, string(x.log(b, 0, noLimit).Data), "of b")
	_, err := x.Environment(c)
	must(t, err)
}

func TestWhatACrashLeftOfAJobIsDeleted(t *testing.T) {
	x := newBox(t)
	x.add(a)
	want := x.files()
	x.add(b)
	must(t, os.Remove(x.path("active/"+b+".json")))
	x.write("active/."+a+".env.123", secret)
	equal(t, x.unfinished(), []lease.HoldID{a})
	equal(t, x.files(), want)
}

func TestFailedAddLeavesNothing(t *testing.T) {
	x := newBox(t)
	e := entry(a)
	// JSON has no such year, so the last of the three files fails.
	e.Job.Hold.Since = time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)
	err := x.Add(e, [][]byte{[]byte(secret)})
	if err == nil {
		t.Fatal("the job was stored")
	}
	equal(t, x.files(), nil)
}

func TestNewJobDoesNotGetTheLogsOfAnEarlierOneWithItsID(t *testing.T) {
	x := newBox(t)
	x.complete(a)
	x.add(a)
	equal(t, x.Finished(a), nil)
	equal(t, x.started(a), false)
	_, err := x.ReadLog(a, protocol.Stdout, 0, noLimit)
	fails(t, err, fs.ErrNotExist)
}

func TestDamageIsToldFromANewerFormatAndFromAFailureToRead(t *testing.T) {
	const name = "active/" + a + ".json"
	for cause, test := range map[string]struct {
		spoil          func(box)
		damaged, newer bool
	}{
		"garbled":       {spoil: func(x box) { x.write(name, "{") }, damaged: true},
		"missing":       {spoil: func(box) {}, damaged: true},
		"another job's": {spoil: func(x box) { x.write(name, string(x.read("active/"+b+".json"))) }, damaged: true},
		"newer":         {spoil: func(x box) { x.write(name, `{"format":2,"job":"of another shape"}`) }, newer: true},
		"unreadable":    {spoil: func(x box) { must(x.t, os.Mkdir(x.path(name), 0o700)) }},
	} {
		t.Run(cause, func(t *testing.T) {
			x := newBox(t)
			x.add(b)
			test.spoil(x)
			_, err := x.Entry(a)
			if err == nil || spool.Damaged(err) != test.damaged || errors.Is(err, spool.ErrFormat) != test.newer {
				t.Fatalf("got %v, of which Damaged says %t", err, spool.Damaged(err))
			}
			// An entry that cannot be read is still a job.
			equal(t, slices.Contains(x.unfinished(), a), cause != "missing")
			_, err = x.Entry(b)
			must(t, err)
		})
	}
}

func TestJobWhoseResultIsInDoubtMayHaveStarted(t *testing.T) {
	const name = "active/" + a + ".result"
	x := newBox(t)
	x.add(a)
	for text, started := range map[string]bool{"": false, "\x00\x00": false, "{": true, `{"format":2}`: true} {
		x.write(name, text)
		if x.started(a) != started {
			t.Errorf("for %q, started is not %t", text, started)
		}
	}
	must(t, os.Remove(x.path(name)))
	equal(t, x.started(a), true)
	// No keeper gets a new result, with which it would start the job again.
	_, err := x.Files(a)
	fails(t, err, fs.ErrNotExist)
}

func TestFinishedJobKeepsItsRecordAndLogs(t *testing.T) {
	x := newBox(t)
	x.complete(a)
	x = open(t, x.dir)
	equal(t, x.unfinished(), nil)
	want := finished(a)
	equal(t, x.Finished(a), &want)
	equal(t, x.UserOf(a), "ana")
	equal(t, x.log(a, 0, noLimit), &protocol.LogChunk{Data: []byte("done"), Size: 4, Finished: true})

	must(t, x.Erase(a))
	equal(t, x.files(), nil)
	equal(t, x.UserOf(a), "")
}

func TestLogIsReadFromAnOffsetWithinItsLimit(t *testing.T) {
	x := newBox(t)
	x.add(a)
	x.start(a, "0123456789")
	for name, test := range map[string]struct {
		offset, limit int64
		want          string
	}{
		"from the middle":       {4, noLimit, "456789"},
		"at the end":            {10, noLimit, ""},
		"from the end":          {-3, noLimit, "789"},
		"more than there is":    {-30, noLimit, "0123456789"},
		"after a truncation":    {11, noLimit, "0123456789"},
		"from before the limit": {2, 4, "6789"},
	} {
		t.Run(name, func(t *testing.T) {
			want := &protocol.LogChunk{Data: []byte(test.want), Offset: int64(10 - len(test.want)), Size: 10}
			equal(t, x.log(a, test.offset, test.limit), want)
		})
	}
}

func TestLongLogComesInChunks(t *testing.T) {
	x := newBox(t)
	x.add(a)
	x.start(a, string(make([]byte, protocol.LargestLogChunk))+"rest")
	equal(t, len(x.log(a, 0, noLimit).Data), protocol.LargestLogChunk)
	equal(t, string(x.log(a, protocol.LargestLogChunk, noLimit).Data), "rest")
}

func TestEachStoreIsGivenTheFinishedJobsOnce(t *testing.T) {
	x := newBox(t)
	x.complete(a, b, c)
	x.write("kept/"+b+".json", "{")
	x.add(d)
	x.start(d, "")
	replay := func(epoch string) (jobs []lease.Job) {
		must(t, open(t, x.dir).Replay(epoch, func(all iter.Seq[lease.Job]) error {
			jobs = slices.Collect(all)
			return nil
		}))
		return jobs
	}
	want := []lease.Job{finished(a), finished(c)}
	equal(t, replay("first"), want)
	equal(t, replay("first"), nil)

	outage := errors.New("no answer")
	fails(t, x.Replay("restored", func(iter.Seq[lease.Job]) error { return outage }), outage)
	equal(t, replay("restored"), want)
}

func TestSweepTakesOnlyJobsThatFinishedLongAgo(t *testing.T) {
	x := newBox(t)
	x.complete(a, b)
	x.add(c)
	x.start(c, "quiet since")
	all := x.files()
	old, before := time.Now().Add(-48*time.Hour), time.Now().Add(-24*time.Hour)
	for _, name := range all {
		if name != "kept/"+b+".json" {
			must(t, os.Chtimes(x.path(name), old, old))
		}
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	x.Sweep(cancelled, before)
	equal(t, x.files(), all)

	x.Sweep(t.Context(), before)
	ofA := []string{"kept/" + a + ".json", "kept/" + a + ".stderr", "kept/" + a + ".stdout"}
	equal(t, x.files(), slices.DeleteFunc(all, func(name string) bool { return slices.Contains(ofA, name) }))
}
