//go:build netns && soak

package partitions

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	gopsutil "github.com/shirou/gopsutil/v4/process"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/commands"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

var soakFor = flag.Duration("soak", 20*time.Minute, "how long the soak's faults go on")

const (
	soakClients, soakCards = 200, 4
	// marked is a command that marks its own start and end, under the name $0, and does $1 between them.
	marked = `echo start $DIBS_GPUS $DIBS_HOLD $0 0 >>marks; eval "$1"; echo end $DIBS_GPUS $DIBS_HOLD $0 0 >>marks`
)

// soaker is one client. It does one thing at a time, on any box.
type soaker struct {
	*traffic
	*rand.Rand
	// accepted are the keys of its jobs, and failures what went wrong that never should.
	accepted, failures []string
	// doubted counts the reserves that gave up and named an id to release, and unheard those of them that had been granted.
	doubted, unheard int
}

func (s *soaker) box() *harness.Box { return s.boxes[s.IntN(len(s.boxes))] }

func (s *soaker) work() time.Duration { return time.Duration(s.IntN(400)) * time.Millisecond }

// run sometimes kills its own keeper, has its wrapper killed, or both.
func (s *soaker) run(name string) {
	work := fmt.Sprintf("sleep %f", s.work().Seconds())
	if s.IntN(10) == 0 {
		work = "kill -9 $PPID; " + work
	}
	command := s.box().Command("dibs", "run", "--box", s.box().Name(), "--lane", name, "--wait", "20s", "--", "sh", "-c", marked, name, work)
	if command.Start() != nil {
		return
	}
	if s.IntN(8) == 0 {
		defer time.AfterFunc(s.work()*time.Duration(1+s.IntN(5)), func() { _ = command.Process.Kill() }).Stop()
	}
	_ = command.Wait()
}

func (s *soaker) mark(card string, hold lease.HoldID, name string) {
	harness.AppendLine(s.boxes[0].Path("marks"), fmt.Sprint("start ", card, " ", hold, " ", name, " 0"))
	time.Sleep(s.work())
	harness.AppendLine(s.boxes[0].Path("marks"), fmt.Sprint("end ", card, " ", hold, " ", name, " 0"))
}

// insist tries until done is true. Every fault is healed long before it gives up.
func (s *soaker) insist(what string, done func() bool) bool {
	for deadline := time.Now().Add(5 * harness.Patience); !done(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			s.failures = append(s.failures, "gave up trying to "+what)
			return false
		}
	}
	return true
}

func (s *soaker) reserve(name string) {
	b := s.box()
	granted, failure := ask[commands.Reserved](b, "reserve", "--box", s.box().Name(), "--lane", name, "--for", "1h", "--wait", "20s")
	if failure == nil {
		s.mark(granted.Cards[0], granted.Hold, name)
		s.release(b, string(granted.Hold))
	} else if _, id, ok := strings.Cut(strings.Join(failure.Remedies, "\n"), "once one runs:  dibs release "); ok {
		s.doubted++
		s.unheard += s.release(b, id)
	}
}

// release returns how many holds it ended.
func (s *soaker) release(b *harness.Box, id string) (ended int) {
	s.insist("release "+id, func() bool {
		changed, failure := ask[protocol.Changed](b, "release", id)
		ended = len(changed.Holds)
		return failure == nil || failure.Code == protocol.NotFound
	})
	return ended
}

func (s *soaker) submit(name string) {
	flags := [][]string{{}, {"--anywhere"}, {"--box", s.box().Name()}}[s.IntN(3)]
	args := slices.Concat([]string{"submit", "--id", name}, flags, []string{"--", "sh", "-c", marked, name, fmt.Sprintf("sleep %f", s.work().Seconds())})
	if !s.insist("submit "+name, func() bool { _, failure := ask[protocol.Job](nobody(s.box()), args...); return failure == nil }) {
		return
	}
	s.accepted = append(s.accepted, name)
	s.insist("wait for "+name, func() bool {
		job, failure := ask[protocol.Job](nobody(s.box()), "wait", name, "--wait", "30s")
		if failure != nil && failure.Code == protocol.JobNotFound || job.State.Finished() && job.State != lease.Succeeded {
			s.failures = append(s.failures, fmt.Sprint(name, ": ", job.State, " ", job.Reason, " ", failure))
			return true
		}
		return job.State.Finished()
	})
}

// legacy takes a box's lock file as an old lane would, if nobody has it. dibs writes that file for card 0.
func (s *soaker) legacy(name string) {
	b := s.box()
	path := b.Path(b.Name() + ".lock")
	if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err == nil {
		_, _ = fmt.Fprintf(file, "%s since %s\n", name, time.Now().Format(time.RFC3339))
		_ = file.Close()
		s.mark(b.Name()+"/0", "legacy", name)
		_ = os.Remove(path)
	}
}

