package migrate

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/host"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// hostProbe has exactly the keys of the helper's own answer: its clients refuse any other, before they look at the version.
type hostProbe struct {
	ProtocolVersion      int       `json:"protocol_version"`
	SupervisionVersion   int       `json:"supervision_version"`
	Hostname             string    `json:"hostname"`
	Arch                 string    `json:"arch"`
	OSVersion            string    `json:"os_version"`
	FreeDiskBytes        uint64    `json:"free_disk_bytes"`
	TotalDiskBytes       uint64    `json:"total_disk_bytes"`
	MemoryPressure       string    `json:"memory_pressure"`
	SwapUsedBytes        *uint64   `json:"swap_used_bytes"`
	AvailableMemoryBytes *uint64   `json:"available_memory_bytes"`
	CPUCounters          *struct{} `json:"cpu_counters"`
	SlotState            string    `json:"slot_state"`
	ActiveLease          *struct{} `json:"active_lease"`
	Capabilities         []string  `json:"capabilities"`
	AgentFacts           *struct{} `json:"agent_facts"`
	FactsAgeMillis       *uint64   `json:"facts_age_millis"`
}

// Answer speaks for a retired helper. It reads no record and writes nothing but its reply.
// For all but the probe, that is an error envelope, and the error is returned too.
func Answer(store string, args []string, request io.Reader, reply io.Writer) error {
	if len(args) >= 2 && args[0] == "host" && args[1] == "probe" {
		return json.NewEncoder(reply).Encode(probe(store))
	}
	// Not every command of the helper has a request, and a client may keep its end open.
	const patience = 2 * time.Second
	version := make(chan int, 1)
	go func() {
		var envelope protocol.Envelope
		_ = json.NewDecoder(io.LimitReader(request, largestRecord)).Decode(&envelope)
		version <- envelope.ProtocolVersion
	}()
	const retired = "its helper is retired, and dibs answers in its place: it takes no jobs or tasks from the helper's clients, so log in and use dibs submit, dibs jobs and dibs logs"
	failure := protocol.Failure{Error: protocol.Errorf(protocol.IncompatibleProtocol, "this host speaks protocol %d; %s", protocol.Version, retired)}
	select {
	case v := <-version:
		if v == protocol.Version {
			failure.Error = protocol.Errorf(protocol.UnknownRoute, retired)
		}
	case <-time.After(patience):
	}
	failure.Stamp()
	return cmp.Or(json.NewEncoder(reply).Encode(failure), error(failure.Error))
}

func probe(store string) hostProbe {
	p := hostProbe{
		ProtocolVersion: protocol.Version, SupervisionVersion: supervisionVersion, MemoryPressure: "unknown", SlotState: "idle", Capabilities: []string{},
	}
	p.Hostname, _ = os.Hostname()
	p.Arch, _ = host.KernelArch()
	_, _, p.OSVersion, _ = host.PlatformInformation()
	p.Hostname, p.Arch, p.OSVersion = cmp.Or(p.Hostname, "unknown"), cmp.Or(p.Arch, runtime.GOARCH), cmp.Or(p.OSVersion, runtime.GOOS)
	if usage, err := disk.Usage(store); err == nil {
		p.FreeDiskBytes, p.TotalDiskBytes = usage.Free, usage.Total
	}
	return p
}
