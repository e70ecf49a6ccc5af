package lease_test

import (
	"encoding/json"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

func TestUnknownVerdictIsUndecidable(t *testing.T) {
	for text, want := range map[string]lease.Verdict{`"alive"`: lease.Alive, `"dead"`: lease.Dead, `"Dead"`: lease.Undecidable, `"zombie"`: lease.Undecidable, `null`: lease.Undecidable} {
		var got lease.Verdict
		if err := json.Unmarshal([]byte(text), &got); err != nil || got != want {
			t.Errorf("%s reads as %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestSpan(t *testing.T) {
	for d, want := range map[time.Duration]string{-time.Second: "0s", 59600 * time.Millisecond: "1m00s", 192 * time.Minute: "3h12m", 52 * time.Hour: "2d4h"} {
		if got := lease.Span(d); got != want {
			t.Errorf("%v is written %s, want %s", d, got, want)
		}
	}
}

func TestEnvironment(t *testing.T) {
	slice := lease.Card{BoxName: "atlas", Index: "0:1", Vendor: lease.NVIDIA, Parent: "GPU-0", Device: "MIG-1", DeviceUUID: "MIG-1"}
	whole := lease.Card{BoxName: "atlas", Index: "1", Vendor: lease.NVIDIA, Device: "1", DeviceUUID: "GPU-1"}
	amd := lease.Card{BoxName: "atlas", Index: "0", Vendor: lease.AMD, Device: "3"}
	none := ""
	if runtime.GOOS == "windows" {
		none = "-1"
	}
	for want, env := range map[string][]lease.Variable{
		"DIBS_GPUS=atlas/1 CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID":                     lease.Environment("id", []lease.Card{whole}, false),
		"DIBS_GPUS=atlas/0:1,atlas/1 CUDA_VISIBLE_DEVICES=MIG-1,GPU-1 CUDA_DEVICE_ORDER=PCI_BUS_ID": lease.Environment("id", []lease.Card{slice, whole}, false),
		"DIBS_GPUS=atlas/0 -CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES=3 -ROCR_VISIBLE_DEVICES":       lease.Environment("id", []lease.Card{amd}, false),
		"DIBS_GPUS=atlas/1 CUDA_VISIBLE_DEVICES=" + none + " HIP_VISIBLE_DEVICES=-1":                lease.RemoteEnvironment("id", []lease.Card{whole}),
	} {
		var changes []string
		for _, v := range env[1:] {
			if v.Value == "" && !v.Blank {
				changes = append(changes, "-"+v.Name)
			} else {
				changes = append(changes, v.Name+"="+v.Value)
			}
		}
		if got := strings.Join(changes, " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestOnlyASmallAndLastingServiceIsOfferedAnExemption(t *testing.T) {
	for _, c := range []struct {
		program string
		memory  lease.MiB
		age     time.Duration
		offered bool
	}{{"transcoder", 400, 48 * time.Hour, true}, {"gmx", 400, time.Hour, false}, {"gmx", 9000, 48 * time.Hour, false}, {"python3", 400, 48 * time.Hour, false}, {"nvidia-cuda-mps-server", 400, 48 * time.Hour, false}} {
		slot := parseSlot(words{"card", "0"})
		slot.Reading.Uses = []lease.Use{{PID: 4120, Program: c.program, User: "ana", Memory: &c.memory, Since: now.Add(-c.age)}}
		remedies := strings.Join(lease.Schedule(lease.Snapshot{Slots: []lease.Slot{slot}}, now).Cards()[0].Remedies, "\n")
		if strings.Contains(remedies, "gpu.exempt") != c.offered {
			t.Errorf("%+v gives:\n%s", c, remedies)
		}
	}
}
