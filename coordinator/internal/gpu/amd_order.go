package gpu

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// topology is where the kernel lists the nodes that HIP counts, in HIP's order.
const topology = "/sys/class/kfd/kfd/topology/nodes"

// numberForHIP gives each GPU the id that amd-smi reports only from ROCm 6.4. Where the kernel does not list them all, the two orders are taken to agree.
func numberForHIP(gpus []amdEntry, nodes string) {
	order := addressesIn(nodes)
	listed := !slices.ContainsFunc(gpus, func(g amdEntry) bool { return !slices.Contains(order, strings.ToLower(g.BDF)) })
	for i, g := range gpus {
		if gpus[i].HIPID = (optional[int]{value: g.GPU, known: true}); listed {
			gpus[i].HIPID.value = slices.Index(order, strings.ToLower(g.BDF))
		}
	}
}

// addressesIn leaves out CPUs, and the GPUs that a container may not use, whose properties cannot be read.
func addressesIn(nodes string) (addresses []string) {
	entries, _ := os.ReadDir(nodes)
	for node := range entries {
		data, _ := os.ReadFile(fmt.Sprintf("%s/%d/properties", nodes, node))
		number := func(name string) int {
			_, rest, _ := strings.Cut("\n"+string(data), "\n"+name+" ")
			rest, _, _ = strings.Cut(rest, "\n")
			n, _ := strconv.Atoi(rest)
			return n
		}
		if at := number("location_id"); number("simd_count") > 0 {
			addresses = append(addresses, fmt.Sprintf("%04x:%02x:%02x.%x", number("domain"), at>>8, at>>3&31, at&7))
		}
	}
	return addresses
}
