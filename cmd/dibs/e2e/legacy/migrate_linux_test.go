package legacy

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/migrate"
)

func TestDrainWaitsForTheOldHelperAndThenRetiresIt(t *testing.T) {
	b, s := withHost(harness.NewBox(t), "v2")
	first := worker(b, "work", "10").Says("running")
	before := s.fingerprint("..")
	refusal := harness.Decode[protocol.Failure](b.Dibs(harness.ExitNotNow, "--json", "migrate", "drain", "--wait", "300ms", "--helper", "worker").Says("the job is running"))
	harness.Equal(t, "the code", refusal.Error.Code, protocol.HostUpgradeDrainRequired)
	for _, act := range [][]string{{"cancel", v6ID(10)}, {"wait", v6ID(10)}, {"submit", "--after", v6ID(10), "--", "true"}} {
		b.Dibs(harness.ExitProtocol, act...).Says("drain it on the previous helper")
	}
	harness.Equal(t, "the state", b.Show(v6ID(10)).State, lease.Running)
	harness.Equal(t, "the store and the helper", s.fingerprint("..")+b.Read("worker"), before+oldHelperScript)

	// No card is granted through a crash, a reboot, a resume and an interrupted drain.
	b.Kill(b.Start("migrate", "drain").Says("waiting").Identity, b.Coordinator())
	harness.Must(t, os.RemoveAll(b.Home+"/run"))
	b.Dibs(0, "resume").Says("still grants nothing")
	b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("protocol 6", "dibs migrate rollback")
	b.Dibs(harness.ExitNotNow, "migrate", "forget")
	b.Dibs(0, "migrate", "register")
	harness.Contains(t, b.Dibs(0, "status").Stdout(), "draining", string(s))
	b.Submit("waiter")

	// The helper needs the lock to finish one job and to admit the next, all while the drain waits.
	drain, follower := b.Start("migrate", "drain", "--helper", "worker").Says("waiting"), b.Start("logs", "-f", v6ID(10))
	b.Signal(drain.Identity, syscall.SIGSTOP)
	b.Write("10.end", "")
	first.Exits(0)
	second := worker(b, "work", "11").Says("running")
	b.Signal(drain.Identity, syscall.SIGCONT)
	drain.Says(v6ID(11))
	b.StillWaits("waiter")
	layout := s.stat("layout.json").Ino
	b.Write("11.end", "")
	second.Exits(0)
	drain.Exits(0).Says("archives: 4", "worker.v6")
	b.Started("waiter")
	harness.Equal(t, "the log", follower.Exits(0).Stdout(), "began\nended\n")
	b.Dibs(3, "wait", v6ID(11))
	harness.Equal(t, "whether the store is anchored anew", s.anchored() && s.stat("layout.json").Ino != layout, true)

	before = s.fingerprint("..")
	probe := worker(b, "host", "probe").Exits(0).Stdout()
	harness.Equal(t, "the probe's keys", strings.Join(regexp.MustCompile(`"\w+":`).FindAllString(probe, -1), ""),
		`"protocol_version":"supervision_version":"hostname":"arch":"os_version":"free_disk_bytes":"total_disk_bytes":"memory_pressure":"swap_used_bytes":`+
			`"available_memory_bytes":"cpu_counters":"slot_state":"active_lease":"capabilities":"agent_facts":"facts_age_millis":`)
	harness.Contains(t, probe, `{"protocol_version":7,"supervision_version":3,`)
	for request, code := range map[string]string{`{"protocol_version":6,"job_id":"x"}`: "INCOMPATIBLE_PROTOCOL", `{"protocol_version":7}`: "UNKNOWN_ROUTE", "": "INCOMPATIBLE_PROTOCOL"} {
		command := b.Command(b.Path("worker"), "host", "submit", "--help")
		command.Stdin = strings.NewReader(request)
		if reply := b.Spawn(command).Exits(harness.ExitProtocol).Stdout(); !regexp.MustCompile(`^\{"protocol_version":7,"error":\{"code":"` + code + `","message":"[^"]*dibs[^"]*"\}\}\n$`).MatchString(reply) {
			t.Errorf("%s gets %s", request, reply)
		}
	}
	b.Dibs(0, "migrate", "drain", "--helper", "worker").Says("nothing was changed")
	harness.Equal(t, "the store", s.fingerprint(".."), before)
}

