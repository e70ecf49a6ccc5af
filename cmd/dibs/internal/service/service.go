// Package service registers the coordinator with the system's service manager.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// command runs one of the manager's tools.
func command(ctx context.Context, argv ...string) error {
	tool := exec.CommandContext(ctx, argv[0], argv[1:]...)
	// A service that the tool has started may keep its output open.
	tool.WaitDelay = time.Second
	output, err := tool.CombinedOutput()
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%s failed: %s", strings.Join(argv, " "), cmp.Or(strings.Join(strings.Fields(string(output)), " "), err.Error()))
	}
	return nil
}
