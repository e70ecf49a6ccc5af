//go:build root

// These tests have bob try each route and each file of a root coordinator on what is ana's.

package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// secret is in all that is ana's alone.
const secret = "hunter2"

// post sends fields as the box's user, and returns the reply. A stream that never ends is read for a second.
func (b *box) post(route protocol.Route, fields string) (reply string, code protocol.Code) {
	b.t.Helper()
	body := `{"protocol_version":7` + strings.TrimSuffix(","+fields, ",") + "}"
	limit := "60"
	if route == protocol.RouteWatch || route == protocol.RouteFollow {
		limit = "1"
	}
	p := b.spawn(b.command("curl", "--silent", "--max-time", limit, "--unix-socket", protocol.Locate(b.home).Socket(), "http://dibs"+string(route), "--data", body))
	<-p.done
	var first protocol.Failure
	if json.NewDecoder(strings.NewReader(p.stdout())).Decode(&first) == nil && first.Error != nil {
		code = first.Error.Code
	}
	return p.stdout(), code
}

func keepsSecret(t *testing.T, what, text string) {
	t.Helper()
	if strings.Contains(text, secret) {
		t.Errorf("%s shows what is ana's: %s", what, text)
	}
}

// everyRoute reads the routes from their declarations, so that a new one cannot be left out.
func everyRoute(t *testing.T) (routes []protocol.Route) {
	files, _ := filepath.Glob("../../coordinator/protocol/*.go")
	for _, file := range files {
		source, err := os.ReadFile(file)
		must(t, err)
		for _, match := range regexp.MustCompile(`Route = "(/.*)"`).FindAllSubmatch(source, -1) {
			routes = append(routes, protocol.Route(match[1]))
		}
	}
	equal(t, "that routes were found", len(routes) > 0, true)
	return routes
}

