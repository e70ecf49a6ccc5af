package keeper

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// keepJob is the keeper as a coordinator starts it. It already runs as the job's user, in a session of its own.
func keepJob(args []string) int {
	Idle()
	signals, err := jobSignals()
	coordinator, line, result, ok := inheritJob(args)
	if err != nil || !ok {
		fmt.Fprintln(os.Stderr, "dibs:", cmp.Or(err, errors.New(holder.JobArgument+" is not a command; the coordinator uses it by itself")))
		return 2
	}
	s := &supervisor{line: line, report: func(report) {}}

	var order holder.Order
	if json.NewDecoder(coordinator.in).Decode(&order) != nil || store(result, holder.Result{Started: true}) != nil {
		s.finish()
		return 1
	}
	s.Start = Start{Hold: order.Hold, Lifeline: order.Hold, Lifelines: order.Lifelines, Environment: order.Variables, Timeout: order.Timeout, Grace: order.Grace, KillLeftovers: order.KillLeftovers, Ignored: order.Ignored, attributes: order.Attributes}
	s.result, s.began = result, time.Now()
	if err := enter(order); err != nil {
		s.outcome = &Outcome{Code: 1, Failure: err.Error()}
		s.finish()
		return 0
	}
	started := s.launch(order.Command, true)
	if _ = coordinator.out.Close(); !started {
		return 0
	}
	line.unlock()
	_ = os.Chdir("/")
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			holder.CapLog(os.Stdout, order.LogLimit)
			holder.CapLog(os.Stderr, order.LogLimit)
		}
	}()
	s.supervise(nil, signals)
	return 0
}

// enter takes on the folder, the umask and the environment that the job was submitted with.
func enter(order holder.Order) error {
	setUmask(order.Umask)
	os.Clearenv()
	for _, assignment := range order.Environment {
		if name, value, ok := strings.Cut(string(assignment), "="); ok && string(assignment) != holder.DaemonMark {
			_ = os.Setenv(name, value) // one with no name is no variable
		}
	}
	// Into a file, Python writes its output only in blocks, and not at all if it is killed.
	if _, given := os.LookupEnv("PYTHONUNBUFFERED"); !given {
		_ = os.Setenv("PYTHONUNBUFFERED", "1")
	}
	if err := os.Chdir(order.Dir); err != nil {
		return fmt.Errorf("cannot enter the folder %s: %w", order.Dir, errors.Unwrap(err))
	}
	return nil
}

func store(file *os.File, result holder.Result) error {
	if _, err := file.WriteAt(result.Bytes(), 0); err != nil {
		return err
	}
	return syncData(file)
}

// keepResult puts a job's outcome on disk. ended is zero while some of its processes live.
func (s *supervisor) keepResult(ended time.Time) {
	if s.result != nil && s.outcome != nil {
		// If this fails, the lifeline still has the exit code.
		_ = store(s.result, holder.Result{
			Started: true, ExitCode: &s.outcome.Code, TimedOut: s.outcome.TimedOut, Signal: int(s.fatal), Terminated: s.terminated, Failure: s.outcome.Failure, Ended: ended,
		})
	}
}