func (s *soaker) live(id int) {
	for n := 0; ; n++ {
		select {
		case <-s.stop:
			return
		case <-time.After(time.Duration(s.IntN(30_000)) * time.Millisecond):
		}
		[]func(string){s.run, s.run, s.run, s.submit, s.submit, s.reserve, s.legacy}[s.IntN(7)](fmt.Sprint("client", id, "-", n))
	}
}

// gauge is a coordinator's resident MiB, goroutines, descriptors and database MiB.
type gauge [4]float64

var gaugeNames = []string{"memory, MiB", "goroutines", "descriptors", "database, MiB"}

func readGauge(b *harness.Box, pid lease.PID) (g gauge) {
	p := gopsutil.Process{Pid: int32(pid)}
	memory, err := p.MemoryInfo()
	harness.Must(b.T, err)
	descriptors, err := p.NumFDs()
	harness.Must(b.T, err)
	diagnosis, _ := ask[protocol.Diagnosis](b, "doctor")
	lab, _ := ask[protocol.Lab](b, "lab", "members")
	database := *cmp.Or(lab.SizeBytes, new(int64))
	return gauge{float64(memory.RSS) / (1 << 20), float64(diagnosis.Goroutines), float64(descriptors), float64(database) / (1 << 20)}
}

func TestSoak(t *testing.T) {
	// The history and the fair window are short, so that both are full within the first third. Each holder has a lane of its own.
	l := wire(harness.NewBox(t, harness.LabTTL, harness.AcceptRemote, fmt.Sprint("DIBS_CARDS=", soakCards), "DIBS_HISTORY_KEEP=500", "DIBS_QUEUE_ORDER=fair", "DIBS_QUEUE_FAIR_WINDOW=1m").Shared(), "borg", "cray")
	l.spared = l.boxes[0]
	for _, b := range l.boxes {
		b.Dibs(0, "legacy", "import", b.Name()+".lock", "--gpu", "0")
		b.Dibs(0, "legacy", "cutover", b.Name()+".lock")
	}
	harness.AppendLine(l.spared.Path("marks"), "end none none none 0")
	tr, pid := newTraffic(l.boxes), l.spared.Coordinator().PID
	soakers := make([]soaker, soakClients)
	for i := range soakers {
		soakers[i] = soaker{traffic: tr, Rand: rand.New(rand.NewPCG(*harness.FaultSeed, uint64(1+i)))}
		tr.clients.Go(func() { soakers[i].live(i) })
	}
	var gauges []gauge
	func() {
		defer tr.finish()
		end := time.Now().Add(*soakFor)
		l.sufferWhile(func(step int) bool {
			// After every third fault the lab gets time to work its queue off, and is measured.
			if step%3 == 0 {
				time.Sleep(10 * time.Second)
				gauges = append(gauges, readGauge(l.spared, pid))
			}
			return time.Now().Before(end)
		})
	}()

	l.awaitWhole()
	for _, b := range l.boxes {
		b.Dibs(0, "run", "--gpus", fmt.Sprint(soakCards), "--wait", "30s", "--", "true")
	}
	starts := map[string]int{}
	for _, m := range tr.marks() {
		if m.start {
			starts[m.lane]++
		}
	}
	failures, jobs, doubted, unheard := tr.overlaps(), 0, 0, 0
	for _, s := range soakers {
		doubted, unheard = doubted+s.doubted, unheard+s.unheard
		failures, jobs = append(failures, s.failures...), jobs+len(s.accepted)
		for _, key := range s.accepted {
			if starts[key] != 1 {
				failures = append(failures, fmt.Sprintf("job %s started %d times", key, starts[key]))
			}
		}
	}
	t.Logf("seed %d: %d holders, of which %d were jobs and %d legacy lines", *harness.FaultSeed, len(starts), jobs, strings.Count(l.spared.Read("marks"), " legacy ")/2)
	t.Logf("%d reserves gave up in doubt, and %d of them had been granted", doubted, unheard)
	for i, name := range gaugeNames {
		var peaks [3]float64
		for n, g := range gauges {
			peaks[3*n/len(gauges)] = max(peaks[3*n/len(gauges)], g[i])
		}
		t.Logf("the peak of %s in each third: %.0f", name, peaks)
		if peaks[2] == 0 || peaks[2] > 1.25*max(peaks[0], peaks[1]) {
			failures = append(failures, name+" does not level off")
		}
	}
	harness.Equal(t, "what went wrong", strings.Join(failures, "\n"), "")
}