func TestPromotionSeesAJobAdmittedAtTheLastMoment(t *testing.T) {
	t.Parallel()
	// The last is the older form after a reboot has changed the device's number.
	for _, key := range []string{"v2", "v1", sha("another device")} {
		t.Run(key[:2], func(t *testing.T) {
			b, s := withHost(harness.NewBox(t), key)
			helper := worker(b, "hesitate", "10").Says("locked")
			harness.Equal(t, "whether the store looks ready", plan(b, 0).Ready, true)
			drain := b.Start("migrate", "drain")
			b.AwaitState(0, lease.CardDraining)
			b.Write("10.go", "")
			drain.Says("the job is running")
			b.Write("10.end", "")
			helper.Exits(0)
			drain.Exits(0).Says("archives: 3", "can still admit work")

			harness.Equal(t, "whether the store is anchored", s.anchored(), true)
			b.Write("11.end", "")
			worker(b, "work", "11").Exits(0)
			b.Dibs(0, "migrate", "drain", "--helper", "worker").Says("retired")
			harness.Contains(t, b.Dibs(0, "migrate", "verify").Stdout(), "archives cross-checked: 4; checksums compared: 20")
		})
	}
}

func TestPromotionKilledAtAnyStepIsCompletedOrRolledBack(t *testing.T) {
	t.Parallel()
	for _, step := range []migrate.Step{
		migrate.Inspected, migrate.RecordedIntent, migrate.RecordedChecksums, migrate.SetHelperAside, migrate.ReplacedHelper, migrate.RefreshedLayout, migrate.RefreshedIdentity, migrate.RecordedOutcome,
	} {
		t.Run(string(step), func(t *testing.T) {
			b, s := withHost(harness.NewBox(t), "v1")
			s.task(v6ID(7), v6ID(1), "")
			before := s.archives()
			die := func(action string, step migrate.Step) {
				b.Spawn(b.Command("migrate-and-die", action, string(step), b.Path("worker"))).Exits(-1)
				worker(b, "host", "probe").Exits(0)
			}
			asBefore := func() {
				harness.Equal(t, "the helper", b.Read("worker"), oldHelperScript)
				harness.Equal(t, "whether the store is anchored, with no helper aside", s.anchored() && !harness.Exists(b.Path("worker.v6")), true)
			}
			die("promote", step)
			b.Dibs(0, "migrate", "rollback")
			asBefore()

			die("promote", step)
			b.Dibs(0, "migrate", "drain", "--helper", "worker")
			harness.Equal(t, "whether the store is anchored", s.anchored(), true)
			harness.Equal(t, "the helper that was set aside", b.Read("worker.v6"), oldHelperScript)
			harness.Contains(t, worker(b, "host", "probe").Exits(0).Stdout(), `"protocol_version":7`)
			b.Dibs(0, "migrate", "verify")
			b.Dibs(0, "run", "--no-wait", "--", "true")

			die("rollback", []migrate.Step{migrate.RecordedIntent, migrate.RestoredHelper}[len(step)%2])
			b.Dibs(0, "migrate", "rollback")
			asBefore()
			harness.Equal(t, "the archives", s.archives(), before)
		})
	}
}

