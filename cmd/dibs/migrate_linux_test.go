package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/migrate"
)

func TestDrainWaitsForTheOldHelperAndThenRetiresIt(t *testing.T) {
	b, s := newBox(t).withHost("v2")
	first := b.worker("work", "10").says("running")
	before := s.fingerprint("..")
	refusal := decode[protocol.Failure](b.dibs(exitNotNow, "--json", "migrate", "drain", "--wait", "300ms", "--helper", "worker").says("the job is running"))
	equal(t, "the code", refusal.Error.Code, protocol.HostUpgradeDrainRequired)
	for _, act := range [][]string{{"cancel", v6ID(10)}, {"wait", v6ID(10)}, {"submit", "--after", v6ID(10), "--", "true"}} {
		b.dibs(exitProtocol, act...).says("drain it on the previous helper")
	}
	equal(t, "the state", b.show(v6ID(10)).State, lease.Running)
	equal(t, "the store and the helper", s.fingerprint("..")+b.read("worker"), before+oldHelperScript)

	// No card is granted through a crash, a reboot, a resume and an interrupted drain.
	b.kill(b.start("migrate", "drain").says("waiting").identity, b.coordinator())
	must(t, os.RemoveAll(b.home+"/run"))
	b.dibs(0, "resume").says("still grants nothing")
	b.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("protocol 6", "dibs migrate rollback")
	b.dibs(exitNotNow, "migrate", "forget")
	b.dibs(0, "migrate", "register")
	contains(t, b.dibs(0, "status").stdout(), "draining", string(s))
	b.submit("waiter")

	// The helper needs the lock to finish one job and to admit the next, all while the drain waits.
	drain, follower := b.start("migrate", "drain", "--helper", "worker").says("waiting"), b.start("logs", "-f", v6ID(10))
	b.signal(drain.identity, syscall.SIGSTOP)
	b.write("10.end", "")
	first.exits(0)
	second := b.worker("work", "11").says("running")
	b.signal(drain.identity, syscall.SIGCONT)
	drain.says(v6ID(11))
	b.stillWaits("waiter")
	layout := s.stat("layout.json").Ino
	b.write("11.end", "")
	second.exits(0)
	drain.exits(0).says("archives: 4", "worker.v6")
	b.started("waiter")
	equal(t, "the log", follower.exits(0).stdout(), "began\nended\n")
	b.dibs(3, "wait", v6ID(11))
	equal(t, "whether the store is anchored anew", s.anchored() && s.stat("layout.json").Ino != layout, true)

	before = s.fingerprint("..")
	probe := b.worker("host", "probe").exits(0).stdout()
	equal(t, "the probe's keys", strings.Join(regexp.MustCompile(`"\w+":`).FindAllString(probe, -1), ""),
		`"protocol_version":"supervision_version":"hostname":"arch":"os_version":"free_disk_bytes":"total_disk_bytes":"memory_pressure":"swap_used_bytes":`+
			`"available_memory_bytes":"cpu_counters":"slot_state":"active_lease":"capabilities":"agent_facts":"facts_age_millis":`)
	contains(t, probe, `{"protocol_version":7,"supervision_version":3,`)
	for request, code := range map[string]string{`{"protocol_version":6,"job_id":"x"}`: "INCOMPATIBLE_PROTOCOL", `{"protocol_version":7}`: "UNKNOWN_ROUTE", "": "INCOMPATIBLE_PROTOCOL"} {
		command := b.command(b.path("worker"), "host", "submit", "--help")
		command.Stdin = strings.NewReader(request)
		if reply := b.spawn(command).exits(exitProtocol).stdout(); !regexp.MustCompile(`^\{"protocol_version":7,"error":\{"code":"` + code + `","message":"[^"]*dibs[^"]*"\}\}\n$`).MatchString(reply) {
			t.Errorf("%s gets %s", request, reply)
		}
	}
	b.dibs(0, "migrate", "drain", "--helper", "worker").says("nothing was changed")
	equal(t, "the store", s.fingerprint(".."), before)
}

