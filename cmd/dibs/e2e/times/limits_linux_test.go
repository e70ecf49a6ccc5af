package times

import (
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func TestLabsLimitIsStatedAndAppliesOnlyToLaterWork(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Hold("earlier")
	b.Submit("queued", "--paused")
	b.Line(0, "stop")
	b = b.With("DIBS_LIMITS_DEFAULT_TIME=1s, lane:long=2h", "DIBS_LIMITS_MAX_TIME=1h, lane:long=none")

	b.Line(124, "run -- sleep 600").Says("this lab ends it after 1s")
	job := b.Line(0, "submit --id late -- sleep 600").Says("this lab ends it after 1s")
	b.Line(124, "wait late")
	harness.Equal(t, "the job that the key names", b.Line(0, "submit --id late -- sleep 600").Stdout(), job.Stdout())
	b.Line(0, "run --lane long -- true").Says("after 2h")
	b.Line(0, "run --lane long --timeout 9d -- true")
	harness.Equal(t, "what work is told that gives way, or has its own limit", b.Line(0, "run --preemptible -- true").Stderr()+b.Line(0, "run --timeout 1h -- true").Stderr(), "")

	b.Line(0, "update queued --paused=false")
	harness.Equal(t, "the limit of the earlier job", b.AwaitJob("queued", lease.Running).Timeout, 0)
	harness.Equal(t, "the limit of the earlier run", b.Card(0).Holders[0].TimeLimit, nil)
}

func TestNothingGetsRoundTheLongestTime(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_LIMITS_MAX_TIME=1h")
	b.Reserve("--for", "50m", "--lane", "desk")
	b.Submit("running")
	harness.Equal(t, "the limit of a job with none", b.AwaitJob("running", lease.Running).Timeout, time.Hour)
	b.Submit("cardless", "--gpus", "0", "--paused")
	array := b.SubmitLine("true", "--array", "1-2")
	harness.Equal(t, "the limit of a task", b.Show(array+".1").Timeout, time.Hour)
	for _, line := range []string{
		"run --timeout 61m -- true", "submit --timeout 2h -- true", "reserve --for 2h", "reserve --at +1d --for 2h", "extend --lane desk --for 20m",
		"update running --timeout 2h", "update running --timeout 0", "update cardless --gpus 1 --timeout 2h", "update " + array + " --timeout 0",
	} {
		b.Line(harness.ExitUsage, line).Says("limits.max_time allows", "at most 1h")
	}
	b.Line(0, "extend --lane desk --for 5m")
	b.Line(0, "update cardless --gpus 1")
	harness.Equal(t, "the limit of a job that has got its first card", b.Show("cardless").Timeout, time.Hour)
}

func TestMistakesInTimeLimitsAreNamed(t *testing.T) {
	b := harness.NewBox(t)
	for value, want := range map[string]string{"4": "unit", "ana=1h,ana=2h": "second limit", "lane:=1h": "no name", "0s": "between"} {
		b.With("DIBS_LIMITS_MAX_TIME="+value).Line(harness.ExitUsage, "status").Says("limits.max_time", want)
	}
}
