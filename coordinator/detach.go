package coordinator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Detach starts a coordinator in the background, unless one is running, and
// waits until it serves. command must call Serve, and then ReportStart as soon as Serve is ready or has failed.
func Detach(ctx context.Context, c config.Config, command *exec.Cmd) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	layout, err := folders.Locate(c.Home)
	if err != nil {
		return err
	}
	if err := layout.MakeRun(); err != nil {
		return advice.OnFolders(layout, err)
	}
	unlock, err := layout.LockStart(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if layout.Answers(ctx) {
		return nil
	}
	log, err := layout.OpenLog()
	if err != nil {
		return advice.OnFolders(layout, err)
	}
	defer log.Close()

	// The coordinator outlasts this command, so it takes nothing from it: no terminal, pipe, folder or hold.
	command.Dir, command.Stdout, command.Stderr, command.Env = "/", log, log, detachedEnvironment(c)
	if err := awaitStart(ctx, layout, command, log); err != nil && !layout.Answers(ctx) {
		return err
	}
	return nil
}

func detachedEnvironment(c config.Config) []string {
	ofAJob := []string{lease.HoldVariable, "DIBS_GPUS", "DIBS_KEEPER", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}
	env := slices.DeleteFunc(os.Environ(), func(assignment string) bool {
		name, _, _ := strings.Cut(assignment, "=")
		return slices.Contains(ofAJob, name)
	})
	if os.Getenv("DIBS_CONFIG") != "" {
		env = append(env, "DIBS_CONFIG="+c.Files[0])
	}
	return append(env, holder.DaemonMark, "DIBS_HOME="+c.Home)
}

func awaitStart(ctx context.Context, layout folders.Layout, command *exec.Cmd, log *os.File) error {
	logged, _ := log.Seek(0, io.SeekEnd)
	reports, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reports.Close()
	process, err := startSevered(command, theirs)
	if err := errors.Join(err, theirs.Close()); err != nil {
		return fmt.Errorf("cannot run %s: %w", command.Path, err)
	}

	defer context.AfterFunc(ctx, func() { _ = reports.Close() })()
	var report protocol.Failure
	switch err := json.NewDecoder(reports).Decode(&report); {
	case err == nil && report.Error == nil:
		return process.Release()
	case err == nil:
		_, _ = process.Wait()
		return report.Error
	case ctx.Err() != nil:
		return fmt.Errorf("the coordinator, pid %d, is still starting; see %s", process.Pid, log.Name())
	}
	// It crashed, as etcd can on a damaged database.
	exit, _ := process.Wait()
	output, _ := io.ReadAll(io.NewSectionReader(log, logged, 1<<20))
	var panicked string
	for line := range strings.Lines(string(output)) {
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
			panicked = cmp.Or(panicked, strings.TrimSpace(line))
		}
	}
	if panicked == "" {
		return fmt.Errorf("the coordinator ended while it started (%v); see %s", exit, log.Name())
	}
	return advice.OnStore(layout, fmt.Errorf("%s (see %s)", panicked, log.Name()))
}

// ReportStart tells Detach, from the process that it started, whether the coordinator serves. Call it once.
func ReportStart(cause error) {
	pipe := reportPipe()
	var report protocol.Failure
	if cause != nil {
		report.Error = protocol.AsError(cause, protocol.Failed)
	}
	_ = json.NewEncoder(pipe).Encode(report) // whoever started us may have given up
	_ = pipe.Close()
}
