package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

const batchSize = 16

// measureJobs times a batch from its first submit to the end of its last job. A queue's prefix submits, and prints the job's id.
func (b bench) measureJobs(ctx context.Context) error {
	dibs, err := b.newBox()
	if err != nil {
		return err
	}
	dibs.prefix, dibs.wait = []string{b.dibs, "submit", "--"}, "wait"
	queues := []tool{dibs}
	if installed("tsp") {
		spooler := tool{name: "task-spooler", prefix: []string{"tsp"}, wait: "-w", env: []string{"TS_SOCKET=" + filepath.Join(b.dir, "tsp"), "TMPDIR=" + b.dir, "TS_SLOTS=1"}}
		spooler.stop = func() { _ = spooler.program(context.Background(), "-K").Run() }
		queues = append(queues, spooler)
	}
	defer stopAll(queues)
	for _, queue := range queues {
		if _, err := batch(ctx, queue); err != nil {
			return fmt.Errorf("%s does not work: %w", queue.name, err)
		}
	}
	return report(ctx, []measurement{{name: fmt.Sprint(batchSize, " jobs of 20 ms"), rounds: max(1, b.rounds/5), sample: batch}}, queues)
}

func batch(ctx context.Context, queue tool) (time.Duration, error) {
	time.Sleep(1100 * time.Millisecond) // dibs starts keepers early for a second after a brief job, and each batch is to start cold
	began := time.Now()
	var id []byte
	for range batchSize {
		var err error
		if id, err = queue.command(ctx, "sleep", "0.02").Output(); err != nil {
			return 0, err
		}
	}
	err := queue.program(ctx, queue.wait, strings.TrimSpace(string(id))).Run()
	return time.Since(began), err
}
