package host

import (
	"cmp"
	"os"
	"runtime"

	"github.com/shirou/gopsutil/v4/mem"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Resources returns what requests may ask of this box in all, and the cores that commands can be tied to. Only Linux has such cores.
func Resources(c config.Config) (lease.Resources, lease.CoreSet) {
	var cores lease.CoreSet
	if own := holder.AttributesOf(lease.PID(os.Getpid())); own != nil {
		cores = lease.CoreSet(own.CPUs)
	}
	if memory, err := mem.VirtualMemory(); err == nil {
		c.RAM = cmp.Or(c.RAM, config.Size(memory.Total))
	}
	return lease.Resources{CPUs: cmp.Or(c.CPUs, len(cores.List()), runtime.NumCPU()), RAM: lease.MiB(c.RAM / config.MiB)}, cores
}