func TestArchivesAreServedAsTheyAre(t *testing.T) {
	b, s := withHost(harness.NewBox(t), "v2")
	large := strings.Repeat("0123456789", 200_000)
	s.archive(3, large)
	s.task(v6ID(7), v6ID(2), "")
	s.task(v6ID(8), v6ID(2), `,"reported_checks":[{"name":"unit","command":"go test","status":"pass"}]`)
	before := s.archives()
	b.Dibs(harness.ExitFailed, "show", v6ID(1))
	b.Dibs(0, "migrate", "drain")
	b.End("own")
	own := b.Submit("own", "--after", v6ID(1))
	b.Dibs(0, "wait", own)
	b.Dibs(0, "stop")

	job := b.Show(v6ID(1)[:8])
	harness.Equal(t, "the job", fmt.Sprintln(job.ID, job.State, *job.ExitCode, job.ProtocolVersion, job.Fingerprint), fmt.Sprintln(v6ID(1), "succeeded 0 6", sha(v6ID(1))))
	harness.Equal(t, "the log", b.Dibs(0, "logs", v6ID(1)).Stdout(), "one\xff\n")
	harness.Equal(t, "whether the large log is whole", b.Dibs(0, "logs", v6ID(3)).Stdout() == large, true)
	harness.Contains(t, b.Dibs(0, "show", v6ID(2), "--logs").Stdout(), "(protocol 6)", "--- stdout\ntwo\n")
	b.Dibs(0, "cancel", v6ID(2)).Says("nothing to cancel")
	var listed []string
	for page := range 4 {
		jobs := harness.Decode[protocol.Jobs](b.Dibs(0, "jobs", "--json", "--limit", "1", "--page", fmt.Sprint(page+1)))
		listed = append(listed, fmt.Sprint(jobs.Jobs[0].ID, jobs.More))
	}
	harness.Equal(t, "the pages", strings.Join(listed, " "), own+"true "+v6ID(3)+"true "+v6ID(2)+"true "+v6ID(1)+"false")

	if plain := b.Dibs(0, "show", v6ID(7), "--json").Stdout(); strings.Contains(plain, "reported_checks") || !strings.Contains(plain, `"state":"open"`) {
		t.Errorf("the task without checks is %s", plain)
	}
	harness.Contains(t, b.Dibs(0, "show", v6ID(8), "--json").Stdout(), `"reported_checks":[{"name":"unit","command":"go test","status":"pass"}]`)
	harness.Contains(t, b.Dibs(0, "show", v6ID(8)).Stdout(), `Mend \x1b[2Jit`, "Which? (a, b)", "its own claims")
	harness.Contains(t, b.Dibs(0, "jobs", "--tasks").Stdout(), v6ID(7), "1 pass")
	harness.Equal(t, "the task's log", b.Dibs(0, "logs", v6ID(7)).Stdout(), "two\n")
	b.Dibs(harness.ExitProtocol, "cancel", v6ID(7))
	harness.Equal(t, "the archives", s.archives(), before)

	harness.Must(t, errors.Join(os.Remove(s.path(v6Dir(v6ID(2))+"/stdout.log")), os.Symlink("/etc/passwd", s.path(v6Dir(v6ID(2))+"/stdout.log"))))
	b.Dibs(harness.ExitFailed, "logs", v6ID(2)).Says("never followed")
	s.edit(v6Dir(v6ID(1))+"/status.json", "}", "")
	b.Dibs(harness.ExitFailed, "show", v6ID(1)).Says("status.json", "cut short")
	b.Dibs(0, "jobs").Says("left out (1)")
	s.edit("tasks/"+v6Project+"/"+v6ID(7)+"/status.json", "open", "ajar")
	harness.Must(t, os.Symlink("/etc", s.path("tasks/"+v6Project+"/"+v6ID(9))))
	b.Dibs(0, "jobs", "--tasks").Says("left out (2)")
	harness.Contains(t, b.Dibs(harness.ExitFailed, "migrate", "verify").Stdout(), `status.json: its state, "ajar", is unknown`, v6ID(9)+": it is a link")
}

