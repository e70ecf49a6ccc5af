//go:build !linux

package keeper

import "github.com/dibs-gpu/dibs/lease"

func memoryKills() int                   { return 0 }
func memoryOf([]lease.Process) lease.MiB { return 0 }
