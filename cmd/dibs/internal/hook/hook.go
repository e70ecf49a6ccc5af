// Package hook refuses a coding agent's GPU command that is outside a hold, and gives the corrected one.
//
// It is a reminder and no fence: it reads files, runs nothing, and passes whatever it cannot read.
package hook

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"github.com/dibs-gpu/dibs/config"
)

const (
	largestInput = 1 << 20
	// patience is for a stdin that brings nothing, or a mount that does not answer.
	patience = 2 * time.Second
)

// Answer reads a harness's input, and returns the JSON to print. That is a pass if there is an error.
func Answer(harness Harness, stdin io.Reader) (string, error) {
	type outcome struct {
		reply string
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		// A panic would exit with 2, which harnesses take for a refusal.
		defer func() {
			if cause := recover(); cause != nil {
				done <- outcome{pass, fmt.Errorf("%v", cause)}
			}
		}()
		reply, err := answer(harness, stdin)
		done <- outcome{reply, err}
	}()
	select {
	case o := <-done:
		return o.reply, o.err
	case <-time.After(patience):
		return pass, fmt.Errorf("reading took over %s", patience)
	}
}

func answer(harness Harness, stdin io.Reader) (string, error) {
	var input event
	err := json.NewDecoder(io.LimitReader(stdin, largestInput)).Decode(&input)
	if err != nil {
		// The harness may take a broken pipe for a failure.
		_, _ = io.Copy(io.Discard, stdin)
		return pass, fmt.Errorf("cannot read the input: %w", err)
	}
	settings, err := config.Load(nil)
	if err != nil {
		return pass, err
	}
	line := examine(input.command(), input.folder(), os.Environ(), settings.Agents.GPUCommands)
	if line.use == nil {
		return pass, nil
	}
	// An id that was used before would return that job, and run nothing.
	id := fmt.Sprintf("%s-%05x", line.use.jobName(), rand.N(1<<20))
	reply, err := harness.refuse(line.refusal(ownName(), id))
	if err != nil {
		return pass, err
	}
	return string(reply), nil
}

// ownName is how the agent's shell can call dibs.
func ownName() string {
	if _, err := exec.LookPath("dibs"); err == nil {
		return "dibs"
	}
	if self, err := os.Executable(); err == nil {
		return self
	}
	return "dibs"
}
