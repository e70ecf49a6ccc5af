package cards

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

var mixedKinds = []string{"1 NVIDIA GeForce RTX 2080 Ti (11 GiB)", "4 NVIDIA A100 80GB PCIe (80 GiB)", "1 NVIDIA GeForce RTX 4090 (24 GiB)", "1 NVIDIA A10 (24 GiB)"}

func TestCardsAreChosenByModelSizeAndLinks(t *testing.T) {
	b := harness.NewMixedBox(t)
	for _, c := range [][2]string{
		{"--model a10", "6"}, {"--model A100", "1"}, {"--model H100,rtx-4090", "5"}, {"--model h100 --model 2080", "0"},
		{"--min-mem 8G", "0"}, {"--min-mem 24G", "5"}, {"--min-mem 25G", "1"}, {"--min-mem 80G", "1"}, {"--min-mem 12G --model rtx", "5"},
		{"--gpus 2", "1,3"}, {"--gpus 4", "1,2,3,4"}, {"--gpus 2 --model rtx", "0,5"}, {"--gpu 2,4 --linked", "2,4"},
		{"--gpus all", "0,1,2,3,4,5,6"}, {"--gpus all --model a100", "1,2,3,4"}, {"--gpus ALL --min-mem 24G", "1,2,3,4,5,6"},
	} {
		b.Gets(c[0], c[1])
	}
	b.Reserve("--for", "1h", "--gpu", "2", "--lane", "other")
	b.Gets("--model a100", "4")
	b.Gets("--gpus 2", "1,3")
	harness.Equal(t, "the calls of topo", strings.Count(b.Read(b.Tool("calls")), "topo -m"), 1)
}

func TestRequestThatNoCardCouldMeetIsRefusedWithTheKinds(t *testing.T) {
	b := harness.NewMixedBox(t)
	for _, flags := range []string{"--model H100", "--model a1", "--min-mem 81G", "--gpus 5 --model a100", "--gpus 3 --linked", "--gpus 2 --linked --model rtx", "--gpus all --model H100", "--gpus all --linked"} {
		for _, line := range []string{"run %s -- true", "submit %s -- true", "reserve --for 1h %s", "check %s"} {
			b.Line(harness.ExitUsage, fmt.Sprintf(line, flags)).Says(mixedKinds...)
		}
	}
	b.Line(harness.ExitUsage, "run --gpu 0 --model a100 -- true").Says(mixedKinds...)
	harness.Equal(t, "what was queued or ran", b.Queue()+b.Past(), "")
}

func TestCheckOfANamedCardOfAnotherKindDoesNotDenyTheOthers(t *testing.T) {
	harness.NewMixedBox(t).Line(harness.ExitUsage, "check --gpu 0 --model a100").Says(mixedKinds...)
}

func TestBadDemandsAreNamed(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_RESOURCES_CPUS=8", "DIBS_RESOURCES_RAM=64G")
	for flags, want := range map[string]string{
		"--model=": "names no model", "--model ,": "names no model", "--model=?": "no list of models", "--model " + strings.Repeat("a", 257): "limit is 256",
		"--min-mem 40": "min-mem", "--min-mem=-1G": "min-mem", "--min-mem 0": "min-mem", "--ram lots": "ram", "--ram 0": "ram",
		"--cpus 0": "at least 1", "--cpus=-2": "at least 1", "--cpus 1.5": "cpus", "--cpus 9": "8 cores", "--ram 65G": "64 GiB",
		"--linked": "--gpus 2", "--gpus 0 --model a100": "no card", "--gpus all --gpu 0": "not both", "--gpus every": "gpus",
		"--model a100": "2 of unknown model", "--min-mem 1G": "size unknown", "--gpus 2 --linked": "none is known to have a link",
	} {
		b.Line(harness.ExitUsage, "run "+flags+" -- true").Says(want)
		b.Line(harness.ExitUsage, "check "+flags).Says(want)
	}
	b.Gets("--gpus all", "0,1")
}