func TestPromotionSeesAJobAdmittedAtTheLastMoment(t *testing.T) {
	t.Parallel()
	// The last is the older form after a reboot has changed the device's number.
	for _, key := range []string{"v2", "v1", sha("another device")} {
		t.Run(key[:2], func(t *testing.T) {
			b, s := newBox(t).withHost(key)
			helper := b.worker("hesitate", "10").says("locked")
			equal(t, "whether the store looks ready", b.plan(0).Ready, true)
			drain := b.start("migrate", "drain")
			b.awaitState(0, lease.CardDraining)
			b.write("10.go", "")
			drain.says("the job is running")
			b.write("10.end", "")
			helper.exits(0)
			drain.exits(0).says("archives: 3", "can still admit work")

			equal(t, "whether the store is anchored", s.anchored(), true)
			b.write("11.end", "")
			b.worker("work", "11").exits(0)
			b.dibs(0, "migrate", "drain", "--helper", "worker").says("retired")
			contains(t, b.dibs(0, "migrate", "verify").stdout(), "archives cross-checked: 4; checksums compared: 20")
		})
	}
}

func TestPromotionKilledAtAnyStepIsCompletedOrRolledBack(t *testing.T) {
	t.Parallel()
	for _, step := range []migrate.Step{
		migrate.Inspected, migrate.RecordedIntent, migrate.RecordedChecksums, migrate.SetHelperAside, migrate.ReplacedHelper, migrate.RefreshedLayout, migrate.RefreshedIdentity, migrate.RecordedOutcome,
	} {
		t.Run(string(step), func(t *testing.T) {
			b, s := newBox(t).withHost("v1")
			s.task(v6ID(7), v6ID(1), "")
			before := s.archives()
			die := func(action string, step migrate.Step) {
				b.spawn(b.command("migrate-and-die", action, string(step), b.path("worker"))).exits(-1)
				b.worker("host", "probe").exits(0)
			}
			asBefore := func() {
				equal(t, "the helper", b.read("worker"), oldHelperScript)
				equal(t, "whether the store is anchored, with no helper aside", s.anchored() && !exists(b.path("worker.v6")), true)
			}
			die("promote", step)
			b.dibs(0, "migrate", "rollback")
			asBefore()

			die("promote", step)
			b.dibs(0, "migrate", "drain", "--helper", "worker")
			equal(t, "whether the store is anchored", s.anchored(), true)
			equal(t, "the helper that was set aside", b.read("worker.v6"), oldHelperScript)
			contains(t, b.worker("host", "probe").exits(0).stdout(), `"protocol_version":7`)
			b.dibs(0, "migrate", "verify")
			b.dibs(0, "run", "--no-wait", "--", "true")

			die("rollback", []migrate.Step{migrate.RecordedIntent, migrate.RestoredHelper}[len(step)%2])
			b.dibs(0, "migrate", "rollback")
			asBefore()
			equal(t, "the archives", s.archives(), before)
		})
	}
}

