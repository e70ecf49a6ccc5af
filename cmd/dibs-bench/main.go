// Command dibs-bench measures dibs beside flock, etcdctl lock and task-spooler, in one run on one disk.
// docs/performance.md describes each measurement.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"
)

// bench is one run.
type bench struct {
	dibs, dir string
	rounds    int
	idle      time.Duration
	only      string
}

func main() {
	var b bench
	flag.StringVar(&b.dibs, "dibs", "dibs", "the dibs binary to measure")
	flag.StringVar(&b.dir, "dir", os.TempDir(), "a folder on the disk to measure; tmpfs would make fsync free")
	flag.IntVar(&b.rounds, "rounds", 100, "samples of each quick measurement; the slow ones take a tenth as many")
	flag.DurationVar(&b.idle, "idle", 30*time.Second, "how long to watch an idle coordinator")
	flag.StringVar(&b.only, "only", "", "measure only one part: box, jobs or lab")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	err := b.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "dibs-bench:", err)
		os.Exit(1)
	}
}

func (b bench) run(ctx context.Context) (err error) {
	if b.rounds < 1 || b.idle <= 0 {
		return errors.New("-rounds and -idle must be above 0")
	}
	if !slices.Contains([]string{"", "box", "jobs", "lab"}, b.only) {
		return errors.New("-only must be box, jobs or lab")
	}
	if b.dibs, err = exec.LookPath(b.dibs); err != nil {
		return fmt.Errorf("%w; build it with go build ./cmd/dibs, and pass -dibs ./dibs", err)
	}
	if b.dir, err = os.MkdirTemp(b.dir, "dibs-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	fmt.Printf("%s/%s, %d cores; median (95th percentile) in ms\n\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, part := range []struct {
		name    string
		measure func(context.Context) error
	}{{"box", b.measureBox}, {"jobs", b.measureJobs}, {"lab", b.measureLab}} {
		if err == nil && (b.only == "" || b.only == part.name) {
			err = part.measure(ctx)
		}
	}
	return err
}

func (b bench) measureBox(ctx context.Context) error {
	tools, err := b.startTools(ctx)
	defer stopAll(tools)
	if err != nil {
		return err
	}
	if err := report(ctx, b.measurements(), tools); err != nil {
		return err
	}
	boxes := []tool{tools[0]}
	for _, steps := range [][]string{{"import"}, {"import", "cutover"}} {
		box, err := b.newLegacyBox(ctx, steps)
		defer box.stop()
		if err != nil {
			return err
		}
		boxes = append(boxes, box)
	}
	if err := report(ctx, b.measurements()[:2], boxes); err != nil {
		return err
	}
	return b.reportIdle(ctx, "coordinator", tools[0])
}

func report(ctx context.Context, measurements []measurement, tools []tool) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "\trounds")
	for _, t := range tools {
		fmt.Fprint(table, "\t", t.name)
	}
	for _, m := range measurements {
		results, err := m.compare(ctx, tools)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "\n%s\t%d", m.name, m.rounds)
		for _, result := range results {
			fmt.Fprint(table, "\t", result)
		}
	}
	fmt.Fprint(table, "\n\n")
	return table.Flush()
}
