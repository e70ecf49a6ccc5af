//go:build root

package root

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestRootCoordinatorRunsAJobAsItsUserAndKeepsOthersOut(t *testing.T) {
	b := harness.NewSharedBox(t, "ROOTS_SECRET=x").Serve()
	anas := b.With("ROOTS_SECRET=").Under("setpriv", "--reuid", harness.Ana, "--regid", harness.Ana, "--groups", "54310,54311", "sh", "-c", `umask 027; exec "$@"`, "sh")
	bobs := b.As(harness.Bob)
	id := strings.TrimSpace(anas.Dibs(0, "submit", "--id", "mine", "--", "sh", "-c", `echo $(id -u) $(id -G) $(umask) "[$ROOTS_SECRET]"; echo own >/dev/stderr; job "$0" anas`, b.Jobs).Stdout())
	job := b.Started("anas")
	harness.Equal(t, "the log", anas.Dibs(0, "logs", id).Stdout(), "54301 54301 54310 54311 0027 []\n")
	harness.Equal(t, "the other log", b.Dibs(0, "logs", id, "--stderr").Stdout(), "own\n")

	bobs.Dibs(harness.ExitNotAllowed, "logs", id).Says("belongs to " + harness.Ana)
	bobs.Dibs(harness.ExitNotAllowed, "show", id, "--logs")
	bobs.Dibs(harness.ExitNotAllowed, "cancel", id)
	bobs.Dibs(harness.ExitNotAllowed, "drain")
	bobs.With("DIBS_HOLD="+id).Dibs(harness.ExitUsage, "report-check", "--name", "forged", "--status", "pass")
	bobs.Spawn(bobs.Command("cat", b.Data("jobs/kept/"+id+".stdout"))).Exits(1)
	harness.Equal(t, "what bob sees of the command", fmt.Sprint(bobs.Show(id).Command, bobs.Show(id).Program), "[]sh")
	if bobs.Submit("mine") == id {
		t.Fatal("two users' keys name one job")
	}

	// A lifeline is its user's to write, and root must not signal whatever it lists.
	victim := b.Outsider("victim").Process
	keeper, err := holder.Identify(*b.Card(0).Holders[0].PID)
	harness.Must(t, err)
	b.Kill(keeper)
	line, err := os.OpenFile(b.Home+"/run/lifelines/"+id, os.O_WRONLY, 0)
	harness.Must(t, errors.Join(err, holder.Record{Descendants: []lease.Process{victim}}.Write(line), line.Close()))
	b.Dibs(0, "stop")
	b.Serve()
	anas.Start("cancel", id)
	b.AwaitDeath(job.Process)
	b.Throughout(time.Second, func() { harness.Equal(t, "root's process", holder.Judge(victim).Verdict, lease.Alive) })
}

func TestAnotherUsersCoordinatorIsNotSentAJob(t *testing.T) {
	b := harness.NewSharedBox(t)
	b.As(harness.Ana).Serve()
	for _, other := range []*harness.Box{b.As(harness.Bob), b} {
		other.Dibs(harness.ExitNotAllowed, "submit", "--", "true").Says("the coordinator is "+harness.Ana+"'s", "were not sent")
	}
	b.As(harness.Ana).End("anas")
	anas := b.As(harness.Ana)
	anas.Dibs(0, "wait", anas.Submit("anas"))

	anas.Dibs(0, "drain")
	anas.Submit("stranded")
	anas.Dibs(0, "stop")
	harness.Contains(t, b.Dibs(0, "status").Prose(), "the coordinator of "+harness.Ana+" has unfinished jobs")
	anas.Dibs(harness.ExitFailed, "wait", "stranded").Says("has unfinished jobs")
	anas.Dibs(harness.ExitCannotDecide, "submit", "--id", "stranded", "--", "true")
}

