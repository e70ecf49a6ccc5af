package main

import (
	"context"
	"fmt"
	"time"
)

// measureJobs times a batch from its first submit to the end of its last job.
func (b bench) measureJobs(ctx context.Context) error {
	var queues []tool
	defer func() { stopAll(queues) }()
	for _, c := range b.contenders {
		asQueue, known := map[string]struct{ prefix, wait []string }{
			"dibs": {[]string{b.dibs, "submit", "--"}, []string{"wait"}}, "task-spooler": {[]string{"tsp"}, []string{"-w"}}, "pueue": {},
		}[c.name]
		if !known {
			continue
		}
		t, err := b.start(ctx, c)
		if asQueue.wait != nil {
			t.prefix, t.wait = asQueue.prefix, asQueue.wait
		}
		if queues = append(queues, t); err != nil {
			return err
		}
	}
	return b.report(ctx, "JOBS, ms", queues, measurement{fmt.Sprint(crowd, " jobs of 20 ms"), max(1, b.rounds/5), batch})
}

func batch(ctx context.Context, queue tool) (time.Duration, error) {
	time.Sleep(1100 * time.Millisecond) // dibs starts keepers early for a second after a brief job, and each batch is to start cold
	began := time.Now()
	var id []byte
	for range crowd {
		var err error
		if id, err = queue.command(ctx, "sleep", "0.02").Output(); err != nil {
			return 0, err
		}
	}
	err := queue.await(ctx, id)
	return time.Since(began), err
}