func TestCopyIsRegisteredAndNeverPromoted(t *testing.T) {
	b, s := withHost(harness.NewBox(t), "v2")
	b.Dibs(0, "migrate", "drain", "--helper", "worker")
	b.Dibs(0, "migrate", "forget")
	b.Spawn(b.Command("sh", "-c", "cp -r share/mac-worker 'a copy' && chmod -R go+rX 'a copy'")).Exits(0)
	copied := hostStore(b.Path("a copy/host"))
	before := copied.fingerprint("..")
	store := "--store=a copy/host/"

	harness.Equal(t, "the blockers", len(plan(b, harness.ExitNotNow, store).Blockers), 1)
	b.Dibs(harness.ExitNotNow, "migrate", "rollback", store).Says("it is a copy")
	b.Dibs(0, "migrate", "register", store)
	harness.Equal(t, "the log", b.Dibs(0, "logs", v6ID(2)).Stdout(), "two\n")
	harness.Contains(t, b.Dibs(0, "migrate", "verify", store).Stdout(), "checksums compared: 10")
	b.Dibs(0, "migrate", "register")
	harness.Equal(t, "the jobs of both", len(harness.Decode[protocol.Jobs](b.Dibs(0, "jobs", "--json")).Jobs), 2)
	harness.Equal(t, "the copy", copied.fingerprint(".."), before)

	harness.Must(t, os.RemoveAll(copied.path("../.dibs-host")))
	b.Dibs(harness.ExitUsage, "migrate", "drain", store).Says("it is a copy", "dibs migrate register")
	b.Dibs(harness.ExitFailed, "migrate", "drain", "--store", "jobs").Says("no host store")
	b.Dibs(harness.ExitUsage, "migrate", "drain", "--helper", "missing")
	b.Dibs(0, "run", "--no-wait", "--", "true")
	harness.Must(t, os.RemoveAll(string(s)))
	b.Dibs(0, "jobs").Says("dibs migrate forget")
}

func TestVerifyNamesEachFileThatChangedOrDisagrees(t *testing.T) {
	b, s := withHost(harness.NewBox(t), "v2")
	for n := 3; n < 9; n++ {
		s.receipts(s.archive(n, "log"))
	}
	s.task(v6ID(9), v6ID(1), "")
	b.Dibs(0, "migrate", "drain")
	b.Dibs(0, "migrate", "verify")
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
	harness.Must(t, os.Remove(s.path(in(8, "stderr.log"))))
	want[in(8, "stderr.log")] = "is missing"

	// A second promotion hides nothing.
	b.Dibs(0, "migrate", "drain", "--helper", "worker")
	got := map[string]string{}
	for _, f := range harness.Decode[migrate.Verification](b.Dibs(harness.ExitFailed, "migrate", "verify", "--json")).Findings {
		got[f.Path] += f.Problem
	}
	for path, problem := range want {
		harness.Contains(t, path+": "+got[path], problem)
		delete(got, path)
	}
	harness.Equal(t, "the other findings", fmt.Sprint(got), "map[]")
	harness.Contains(t, b.Dibs(harness.ExitFailed, "migrate", "verify").Stdout(), `new\nfile: it was added`)
}

func TestRollbackCallsADrainOffAndRefusesWhatIsUnsafe(t *testing.T) {
	b, s := withHost(harness.NewBox(t), "v2")
	helper := worker(b, "work", "10").Says("running")
	drain := b.Start("migrate", "drain").Says("waiting")
	b.Dibs(0, "migrate", "rollback").Says("called off")
	drain.Exits(harness.ExitFailed).Says("called the migration off")
	b.Dibs(0, "run", "--no-wait", "--", "true")
	b.Write("10.end", "")
	helper.Exits(0)

	b.Dibs(0, "migrate", "drain", "--helper", "worker")
	unsafe := func(cause string) {
		t.Helper()
		refusal := harness.Decode[protocol.Failure](b.Dibs(harness.ExitNotNow, "--json", "migrate", "rollback").Says(cause))
		harness.Equal(t, "the code", refusal.Error.Code, protocol.HostUpgradeRollbackUnsafe)
	}
	run, _ := b.Hold("dibs")
	unsafe("lane dibs")
	b.End("dibs")
	run.Exits(0)
	s.lease(v6ID(11), time.Now().Add(time.Hour))
	unsafe("has the lease")
	harness.Must(t, os.RemoveAll(s.path("leases/heavy")))
	s.edit("layout.json", `"version":2`, `"version":3`)
	unsafe("layout 3")
	s.edit("layout.json", `"version":3`, `"version":2`)
	s.edit(v6Dir(v6ID(1))+"/meta.json", ":6,", ":7,")
	unsafe("protocol 7")
	s.edit(v6Dir(v6ID(1))+"/meta.json", ":7,", ":6,")
	b.Write("worker.v6", "#!/bin/sh\n")
	unsafe("is not the helper that was set aside")
	b.Write("worker.v6", oldHelperScript)

	b.Dibs(0, "migrate", "rollback").Says("is undone")
	b.Write("12.end", "")
	worker(b, "work", "12").Exits(0)

	// A store that is deleted in mid-drain does not stop the box for ever.
	s.mkdir("incoming/" + v6ID(13))
	b.Dibs(harness.ExitNotNow, "migrate", "drain").Says("needs a person")
	harness.Must(t, os.RemoveAll(string(s)))
	b.Dibs(0, "migrate", "rollback")
	b.Dibs(0, "run", "--no-wait", "--", "true")
}