func TestLinkedRequestWaitsForAPairAndHoldsUpNoOtherKind(t *testing.T) {
	b := harness.NewMixedBox(t)
	b.Hold("one", "--gpu", "1")
	b.Hold("two", "--gpu", "2")
	b.Line(0, "check --gpus 2 --model a100")
	b.Line(harness.ExitNotNow, "check --gpus 2 --linked").Says("--linked")
	b.Line(harness.ExitNotNow, "check --gpus all")
	b.Gets("--gpus 2 --model a100", "3,4")
	b.Enqueue("pair", "--gpus", "2", "--linked").Says("NVLink")
	b.Line(harness.ExitNotNow, "run --no-wait --model a100 -- true")
	b.Gets("--gpus 3", "0,5,6")
	b.End("two")
	harness.Equal(t, "the pair", b.Started("pair").Cards, "atlas/2,atlas/4")
}

func TestDemandsLastThroughARestartAtWhichTheTopologyIsNotTold(t *testing.T) {
	b := harness.NewMixedBox(t)
	held := b.Reserve("--for", "1h", "--gpus", "all", "--model", "a100", "--cpus", "2", "--lane", "other")
	b.Enqueue("run", "--gpus", "2", "--linked")
	b.Submit("job", "--gpus", "2", "--min-mem", "40G", "--ram", "1G")
	b.Submit("all", "--gpus", "all")
	b.Write(b.Tool("topo"), "")
	b.Crash()
	b.StillWaits("run")
	status := b.Status()
	harness.Equal(t, "the cores that are held", status.Boxes[0].Resources.Held.CPUs, 2)
	harness.Equal(t, "the demands", fmt.Sprint(status.Queue[0].Words(), "; ", status.Queue[1].Words()), "NVLink; at least 40 GiB, 1 GiB of RAM")
	harness.Equal(t, "that the job has an estimate", status.Queue[1].EstimatedStart != nil, true)
	b.Dibs(0, "release", held)
	harness.Equal(t, "the cards", b.Started("run").Cards+" "+b.Started("job").Cards, "atlas/1,atlas/3 atlas/2,atlas/4")
	b.End("run", "job")
	harness.Equal(t, "the cards of the last", len(strings.Split(b.Started("all").Cards, ",")), 7)
}

func TestSharesKeepToTheirKind(t *testing.T) {
	b := harness.NewMixedBox(t)
	b.Hold("small", "--mem", "2G", "--model", "2080")
	_, large := b.Hold("large", "--mem", "20G", "--min-mem", "40G")
	harness.Equal(t, "the card", large.Cards, "atlas/1")
	b.Gets("--mem 2G --model a100", "1")
	b.Gets("--mem 2G --model a10", "6")
	b.Gets("--min-mem 8G", "5")
	b.Line(0, "check --mem 2G --model 2080")
	b.Line(harness.ExitNotNow, "check --mem 10G --model 2080")
	b.Line(harness.ExitUsage, "run --mem 30G --model a10 -- true").Says("23028 MiB")
}

func TestInnerRunsAndAReservationsLaneChooseAmongItsCards(t *testing.T) {
	b := harness.NewMixedBox(t)
	const outer = "--gpu 0,1,2,4 -- dibs run "
	b.Gets(outer+"--model a100", "1,2,4")
	b.Gets(outer+"--gpus 1 --min-mem 40G", "1")
	b.Gets(outer+"--gpus 2 --linked", "2,4")
	b.Gets(outer+"--gpus all", "0,1,2,4")
	b.Line(harness.ExitUsage, "run "+outer+"--model a10 -- true").Says("could deadlock", "model a10")

	b.Reserve("--for", "1h", "--gpu", "0,2,4", "--lane", "mine")
	b.Gets("--lane mine --model 2080", "0")
	b.Gets("--lane mine --gpus 2 --linked", "2,4")
	b.Gets("--lane mine --model a10", "6")
	b.Gets("--lane mine --gpus all", "0,2,4,1,3,5,6")
	harness.Equal(t, "the answer", harness.Decode[protocol.Checked](b.Line(0, "check --json --lane mine --gpus 2 --linked")).Answer, protocol.Yours)
}