func TestArchivesAreServedAsTheyAre(t *testing.T) {
	b, s := newBox(t).withHost("v2")
	large := strings.Repeat("0123456789", 200_000)
	s.archive(3, large)
	s.task(v6ID(7), v6ID(2), "")
	s.task(v6ID(8), v6ID(2), `,"reported_checks":[{"name":"unit","command":"go test","status":"pass"}]`)
	before := s.archives()
	b.dibs(exitFailed, "show", v6ID(1))
	b.dibs(0, "migrate", "drain")
	b.end("own")
	own := b.submit("own", "--after", v6ID(1))
	b.dibs(0, "wait", own)
	b.dibs(0, "stop")

	job := b.show(v6ID(1)[:8])
	equal(t, "the job", fmt.Sprintln(job.ID, job.State, *job.ExitCode, job.ProtocolVersion, job.Fingerprint), fmt.Sprintln(v6ID(1), "succeeded 0 6", sha(v6ID(1))))
	equal(t, "the log", b.dibs(0, "logs", v6ID(1)).stdout(), "one\xff\n")
	equal(t, "whether the large log is whole", b.dibs(0, "logs", v6ID(3)).stdout() == large, true)
	contains(t, b.dibs(0, "show", v6ID(2), "--logs").stdout(), "(protocol 6)", "--- stdout\ntwo\n")
	b.dibs(0, "cancel", v6ID(2)).says("nothing to cancel")
	var listed []string
	for page := range 4 {
		jobs := decode[protocol.Jobs](b.dibs(0, "jobs", "--json", "--limit", "1", "--page", fmt.Sprint(page+1)))
		listed = append(listed, fmt.Sprint(jobs.Jobs[0].ID, jobs.More))
	}
	equal(t, "the pages", strings.Join(listed, " "), own+"true "+v6ID(3)+"true "+v6ID(2)+"true "+v6ID(1)+"false")

	if plain := b.dibs(0, "show", v6ID(7), "--json").stdout(); strings.Contains(plain, "reported_checks") || !strings.Contains(plain, `"state":"open"`) {
		t.Errorf("the task without checks is %s", plain)
	}
	contains(t, b.dibs(0, "show", v6ID(8), "--json").stdout(), `"reported_checks":[{"name":"unit","command":"go test","status":"pass"}]`)
	contains(t, b.dibs(0, "show", v6ID(8)).stdout(), `Mend \x1b[2Jit`, "Which? (a, b)", "its own claims")
	contains(t, b.dibs(0, "jobs", "--tasks").stdout(), v6ID(7), "1 pass")
	equal(t, "the task's log", b.dibs(0, "logs", v6ID(7)).stdout(), "two\n")
	b.dibs(exitProtocol, "cancel", v6ID(7))
	equal(t, "the archives", s.archives(), before)

	must(t, errors.Join(os.Remove(s.path(v6Dir(v6ID(2))+"/stdout.log")), os.Symlink("/etc/passwd", s.path(v6Dir(v6ID(2))+"/stdout.log"))))
	b.dibs(exitFailed, "logs", v6ID(2)).says("never followed")
	s.edit(v6Dir(v6ID(1))+"/status.json", "}", "")
	b.dibs(exitFailed, "show", v6ID(1)).says("status.json", "cut short")
	b.dibs(0, "jobs").says("left out (1)")
	s.edit("tasks/"+v6Project+"/"+v6ID(7)+"/status.json", "open", "ajar")
	must(t, os.Symlink("/etc", s.path("tasks/"+v6Project+"/"+v6ID(9))))
	b.dibs(0, "jobs", "--tasks").says("left out (2)")
	contains(t, b.dibs(exitFailed, "migrate", "verify").stdout(), `status.json: its state, "ajar", is unknown`, v6ID(9)+": it is a link")
}

func TestCopyIsRegisteredAndNeverPromoted(t *testing.T) {
	b, s := newBox(t).withHost("v2")
	b.dibs(0, "migrate", "drain", "--helper", "worker")
	b.dibs(0, "migrate", "forget")
	b.spawn(b.command("sh", "-c", "cp -r share/mac-worker 'a copy' && chmod -R go+rX 'a copy'")).exits(0)
	copied := hostStore(b.path("a copy/host"))
	before := copied.fingerprint("..")
	store := "--store=a copy/host/"

	equal(t, "the blockers", len(b.plan(exitNotNow, store).Blockers), 1)
	b.dibs(exitNotNow, "migrate", "rollback", store).says("it is a copy")
	b.dibs(0, "migrate", "register", store)
	equal(t, "the log", b.dibs(0, "logs", v6ID(2)).stdout(), "two\n")
	contains(t, b.dibs(0, "migrate", "verify", store).stdout(), "checksums compared: 10")
	b.dibs(0, "migrate", "register")
	equal(t, "the jobs of both", len(decode[protocol.Jobs](b.dibs(0, "jobs", "--json")).Jobs), 2)
	equal(t, "the copy", copied.fingerprint(".."), before)

	must(t, os.RemoveAll(copied.path("../.dibs-host")))
	b.dibs(exitUsage, "migrate", "drain", store).says("it is a copy", "dibs migrate register")
	b.dibs(exitFailed, "migrate", "drain", "--store", "jobs").says("no host store")
	b.dibs(exitUsage, "migrate", "drain", "--helper", "missing")
	b.dibs(0, "run", "--no-wait", "--", "true")
	must(t, os.RemoveAll(string(s)))
	b.dibs(0, "jobs").says("dibs migrate forget")
}

