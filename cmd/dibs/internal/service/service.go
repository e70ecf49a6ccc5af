// Package service registers the coordinator with the system's service manager.
package service

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// command runs one of the manager's tools.
func command(ctx context.Context, argv ...string) error {
	output, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s failed: %s", strings.Join(argv, " "), cmp.Or(strings.Join(strings.Fields(string(output)), " "), err.Error()))
	}
	return nil
}
