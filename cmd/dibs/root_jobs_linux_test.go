//go:build root

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestRootCoordinatorRunsAJobAsItsUserAndKeepsOthersOut(t *testing.T) {
	b := newSharedBox(t, "ROOTS_SECRET=x").serve()
	anas := b.with("ROOTS_SECRET=").under("setpriv", "--reuid", ana, "--regid", ana, "--groups", "54310,54311", "sh", "-c", `umask 027; exec "$@"`, "sh")
	bobs := b.as(bob)
	id := strings.TrimSpace(anas.dibs(0, "submit", "--id", "mine", "--", "sh", "-c", `echo $(id -u) $(id -G) $(umask) "[$ROOTS_SECRET]"; echo own >/dev/stderr; job "$0" anas`, b.jobs).stdout())
	job := b.started("anas")
	equal(t, "the log", anas.dibs(0, "logs", id).stdout(), "54301 54301 54310 54311 0027 []\n")
	equal(t, "the other log", b.dibs(0, "logs", id, "--stderr").stdout(), "own\n")

	bobs.dibs(exitNotAllowed, "logs", id).says("belongs to " + ana)
	bobs.dibs(exitNotAllowed, "show", id, "--logs")
	bobs.dibs(exitNotAllowed, "cancel", id)
	bobs.dibs(exitNotAllowed, "drain")
	bobs.with("DIBS_HOLD="+id).dibs(exitUsage, "report-check", "--name", "forged", "--status", "pass")
	bobs.spawn(bobs.command("cat", b.data("jobs/kept/"+id+".stdout"))).exits(1)
	equal(t, "what bob sees of the command", fmt.Sprint(bobs.show(id).Command, bobs.show(id).Program), "[]sh")
	if bobs.submit("mine") == id {
		t.Fatal("two users' keys name one job")
	}

	// A lifeline is its user's to write, and root must not signal whatever it lists.
	victim := b.outsider("victim").Process
	keeper, err := holder.Identify(*b.card(0).Holders[0].PID)
	must(t, err)
	b.kill(keeper)
	line, err := os.OpenFile(b.home+"/run/lifelines/"+id, os.O_WRONLY, 0)
	must(t, errors.Join(err, holder.Record{Descendants: []lease.Process{victim}}.Write(line), line.Close()))
	b.dibs(0, "stop")
	b.serve()
	anas.start("cancel", id)
	b.awaitDeath(job.Process)
	b.throughout(time.Second, func() { equal(t, "root's process", holder.Judge(victim).Verdict, lease.Alive) })
}

func TestAnotherUsersCoordinatorIsNotSentAJob(t *testing.T) {
	b := newSharedBox(t)
	b.as(ana).serve()
	for _, other := range []*box{b.as(bob), b} {
		other.dibs(exitNotAllowed, "submit", "--", "true").says("the coordinator is "+ana+"'s", "were not sent")
	}
	b.as(ana).end("anas")
	anas := b.as(ana)
	anas.dibs(0, "wait", anas.submit("anas"))

	anas.dibs(0, "drain")
	anas.submit("stranded")
	anas.dibs(0, "stop")
	contains(t, b.dibs(0, "status").stdout(), "the coordinator of "+ana+" has unfinished jobs")
	anas.dibs(exitFailed, "wait", "stranded").says("has unfinished jobs")
	anas.dibs(exitCannotDecide, "submit", "--id", "stranded", "--", "true")
}

func TestJobFromAnotherBoxRunsUnderItsUsersNameAndNeverAsRoot(t *testing.T) {
	// The two boxes number ana differently, and only atlas knows bob.
	base := newSharedBox(t, labTTL, acceptRemote)
	base.write("passwd-atlas", "root:x:0:0::/:\nana:x:54301:54301::/:\nbob:x:54302:54302::/:\nmallory:x:54304:54304::/:\n")
	base.write("passwd-borg", "root:x:0:0::/:\nana:x:54321:54321::/:\nmallory:x:0:0::/:\n")
	base.write("group-borg", "root:x:0:\nana:x:54321:\ngpu:x:54330:ana\n")
	atlas := base.sibling("atlas").after("mount --bind passwd-atlas /etc/passwd").found()
	borg := base.sibling("borg").after("mount --bind passwd-borg /etc/passwd && mount --bind group-borg /etc/group").join(atlas)
	anas := atlas.as(ana)

	anas.dibs(0, "submit", "--id", "who", "--box", "borg", "--", "sh", "-c", "echo $(id -u) $(id -G)")
	anas.dibs(0, "wait", "who")
	equal(t, "the log", anas.dibs(0, "logs", "who").stdout(), "54321 54321 54330\n")
	borg.as("54321").dibs(0, "logs", "who")
	borg.as(ana).dibs(exitNotAllowed, "logs", string(anas.show("who").ID))
	atlas.as(bob).dibs(exitUsage, "submit", "--box", "borg", "--", "true").says("borg has no user bob")
	atlas.as(bob).dibs(0, "submit", "--anywhere", "--", "true").says("left out: borg has no user bob")
	atlas.dibs(exitNotAllowed, "submit", "--box", "borg", "--", "true").says("as root")
	atlas.as("54304").dibs(exitNotAllowed, "submit", "--box", "borg", "--", "true").says("as root")
}

func TestFullLogDiskLosesNoJob(t *testing.T) {
	b := newSharedBox(t)
	logs := b.data("jobs")
	b = b.inside("mkdir -p " + logs + " && mount -t tmpfs -o size=40m none " + logs)
	b.dibs(0, "submit", "--id", "loud", "--", "sh", "-c", `job "$0" loud; exec cat /dev/zero`, b.jobs)
	b.submit("next")
	b.end("loud")
	b.dibs(exitFailed, "wait", "loud").says("exited with code 1")
	b.await("the next job says why it waits", func() bool { return strings.Contains(b.show("next").Reason, "no space left") })
	b.dibs(exitFailed, "submit", "--", "true").says("the jobs' logs", "free some space")
	b.dibs(0, "run", "--", "true")
	b.dibs(0, "stop")
	b.stillWaits("next")
	b.spawn(b.command("sh", "-c", `rm "$0"/kept/*.stdout`, logs)).exits(0)
	b.started("next")
}
