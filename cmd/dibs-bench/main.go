// Command dibs-bench measures dibs beside flock, etcdctl lock, task-spooler and pueue, in one run on one disk.
// docs/performance.md describes each measurement.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// bench is one run.
type bench struct {
	self, dibs, dir string
	rounds, queued  int
	idle, lease     time.Duration
	only            string
	contenders      []contender
	out             io.Writer
}

func main() {
	b := bench{out: os.Stdout}
	flag.StringVar(&b.dibs, "dibs", "", "the dibs binary to measure (default: build the clone that this is run in)")
	flag.StringVar(&b.dir, "dir", os.TempDir(), "a folder on the disk to measure; tmpfs would make fsync free")
	flag.IntVar(&b.rounds, "rounds", 100, "samples of each quick measurement; the slow ones take a tenth as many")
	flag.IntVar(&b.queued, "queued", 10_000, "the length of the long queue; the sizes of drain, load and sweep go with it")
	flag.DurationVar(&b.idle, "idle", 30*time.Second, "how long to watch the idle servers")
	flag.DurationVar(&b.lease, "lease", 10*time.Second, "the lifetime of a lease, for dibs and etcdctl")
	flag.StringVar(&b.only, "only", "speed,faults", "the parts to measure, out of speed, faults, box, jobs, lab, queue, drain, load and sweep")
	flag.Parse()
	var err error
	if flag.NArg() == 3 && flag.Arg(0) == detachArgument {
		err = detach(detachment(flag.Arg(1)), flag.Arg(2))
	} else {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
		err = b.run(ctx)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "dibs-bench:", err)
		os.Exit(1)
	}
}

func (b bench) run(ctx context.Context) (err error) {
	if b.rounds < 1 || b.idle <= 0 || b.lease < 2*time.Second || b.lease%time.Second != 0 {
		return errors.New("-rounds and -idle must be above 0, and -lease a whole number of seconds from 2")
	}
	if b.queued < 200 {
		return errors.New("-queued must be at least 200")
	}
	var parts []func(bench, context.Context) error
	for name := range strings.SplitSeq(b.only, ",") {
		part, known := map[string]func(bench, context.Context) error{
			"speed": bench.measureSpeed, "faults": bench.measureFaults, "box": bench.measureBox, "jobs": bench.measureJobs, "lab": bench.measureLab,
			"queue": bench.measureQueue, "drain": bench.measureDrain, "load": bench.measureLoad, "sweep": bench.measureSweep,
		}[name]
		if parts = append(parts, part); !known {
			return fmt.Errorf("-only takes speed, faults, box, jobs, lab, queue, drain, load and sweep, and not %q", name)
		}
	}
	if b.dir, err = os.MkdirTemp(b.dir, "dibs-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.findPrograms(ctx); err != nil {
		return err
	}
	fmt.Fprintf(b.out, "%s/%s, %d cores; times are medians unless they say otherwise\n\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, part := range parts {
		if err := part(b, ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) findPrograms(ctx context.Context) (err error) {
	b.contenders = installedContenders()
	if b.self, err = os.Executable(); err != nil {
		return err
	}
	if b.dibs != "" {
		b.dibs, err = exec.LookPath(b.dibs)
		return err
	}
	// As a release is built.
	b.dibs = filepath.Join(b.dir, "dibs")
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-o", b.dibs, "github.com/dibs-gpu/dibs/cmd/dibs")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := build.Run(); err != nil {
		return fmt.Errorf("cannot build dibs: %w; run this in a clone, or pass -dibs PATH", err)
	}
	return nil
}