func TestJobFromAnotherBoxRunsUnderItsUsersNameAndNeverAsRoot(t *testing.T) {
	// The two boxes number ana differently, and only atlas knows bob.
	base := harness.NewSharedBox(t, harness.LabTTL, harness.AcceptRemote)
	base.Write("passwd-atlas", "root:x:0:0::/:\nana:x:54301:54301::/:\nbob:x:54302:54302::/:\nmallory:x:54304:54304::/:\n")
	base.Write("passwd-borg", "root:x:0:0::/:\nana:x:54321:54321::/:\nmallory:x:0:0::/:\n")
	base.Write("group-borg", "root:x:0:\nana:x:54321:\ngpu:x:54330:ana\n")
	atlas := after(base.Sibling("atlas"), "mount --bind passwd-atlas /etc/passwd").Found()
	borg := after(base.Sibling("borg"), "mount --bind passwd-borg /etc/passwd && mount --bind group-borg /etc/group").Join(atlas)
	anas := atlas.As(harness.Ana)

	anas.Dibs(0, "submit", "--id", "who", "--box", "borg", "--", "sh", "-c", "echo $(id -u) $(id -G)")
	anas.Dibs(0, "wait", "who")
	harness.Equal(t, "the log", anas.Dibs(0, "logs", "who").Stdout(), "54321 54321 54330\n")
	borg.As("54321").Dibs(0, "logs", "who")
	borg.As(harness.Ana).Dibs(harness.ExitNotAllowed, "logs", string(anas.Show("who").ID))
	atlas.As(harness.Bob).Dibs(harness.ExitUsage, "submit", "--box", "borg", "--", "true").Says("borg has no user bob")
	atlas.As(harness.Bob).Dibs(0, "submit", "--anywhere", "--", "true").Says("left out: borg has no user bob")
	atlas.Dibs(harness.ExitNotAllowed, "submit", "--box", "borg", "--", "true").Says("as root")
	atlas.As("54304").Dibs(harness.ExitNotAllowed, "submit", "--box", "borg", "--", "true").Says("as root")
}

func TestFullLogDiskLosesNoJob(t *testing.T) {
	b := harness.NewSharedBox(t)
	logs := b.Data("jobs")
	b = inside(b, "mkdir -p "+logs+" && mount -t tmpfs -o size=40m none "+logs)
	b.Dibs(0, "submit", "--id", "loud", "--", "sh", "-c", `job "$0" loud; exec cat /dev/zero`, b.Jobs)
	b.Submit("next")
	b.End("loud")
	b.Dibs(harness.ExitFailed, "wait", "loud").Says("exited with code 1")
	b.Await("the next job says why it waits", func() bool { return strings.Contains(b.Show("next").Reason, "no space left") })
	b.Dibs(harness.ExitFailed, "submit", "--", "true").Says("the jobs' logs", "free some space")
	b.Dibs(0, "run", "--", "true")
	b.Dibs(0, "stop")
	b.StillWaits("next")
	b.Spawn(b.Command("sh", "-c", `rm "$0"/kept/*.stdout`, logs)).Exits(0)
	b.Started("next")
}

func TestFiltersCoverOnesOwnJobsAndOutputIsWrittenAsItsUser(t *testing.T) {
	b := harness.NewSharedBox(t).Serve()
	anas, bobs := b.As(harness.Ana), b.As(harness.Bob)
	harness.Must(t, os.Mkdir(b.Path("roots"), 0o755))
	anas.Dibs(harness.ExitFailed, "wait", anas.SubmitLine("true", "--output", "roots/log"))
	harness.Equal(t, "that root's folder has the log", harness.Exists(b.Path("roots/log")), false)
	failed := anas.SubmitLine("stat -c %u anas.log; exit 1", "--output", "anas.log")
	anas.Dibs(1, "wait", failed)
	harness.Equal(t, "the owner", b.Read("anas.log"), harness.Ana+"\n")

	array := anas.SubmitLine("echo {secret}", "--param", "secret=hunter2,x", "--paused", "--lane", "sweep")
	own := bobs.SubmitLine("true", "--paused", "--lane", "sweep")
	for _, line := range []string{"retry " + failed, "update --note x " + array, "cancel " + array + ".0", "cancel --user " + harness.Ana} {
		bobs.Dibs(harness.ExitNotAllowed, strings.Fields(line)...)
	}
	seen := bobs.Dibs(0, "jobs", array, "--json").Stdout() + bobs.Dibs(0, "show", array+".0", "--json").Stdout() + bobs.Dibs(0, "jobs", "--json").Stdout()
	harness.Equal(t, "that bob sees a value", strings.Contains(seen, "hunter2"), false)
	bobs.Dibs(0, "cancel", "--lane", "sweep")
	bobs.AwaitJob(own, lease.Cancelled)
	b.Dibs(0, "cancel", "--all")
	b.Dibs(0, "update", array, "--priority", "5")
	job := anas.Show(array)
	harness.Equal(t, "the array", fmt.Sprint(job.State, " ", job.Priority), "queued 5")
	b.Dibs(0, "cancel", "--user", harness.Ana)
	anas.AwaitJob(array, lease.Cancelled)
}