func TestWhatWouldBlockForEverIsAcceptedByAFlagThatIsRecorded(t *testing.T) {
	b, s := withHost(harness.NewBox(t), "v2")
	harness.Must(t, os.RemoveAll(s.path(v6Dir(s.archive(3, "")))))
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
	harness.Equal(t, "the blockers that no flag accepts", len(plan(b, harness.ExitNotNow, "--accept-older", "--accept-collected").Blockers), 1)
	older(5)

	before := s.archives()
	b.Dibs(harness.ExitNotNow, "migrate", "drain", "--wait", "0", "--accept-older").Says("--accept-collected")
	b.Dibs(0, "migrate", "drain", "--accept-older", "--accept-collected").Says("what you accepted (3)")
	harness.Contains(t, s.read("../.dibs-host/promotion.json"), "job-index/"+v6ID(3), v6Dir(v6ID(4)))
	harness.Equal(t, "the archives", s.archives(), before)
	harness.Equal(t, "what stays accepted", len(plan(b, 0).Accepted), 3)
	b.Dibs(0, "migrate", "verify")
	b.Dibs(harness.ExitProtocol, "show", v6ID(4)).Says("protocol 3")
	older(6)
	plan(b, harness.ExitNotNow)
}

func TestSecondDrainGrantsNothingUntilItIsDoneOrCalledOff(t *testing.T) {
	b, s := withHost(harness.NewBox(t), "v2")
	store := "--store=" + string(s)
	b.Dibs(0, "migrate", "drain")
	helper := worker(b, "work", "10").Says("running")
	b.Spawn(b.Command("cp", "-r", "share/mac-worker", "backup")).Exits(0)
	b.Dibs(0, "migrate", "register", "--store", "backup/host")
	b.Dibs(harness.ExitNotNow, "migrate", "drain", "--helper", "worker", "--wait", "0", store).Says("dibs migrate rollback --store " + string(s))
	b.Dibs(harness.ExitNotNow, "migrate", "drain", "--wait", "0")
	b.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true")
	b.Dibs(0, "migrate", "rollback").Says("called off")
	b.Dibs(0, "run", "--no-wait", "--", "true")
	b.Write("10.end", "")
	helper.Exits(0)
	harness.Equal(t, "whether it is still promoted", plan(b, 0).Promoted, true)
	harness.Equal(t, "the state, which the backup has as running", b.Show(v6ID(10)).State, lease.Failed)

	s.edit("../.dibs-host/checksums", sha("two\n"), sha("forged"))
	b.Dibs(harness.ExitFailed, "migrate", "drain", "--helper", "worker").Says("checksums of its first promotion have been changed")
	s.edit("../.dibs-host/checksums", sha("forged"), sha("two\n"))
	b.Dibs(0, "migrate", "drain", "--helper", "worker")
	harness.Must(t, os.RemoveAll(s.path("../.dibs-host")))
	b.Dibs(0, "migrate", "drain", "--helper", "worker")
	b.Dibs(0, "migrate", "rollback")
	harness.Equal(t, "the helper", b.Read("worker"), oldHelperScript)
}