func TestTasksAndLaterAttemptsKeepTheirDemands(t *testing.T) {
	b := harness.NewMixedBox(t)
	const note = "echo $DIBS_GPUS/$DIBS_CPUS >>"
	b.Dibs(0, "wait", b.SubmitLine(note+"tasks", "--array", "1-3", "--model", "a10", "--cpus", "3"))
	harness.Equal(t, "what the tasks had", b.Read("tasks"), strings.Repeat("atlas/6/3\n", 3))
	id := b.SubmitLine(note+"attempts; exit 3", "--retries", "1", "--gpus", "all", "--model", "rtx", "--cpus", "2")
	b.Dibs(3, "wait", id)
	b.Dibs(0, "retry", id)
	b.Dibs(3, "wait", id)
	attempts := strings.Fields(b.Read("attempts"))
	harness.Equal(t, "what the attempts had", fmt.Sprint(len(attempts) > 2, slices.Compact(attempts)), "true [atlas/0,atlas/5/2]")
}

func TestUpdateSetsDemandsAndTakesThemBack(t *testing.T) {
	b := harness.NewMixedBox(t)
	b.Submit("job", "--paused")
	for _, c := range [][2]string{
		{"--model a100 --min-mem 40G --gpus 2 --linked --cpus 2 --ram 1G", "model a100, at least 40 GiB, NVLink, 2 cores and 1 GiB of RAM"},
		{"--model= --cpus 0", "at least 40 GiB, NVLink, 1 GiB of RAM"}, {"--min-mem 0 --linked=false --ram 0", ""},
		{"--gpus all --model rtx", "all cards, model rtx"}, {"--note kept", "all cards, model rtx"}, {"--gpus 0", ""}, {"--gpus all", "all cards"}, {"--gpus 1 --model a10", "model a10"},
	} {
		b.Line(0, "update job "+c[0])
		harness.Equal(t, "the demands after "+c[0], b.Show("job").Words(), c[1])
	}
	for flags, want := range map[string]string{"--model H100": mixedKinds[1], "--linked": "--gpus 2", "--cpus 9": "8 cores", "--cpus=-1": "cores", "--gpu 0": "not of the kind"} {
		b.Line(harness.ExitUsage, "update job "+flags).Says(want)
	}
	b.Line(0, "stop")
	b.Submit("job", "--paused")
	b.Line(0, "update job --paused=false")
	harness.Equal(t, "the card", b.Started("job").Cards, "atlas/6")
	harness.Contains(t, b.Line(0, "show job").Stdout(), "model a10")
	b.Line(harness.ExitUsage, "update job --cpus 1")
}

func TestUpdateChangesTheNumberOfCardsAndAnArraysTasks(t *testing.T) {
	b := harness.NewMixedBox(t)
	job, array := b.SubmitLine("echo $DIBS_GPUS", "--paused"), b.SubmitLine("echo $DIBS_GPUS >>tasks", "--paused", "--array", "1-2")
	b.Line(0, "update "+job+" --gpus 2 --paused=false")
	b.Dibs(0, "wait", job)
	harness.Equal(t, "the job's cards", b.Dibs(0, "logs", job).Stdout(), "atlas/1,atlas/3\n")
	b.Line(0, "update "+array+" --gpus all --model rtx --paused=false")
	b.Dibs(0, "wait", array)
	harness.Equal(t, "the tasks' cards", b.Read("tasks"), strings.Repeat("atlas/0,atlas/5\n", 2))
}