func TestVerifyNamesEachFileThatChangedOrDisagrees(t *testing.T) {
	b, s := newBox(t).withHost("v2")
	for n := 3; n < 9; n++ {
		s.receipts(s.archive(n, "log"))
	}
	s.task(v6ID(9), v6ID(1), "")
	b.dibs(0, "migrate", "drain")
	b.dibs(0, "migrate", "verify")
	in := func(n int, name string) string { return v6Dir(v6ID(n)) + "/" + name }
	want := map[string]string{}
	edit := func(problem, name, old, with string) { s.edit(name, old, with); want[name] = problem }
	edit("has changed", in(1, "stdout.log"), "one", "two")
	edit("has changed", in(2, "meta.json"), ":6,", ":7,")
	edit("status says 3", in(3, "stdout.log"), "log", "longer")
	edit("not the initial one", "job-index/"+v6ID(4)+".json", `"updated_at_millis":100`, `"updated_at_millis":101`)
	edit("an error code", in(5, "status.json"), `"error_code":null`, `"error_code":"X"`)
	edit("token hash differs", "locks/jobs/"+v6ID(6)+"/cleanup-complete.json", sha("token"), sha("other"))
	edit("differ from", "verified/"+v6ID(7)+".json", sha(v6ID(7)), sha("other"))
	edit("was added", in(8, "new\nfile"), "", "x")
	edit("has changed", "tasks/"+v6Project+"/"+v6ID(9)+"/status.json", "Half", "All")
	must(t, os.Remove(s.path(in(8, "stderr.log"))))
	want[in(8, "stderr.log")] = "is missing"

	// A second promotion hides nothing.
	b.dibs(0, "migrate", "drain", "--helper", "worker")
	got := map[string]string{}
	for _, f := range decode[migrate.Verification](b.dibs(exitFailed, "migrate", "verify", "--json")).Findings {
		got[f.Path] += f.Problem
	}
	for path, problem := range want {
		contains(t, path+": "+got[path], problem)
		delete(got, path)
	}
	equal(t, "the other findings", fmt.Sprint(got), "map[]")
	contains(t, b.dibs(exitFailed, "migrate", "verify").stdout(), `new\nfile: it was added`)
}

func TestRollbackCallsADrainOffAndRefusesWhatIsUnsafe(t *testing.T) {
	b, s := newBox(t).withHost("v2")
	helper := b.worker("work", "10").says("running")
	drain := b.start("migrate", "drain").says("waiting")
	b.dibs(0, "migrate", "rollback").says("called off")
	drain.exits(exitFailed).says("called the migration off")
	b.dibs(0, "run", "--no-wait", "--", "true")
	b.write("10.end", "")
	helper.exits(0)

	b.dibs(0, "migrate", "drain", "--helper", "worker")
	unsafe := func(cause string) {
		t.Helper()
		refusal := decode[protocol.Failure](b.dibs(exitNotNow, "--json", "migrate", "rollback").says(cause))
		equal(t, "the code", refusal.Error.Code, protocol.HostUpgradeRollbackUnsafe)
	}
	run, _ := b.hold("dibs")
	unsafe("lane dibs")
	b.end("dibs")
	run.exits(0)
	s.lease(v6ID(11), time.Now().Add(time.Hour))
	unsafe("has the lease")
	must(t, os.RemoveAll(s.path("leases/heavy")))
	s.edit("layout.json", `"version":2`, `"version":3`)
	unsafe("layout 3")
	s.edit("layout.json", `"version":3`, `"version":2`)
	s.edit(v6Dir(v6ID(1))+"/meta.json", ":6,", ":7,")
	unsafe("protocol 7")
	s.edit(v6Dir(v6ID(1))+"/meta.json", ":7,", ":6,")
	b.write("worker.v6", "#!/bin/sh\n")
	unsafe("is not the helper that was set aside")
	b.write("worker.v6", oldHelperScript)

	b.dibs(0, "migrate", "rollback").says("is undone")
	b.write("12.end", "")
	b.worker("work", "12").exits(0)

	// A store that is deleted in mid-drain does not stop the box for ever.
	s.mkdir("incoming/" + v6ID(13))
	b.dibs(exitNotNow, "migrate", "drain").says("needs a person")
	must(t, os.RemoveAll(string(s)))
	b.dibs(0, "migrate", "rollback")
	b.dibs(0, "run", "--no-wait", "--", "true")
}