func TestNoRouteOrFileGivesOneUserWhatIsAnothers(t *testing.T) {
	b := newSharedBox(t, "DIBS_CARDS=3", "DIBS_WEBHOOK_URL=http://127.0.0.1:1/"+secret).serve()
	anas, bobs := b.with("TOKEN="+secret).as(ana), b.with("DIBS_WEBHOOK_URL=").as(bob)
	submit := func(script string) string {
		return strings.TrimSpace(anas.spawn(anas.command("sh", "-ec", "mkdir -p hunter2; cd hunter2; "+script, b.jobs)).exits(0).stdout())
	}
	finished := submit("dibs submit --id hunter2 -- echo hunter2")
	unfound := submit("dibs submit --after hunter2 -- ./hunter2/train.sh")
	mistyped := submit("dibs submit --after hunter2 -- KEY=hunter2 python")
	anas.dibs(127, "wait", unfound).says(secret)
	anas.dibs(127, "wait", mistyped).says(secret)
	running := submit(`dibs submit --gpu 0 -- sh -c 'echo hunter2; job "$0" running' "$0"`)
	b.started("running")
	queued := submit("dibs submit --gpu 0 -- echo hunter2")
	homeless := submit("mkdir gone; cd gone; dibs submit --gpu 2 --after " + running + " -- true; rmdir ../gone")
	reservation := anas.reserve("--for", "1h", "--gpu", "1")
	anas.enqueue("waiter", "--gpu", "0")
	waiter := string(b.status().Queue[len(b.status().Queue)-1].ID)
	lock, store := b.path("anas.lock"), b.path("anas-store")
	anas.dibs(0, "legacy", "import", lock, "--gpu", "2")
	anas.post(protocol.RouteSetHostStore, fmt.Sprintf(`"path":%q,"standing":"readable"`, store))

	const open, refused = protocol.Code(""), protocol.NotAllowed
	type try struct {
		fields string
		want   protocol.Code
	}
	each := func(format string, want protocol.Code, values ...string) (tries []try) {
		for _, value := range values {
			tries = append(tries, try{fmt.Sprintf(format, value), want})
		}
		return tries
	}
	jobs := []string{finished, unfound, mistyped, running, queued}
	const since, timed = `"since":"2020-01-01T00:00:00Z"`, `"id":%q,"kind":"reservation","for_ns":1,"wait_ns":0`
	tries := map[protocol.Route][]try{
		protocol.RouteProbe: {{}}, protocol.RouteStatus: {{}}, protocol.RouteWatch: {{}}, protocol.RouteHistory: {{}}, protocol.RouteCheck: {{}},
		protocol.RouteDoctor: {{}}, protocol.RouteJobs: {{}}, protocol.RouteDrainStatus: {{}}, protocol.RouteHostStores: {{}},
		protocol.RouteLegacyList: {{}}, protocol.RouteLabMembers: {{}},
		protocol.RouteUsage:    {{since, open}},
		protocol.RouteTimeline: {{since + `,"steps":10`, open}},
		protocol.RouteFollow:   each(`"hold":%q`, open, running, reservation),
		protocol.RouteAcquire:  append(each(timed, refused, reservation, waiter), each(timed, protocol.InvalidRequest, running, queued)...),
		protocol.RouteWithdraw: each(`"id":%q`, refused, reservation, waiter, running, queued),
		protocol.RouteRelease:  each(`"hold":%q,"force":true,"reason":"mine"`, refused, reservation, waiter, running, queued),
		protocol.RouteExtend:   each(`"hold":%q,"for_ns":1`, refused, reservation),

		protocol.RouteSubmit:        each(`"id":%q,"command":["echo","guess"],"dir":"/"`, protocol.JobIDConflict, append(jobs, reservation, waiter)...),
		protocol.RouteJobStatus:     each(`"job":%q`, open, jobs...),
		protocol.RouteJobWait:       each(`"job":%q`, open, finished, unfound),
		protocol.RouteJobStatusLogs: each(`"job":%q`, refused, jobs...),
		protocol.RouteJobLog:        each(`"job":%q,"stream":"stdout"`, refused, jobs...),
		protocol.RouteJobCancel:     each(`"job":%q`, refused, jobs...),
		protocol.RouteReportCheck:   each(`"within":%q,"check":{"name":"forged","status":"pass"}`, protocol.InvalidRequest, running),

		protocol.RouteLegacyImport:  each(`"path":%q,"dialect":{"free_stale":true}`, refused, lock),
		protocol.RouteLegacyCutover: each(`"path":%q`, refused, lock),
		protocol.RouteLegacyForget:  each(`"path":%q`, refused, lock),
		protocol.RouteSetHostStore:  append(each(`"path":%q,"standing":"forgotten"`, refused, store), each(`"path":%q,"standing":"draining"`, refused, "/bobs")...),
	}
	for _, route := range everyRoute(t) {
		// A route that is not listed has to be for administrators.
		if tries[route] == nil {
			tries[route] = []try{{"", refused}}
		}
		for _, try := range tries[route] {
			reply, code := bobs.post(route, try.fields)
			keepsSecret(t, string(route), reply)
			if code != try.want || strings.Contains(reply, "another command") || regexp.MustCompile(`fingerprint":"\w`).MatchString(reply) {
				t.Errorf("%s %s is answered with %q, want %q and no hint of the command: %s", route, try.fields, code, try.want, reply)
			}
		}
	}

	// He may choose the id of a finished job for a hold of his own.
	_, code := bobs.post(protocol.RouteAcquire, fmt.Sprintf(`"id":%q,"kind":"reservation","for_ns":60000000000,"cards":["2"]`, finished))
	equal(t, "the refusal of his reservation", code, open)
	bobs.dibs(exitNotAllowed, "logs", finished)
	bobs.dibs(0, "release", finished)

	// The files are looked at while a job runs and another waits with its environment.
	must(t, filepath.WalkDir(b.home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			read := bobs.spawn(bobs.command("cat", path))
			<-read.done
			keepsSecret(t, path, read.stdout())
		}
		return nil
	}))
	b.end("running", "waiter")
	anas.dibs(exitFailed, "wait", homeless).says(secret)
	keepsSecret(t, "the list of jobs", bobs.dibs(0, "jobs").stdout())
	equal(t, "her log", anas.dibs(0, "logs", finished).stdout(), secret+"\n")
}