func TestKeyNamesOneJobOnlyWithTheSameDemands(t *testing.T) {
	b := harness.NewMixedBox(t)
	submit := func(code int, flags string) string {
		t.Helper()
		return b.Line(code, "submit --id key "+flags+" -- true").Stdout()
	}
	const same = "--gpus all --model a100 --min-mem 40G --cpus 1 --ram 1G"
	id := submit(0, same)
	b.AwaitJob("key", lease.Succeeded)
	harness.Equal(t, "the job", submit(0, same), id)
	b.Line(0, "retry key")
	b.Line(0, "wait key")
	b.Line(0, "stop")
	harness.Equal(t, "the job after a retry and a restart", submit(0, same), id)
	for _, change := range [][2]string{{"all", "4"}, {"all", "1"}, {"a100", "pcie"}, {"40G", "41G"}, {"cpus 1", "cpus 2"}, {" --ram 1G", ""}} {
		submit(harness.ExitFailed, strings.Replace(same, change[0], change[1], 1))
	}
}

func TestStatusShowsGroupsAndDemands(t *testing.T) {
	b := harness.NewMixedBox(t)
	b.Hold("holder", "--gpu", "1", "--cpus", "3", "--ram", "16G")
	b.Submit("waiter", "--gpus", "all", "--min-mem", "24G", "--paused")
	harness.Contains(t, strings.Join(strings.Fields(b.Line(0, "status --groups").Stdout()), " "),
		"atlas 1,3 NVLink 1 of 2 NVIDIA A100 80GB PCIe 0 0-7", "atlas 2,4 NVLink 2 of 2", "atlas 1,2,3,4 NUMA node 3 of 4", "3 of 8 cores")
	harness.Contains(t, b.Line(0, "status --verbose").Stdout(), "3 cores and 16 GiB of RAM", "all cards, at least 24 GiB")
	harness.Contains(t, b.Line(0, "status --groups --json").Stdout(),
		`"groups":[{"box":"atlas","joined_by":"NVLink","cards":["atlas/1","atlas/3"]},`, `"numa_node":"1","cores":"8-15"`,
		`"resources":{"total":{"cpus":8,"ram_mib":65536},"held":{"cpus":3,"ram_mib":16384}}`, `"min_memory_mib":24576,"all_gpus":true`)
}

func TestFlagsThatExcludeEachOtherAreAMistakeOfUsage(t *testing.T) {
	b := harness.NewBox(t)
	b.Line(harness.ExitUsage, "status --groups --watch").Says("--groups", "--watch")
	b.Line(harness.ExitUsage, "jobs --tasks --csv").Says("tasks", "csv")
}

func TestStatusCountsTheCardsThatARequestForAllWouldTake(t *testing.T) {
	b := harness.NewMixedBox(t)
	b.Hold("holder", "--gpu", "1")
	b.Submit("all", "--gpus", "all", "--model", "a100")
	harness.Equal(t, "the cards in status and in show", fmt.Sprint(b.Status().Queue[0].GPUs, b.Show("all").GPUs), "4 4")
}

func TestAgentChoosesByKind(t *testing.T) {
	b := harness.NewMixedBox(t)
	a := b.Agent()
	harness.Equal(t, "the pair", a.Call("reserve", `"gpus":2,"linked":true,"min_mem":"40G","cpus":6,"ram":"8G","lane":"other"`).Environment["DIBS_GPUS"], "atlas/1,atlas/3")
	for arguments, want := range map[string]string{`"model":"a10"`: "free", `"gpus":2,"linked":true`: "free", `"gpus":3,"model":"a100"`: "taken", `"cpus":3`: "taken"} {
		harness.Equal(t, "the answer to "+arguments, a.Call("check", arguments).Answer, want)
	}
	harness.Contains(t, a.Call("check", `"ram":"60G"`).Reason, "56 GiB")
	job := a.Call("submit", `"command":["true"],"model":"a10","cpus":1`).Job
	harness.Equal(t, "the job's cards", fmt.Sprint(b.AwaitJob(string(job.ID), lease.Succeeded).Cards), "[atlas/6]")
	for arguments, want := range map[string]string{`"model":"H100"`: mixedKinds[1], `"min_mem":"40"`: "min_mem", `"ram":"x"`: "ram", `"cpus":-1`: "cores", `"linked":true`: "2 or more"} {
		a.Refused("check", arguments, want)
		a.Refused("reserve", arguments, want)
		a.Refused("submit", `"command":["true"],`+arguments, want)
	}
}