func TestWhatWouldBlockForEverIsAcceptedByAFlagThatIsRecorded(t *testing.T) {
	b, s := newBox(t).withHost("v2")
	must(t, os.RemoveAll(s.path(v6Dir(s.archive(3, "")))))
	older := func(n int) string {
		dir := v6Dir(s.archive(n, ""))
		s.edit(dir+"/meta.json", ":6,", ":3,")
		for _, name := range []string{dir + "/meta.json", dir + "/status.json"} {
			s.write(name, s.read(name)+"\n")
		}
		return dir
	}
	older(4)
	unfinished := older(5)
	s.write(unfinished+"/status.json", v6Status("running", 200, noSuchPID, "")+"\n")
	equal(t, "the blockers that no flag accepts", len(b.plan(exitNotNow, "--accept-older", "--accept-collected").Blockers), 1)
	older(5)

	before := s.archives()
	b.dibs(exitNotNow, "migrate", "drain", "--wait", "0", "--accept-older").says("--accept-collected")
	b.dibs(0, "migrate", "drain", "--accept-older", "--accept-collected").says("what you accepted (3)")
	contains(t, s.read("../.dibs-host/promotion.json"), "job-index/"+v6ID(3), v6Dir(v6ID(4)))
	equal(t, "the archives", s.archives(), before)
	equal(t, "what stays accepted", len(b.plan(0).Accepted), 3)
	b.dibs(0, "migrate", "verify")
	b.dibs(exitProtocol, "show", v6ID(4)).says("protocol 3")
	older(6)
	b.plan(exitNotNow)
}

func TestSecondDrainGrantsNothingUntilItIsDoneOrCalledOff(t *testing.T) {
	b, s := newBox(t).withHost("v2")
	store := "--store=" + string(s)
	b.dibs(0, "migrate", "drain")
	helper := b.worker("work", "10").says("running")
	b.spawn(b.command("cp", "-r", "share/mac-worker", "backup")).exits(0)
	b.dibs(0, "migrate", "register", "--store", "backup/host")
	b.dibs(exitNotNow, "migrate", "drain", "--helper", "worker", "--wait", "0", store).says("dibs migrate rollback --store " + string(s))
	b.dibs(exitNotNow, "migrate", "drain", "--wait", "0")
	b.dibs(exitNotNow, "run", "--no-wait", "--", "true")
	b.dibs(0, "migrate", "rollback").says("called off")
	b.dibs(0, "run", "--no-wait", "--", "true")
	b.write("10.end", "")
	helper.exits(0)
	equal(t, "whether it is still promoted", b.plan(0).Promoted, true)
	equal(t, "the state, which the backup has as running", b.show(v6ID(10)).State, lease.Failed)

	s.edit("../.dibs-host/checksums", sha("two\n"), sha("forged"))
	b.dibs(exitFailed, "migrate", "drain", "--helper", "worker").says("checksums of its first promotion have been changed")
	s.edit("../.dibs-host/checksums", sha("forged"), sha("two\n"))
	b.dibs(0, "migrate", "drain", "--helper", "worker")
	must(t, os.RemoveAll(s.path("../.dibs-host")))
	b.dibs(0, "migrate", "drain", "--helper", "worker")
	b.dibs(0, "migrate", "rollback")
	equal(t, "the helper", b.read("worker"), oldHelperScript)
}