func TestFolderThatAUserCannotSeeIsNotLookedAtForThem(t *testing.T) {
	b := newSharedBox(t).serve()
	anas, bobs := b.as(ana), b.as(bob)
	anas.spawn(anas.command("mkdir", "-p", "private/there")).exits(0)
	submit := func(as *box, dir string) (lease.HoldID, protocol.Code) {
		id := protocol.NewHoldID()
		_, code := as.post(protocol.RouteSubmit, fmt.Sprintf(`"id":%q,"command":["true"],"dir":%q`, id, b.path(dir)))
		return id, code
	}
	for _, dir := range []string{"private/there", "private/absent"} {
		id, code := submit(bobs, dir)
		equal(t, "the answer about "+dir, code, "")
		bobs.dibs(exitFailed, "wait", string(id)).says("permission denied")
	}
	for as, dir := range map[*box]string{anas: "private/absent", bobs: "absent"} {
		_, code := submit(as, dir)
		equal(t, "the answer about "+dir, code, protocol.Impossible)
	}
	// No thread of the coordinator is left with their ids.
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", b.coordinator().PID))
	for _, thread := range threads {
		status, _ := os.ReadFile(thread)
		equal(t, "that "+thread+" has a user's id", strings.Contains(string(status), "\t"+ana+"\n") || strings.Contains(string(status), "\t"+bob+"\n"), false)
	}
}

// trim does to a finished job what the store does once it is past history.keep.
func (b *box) trim(id string) {
	b.t.Helper()
	etcd := b.etcd(b.credentials())
	_, err := etcd.Delete(b.t.Context(), "/dibs/job/"+id)
	must(b.t, err)
	_, err = etcd.Delete(b.t.Context(), "/dibs/finished/", clientv3.WithPrefix())
	must(b.t, err)
}

func TestJobWithTheIDOfATrimmedOneSharesNoLogWithIt(t *testing.T) {
	atlas := newSharedBox(t, labTTL).sibling("atlas").found()
	borg := atlas.sibling("borg").join(atlas)
	anas, bobs := atlas.as(ana), atlas.as(bob)
	id := strings.TrimSpace(anas.dibs(0, "submit", "--id", "nightly", "--", "echo", secret).stdout())
	anas.dibs(0, "wait", id)
	atlas.dibs(0, "lab", "backup", "before.dibs")
	atlas.trim(id)

	_, code := bobs.post(protocol.RouteSubmit, fmt.Sprintf(`"id":%q,"command":["echo","bobs"],"dir":"/","environment":["UEFUSD0vYmlu"]`, id))
	equal(t, "the refusal of his job", code, "")
	bobs.dibs(0, "wait", id)
	equal(t, "his log", bobs.dibs(0, "logs", id).stdout(), "bobs\n")
	anas.dibs(exitFailed, "show", "nightly").says("there is no job")
	anas.dibs(exitFailed, "submit", "--id", "nightly", "--", "true").says("another user's job")

	// The store now has her record again, and the box his logs.
	atlas.dibs(0, "lab", "restore", "before.dibs")
	borg.awaitCard("atlas/0", lease.CardFree)
	for _, from := range []*box{anas, borg.as(ana)} {
		from.dibs(exitFailed, "logs", "nightly").says("are gone")
	}
}

func TestRunCannotNameAnotherUsersProcess(t *testing.T) {
	b := newSharedBox(t, "DIBS_CARDS=2").serve()
	anas := b.as(ana)
	shell := anas.spawn(anas.command("sh", "-c", `until [ -e go ]; do sleep 0.01; done; dibs run -- job "$0" first & dibs run -- job "$0" second`, b.jobs))
	b.await("it is hers", func() bool {
		owner, _ := holder.Owner(shell.identity.PID)
		return owner == ana
	})
	named, err := json.Marshal(shell.identity)
	must(t, err)
	for _, other := range []*box{b.as(bob), b} {
		reply, code := other.post(protocol.RouteAcquire, fmt.Sprintf(`"id":"aaaaaaaaaaaa","kind":"run","holder":%s`, named))
		equal(t, "the answer "+reply, code, protocol.NotAllowed)
	}

	// An earlier coordinator has granted such a run, and her own runs are still not nested in it.
	b.dibs(0, "stop")
	b.write("home/run/journal/aaaaaaaaaaaa", fmt.Sprintf(`{"format":1,"hold":{"id":"aaaaaaaaaaaa","kind":"run","user":{"id":%q,"name":%[1]q},"holder":%s,
		"cards":[{"key":"unprobed-0","index":"0","vendor":"unprobed"}]}}`, bob, named))
	b.serve().write("go", "")
	b.await("one of hers runs, and the other waits", func() bool { return len(strings.Fields(b.order())) == 1 && b.queue() == ana })
	equal(t, "her card", b.started(b.order()).Cards, "atlas/1")
}
