//go:build unix

package gpu_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/gpu"
	"github.com/dibs-gpu/dibs/lease"
)

// reply is what a stand-in tool does, as shell code, when its arguments match a pattern.
type reply struct{ tool, pattern, code string }

func prints(text string) string { return "cat <<'END'\n" + text + "\nEND" }

func gpus(text string) reply    { return reply{"nvidia-smi", "--query-gpu=*", prints(text)} }
func apps(text string) reply    { return reply{"nvidia-smi", "--query-compute-apps=*", prints(text)} }
func details(text string) reply { return reply{"nvidia-smi", "-q*", prints(text)} }

// install puts the stand-ins on a PATH that has no real tool.
func install(t *testing.T, replies ...reply) {
	t.Helper()
	dir := t.TempDir()
	scripts := map[string]string{}
	for _, r := range replies {
		scripts[r.tool] += fmt.Sprintf("%s)\n%s\n;;\n", r.pattern, r.code)
	}
	for tool, cases := range scripts {
		if err := os.WriteFile(filepath.Join(dir, tool), []byte("#!/bin/sh\ncase $* in\n"+cases+"esac\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for _, program := range []string{"cat", "sleep"} {
		path, err := exec.LookPath(program)
		if err == nil {
			err = os.Symlink(path, filepath.Join(dir, program))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
}

func summary(result gpu.Result) string {
	var lines []string
	for _, slot := range result.Slots {
		r := slot.Reading
		line := fmt.Sprintf("%s %s device=%s %v/%v", slot.Card.Index, slot.Card.Key, slot.Card.Device, r.Used, r.Total)
		for _, use := range r.Uses {
			line += fmt.Sprintf(" %s(%d)", use.Program, use.PID)
			if use.Neighbour {
				line += "next-door"
			}
		}
		if r.Utilization != nil {
			line += fmt.Sprintf(" %d%%", *r.Utilization)
		}
		if r.Pooled {
			line += " pooled"
		}
		if r.Group != "" {
			line += " group=" + r.Group
		}
		if r.Unexplained > 0 {
			line += " unexplained=" + r.Unexplained.String()
		}
		if r.Fault != "" {
			line += " fault: " + r.Fault
		}
		lines = append(lines, strings.ReplaceAll(line, " MiB", ""))
	}
	return strings.Join(lines, "\n")
}

func listed(pid int, kind, name, memory string) string {
	return fmt.Sprintf("\n        Process ID : %d\n            Type : %s\n            Name : %s\n            Used GPU Memory : %s", pid, kind, name, memory)
}

func slice(index, gpuInstance, computeInstance int) string {
	return fmt.Sprintf("\n    MIG Device\n        Index : %d\n        GPU Instance ID : %d\n        Compute Instance ID : %d\n        FB Memory Usage\n            Total : 9984 MiB\n            Used : 13 MiB",
		index, gpuInstance, computeInstance)
}

const (
	idleCard  = "0, GPU-a, 24564, 3, P8, [N/A], [N/A], RTX 4090"
	processes = "GPU 00000000:01:00.0\n    GPU UUID : GPU-a\n    Processes"
	lost      = "echo 'Unable to determine the device handle for GPU0000:03:00.0: Unknown Error'; exit 15"
	amdList   = `[{"gpu":0,"bdf":"0000:03:00.0","uuid":"u0","hip_id":1,"hip_uuid":"GPU-h1"},{"gpu":1,"bdf":"0000:04:00.0","uuid":"u1","hip_id":0,"hip_uuid":"GPU-h0"}]`
	amdMemory = `[{"gpu":0,"mem_usage":{"total_vram":{"value":24560,"unit":"MB"},"used_vram":{"value":300,"unit":"MB"}}},{"gpu":1,"mem_usage":"N/A","usage":"N/A"}]`
	amdApps   = `[{"gpu":0,"process_list":[{"process_info":"No running processes detected"}]},
		{"gpu":1,"process_list":[{"process_info":{"pid":4120,"name":"python3","memory_usage":{"vram_mem":{"value":1048576,"unit":"B"}}}}]}]`
	amdWant = "0 u0 device=1 300/24560\n1 u1 device=0 <nil>/<nil> python3(4120)"
)

func amd(wrap string) []reply {
	return []reply{
		{"amd-smi", "list*", prints(fmt.Sprintf(wrap, amdList))},
		{"amd-smi", "metric*", prints(fmt.Sprintf(wrap, amdMemory))},
		{"amd-smi", "process*", prints(fmt.Sprintf(wrap, amdApps))},
	}
}

// ryzen has a GPU of 512 MiB, and a card of this size.
func ryzen(size int) []reply {
	const memory = `{"gpu":%d,"mem_usage":{"total_vram":{"value":%d,"unit":"MB"},"used_vram":{"value":%d,"unit":"MB"}}}`
	return append([]reply{{"amd-smi", "metric*", prints(fmt.Sprintf("["+memory+","+memory+"]", 0, 512, 16, 1, size, 9))}}, amd("%s")...)
}

func TestProbe(t *testing.T) {
	two := []lease.Card{{Key: "GPU-a", UUID: "GPU-a", Index: "0", Vendor: lease.NVIDIA}, {Key: "GPU-b", UUID: "GPU-b", Index: "1", Vendor: lease.NVIDIA}}
	xwayland := details(processes + listed(25, "G", "/Xwayland", "Not available in WDDM driver model"))
	for _, c := range []struct {
		name    string
		replies []reply
		known   []lease.Card
		config  config.Config
		models  lease.MiB
		want    string
	}{
		{name: "no tool", want: "0 unprobed-0 device=0 <nil>/<nil>"},
		{
			name: "declared cards are not probed", config: config.Config{Cards: 2}, replies: []reply{gpus(idleCard)},
			want: "0 unprobed-0 device=0 <nil>/<nil>\n1 unprobed-1 device=1 <nil>/<nil>",
		},
		{
			name: "a comma in a name, CRLF and a warning", replies: []reply{gpus("WARNING: infoROM is corrupted\r\n0, GPU-a, 24564, 3, P8, [N/A], [N/A], Tesla, rev 2\r")},
			want: "0 GPU-a device=0 3/24564",
		},
		{
			name: "utilisation", want: "0 GPU-a device=0 3/24564 0%\n1 GPU-b device=1 3/24564 100%\n2 GPU-c device=2 3/24564",
			replies: []reply{gpus("0, GPU-a, 24564, 3, P8, [N/A], 0, RTX\n1, GPU-b, 24564, 3, P0, [N/A], 100, RTX\n2, GPU-c, 24564, 3, P0, [N/A], [Unknown Error], RTX")},
		},
		{
			name: "utilisation on AMD", want: "0 u0 device=1 <nil>/<nil> 47%\n1 u1 device=0 <nil>/<nil> python3(4120)",
			replies: append([]reply{{"amd-smi", `"metric -m -u"*`, prints(`[{"gpu":0,"usage":{"gfx_activity":{"value":47,"unit":"%"}}},{"gpu":1,"usage":{"gfx_activity":"N/A"}}]`)}}, amd("%s")...),
		},
		{
			name: "no memory figures", replies: []reply{gpus("0, GPU-a, [N/A], [Not Supported], P0, [N/A], [N/A], GB10"), apps("GPU-a, 7, [N/A], [Insufficient Permissions]")},
			want: "0 GPU-a device=0 <nil>/<nil> ?(7)",
		},
		{
			name: "gigabytes with no process", replies: []reply{gpus("0, GPU-a, 24564, 9000, P0, [N/A], [N/A], RTX")},
			want: "0 GPU-a device=0 9000/24564 unexplained=9000",
		},
		{
			name: "a baseline for one card", replies: []reply{gpus("0, GPU-a, 24564, 3000, P0, [N/A], [N/A], RTX\n1, GPU-b, 24564, 3000, P0, [N/A], [N/A], RTX")},
			config: config.Config{IdleMemory: []config.Baseline{{Card: "GPU-b", Memory: 4 * config.GiB}}},
			want:   "0 GPU-a device=0 3000/24564 unexplained=3000\n1 GPU-b device=1 3000/24564",
		},
		{
			name: "a Linux desktop", want: "0 GPU-a device=0 2300/24564",
			replies: []reply{
				gpus("0, GPU-a, 24564, 2300, P5, [N/A], [N/A], RTX"), apps("GPU-a, 5, 300, /usr/bin/kwin_wayland"),
				details(processes + listed(5, "C+G", "/usr/bin/kwin_wayland", "300 MiB") + listed(6, "G", "firefox", "1800 MiB")),
			},
		},
		{
			name: "a Windows desktop and one job", want: "0 GPU-a device=0 3300/8192 python.exe(9)",
			replies: []reply{
				gpus("0, GPU-a, 8192, 3300, P5, [N/A], [N/A], RTX"), apps(`GPU-a, 8, [N/A], C:\Program Files\Chat, Inc\chat.exe` + "\n" + `GPU-a, 9, [N/A], C:\Python\python.exe`),
				details(processes + listed(8, "C+G", "chat.exe", "Not available") + listed(9, "C", "python.exe", "Not available")),
			},
		},
		{
			name: "an idle desktop under WSL", want: "0 GPU-a device=0 7000/24564",
			replies: []reply{gpus("0, GPU-a, 24564, 7000, P5, [N/A], [N/A], RTX"), xwayland},
		},
		{
			name: "a mostly full card under WSL", want: "0 GPU-a device=0 22000/24564 unexplained=22000",
			replies: []reply{gpus("0, GPU-a, 24564, 22000, P0, [N/A], [N/A], RTX"), xwayland},
		},
		{
			name: "a small card that is mostly full", want: "0 GPU-a device=0 3300/8192\n1 GPU-b device=1 4200/8192 unexplained=4200",
			replies: []reply{gpus("0, GPU-a, 8192, 3300, P5, [N/A], [N/A], RTX\n1, GPU-b, 8192, 4200, P5, [N/A], [N/A], RTX"), apps("GPU-a, 8, [N/A], dwm.exe\nGPU-b, 8, [N/A], dwm.exe")},
		},
		{
			name: "idle desktops that are large for their cards", want: "0 GPU-a device=0 3300/6144\n1 GPU-b device=1 1150/2048\n2 GPU-c device=2 2200/24564",
			replies: []reply{
				gpus("0, GPU-a, 6144, 3300, P5, [N/A], [N/A], RTX\n1, GPU-b, 2048, 1150, P5, [N/A], [N/A], GT\n2, GPU-c, 24564, 2200, P5, [N/A], [N/A], RTX"),
				apps("GPU-a, 8, [N/A], dwm.exe\nGPU-b, 5, 1100, gnome-shell\nGPU-c, 5, 2100, gnome-shell"),
			},
		},
		{
			name: "a large desktop with a baseline", want: "0 GPU-a device=0 11000/24564", config: config.Config{IdleMemory: []config.Baseline{{Memory: 12 * config.GiB}}},
			replies: []reply{gpus("0, GPU-a, 24564, 11000, P5, [N/A], [N/A], RTX"), xwayland},
		},
		{
			name: "a program that only draws, and fills the card", want: "0 GPU-a device=0 20100/24564 unexplained=20100",
			replies: []reply{gpus("0, GPU-a, 24564, 20100, P0, [N/A], [N/A], RTX"), details(processes + listed(6, "G", "simulator", "20000 MiB"))},
		},
		{
			name: "work that is named like a desktop, beside a large one", want: "0 GPU-a device=0 7000/24564 x(7)",
			replies: []reply{
				gpus("0, GPU-a, 24564, 7000, P0, [N/A], [N/A], RTX"), apps("GPU-a, 7, 4000, ./x\nGPU-a, 5, 2900, gnome-shell"),
				details(processes + listed(7, "C", "./x", "4000 MiB") + listed(5, "C+G", "gnome-shell", "2900 MiB")),
			},
		},
		{
			name: "a runtime with no figure", config: config.Config{Runtime: config.Runtime{Command: "x", Programs: []string{"ollama*"}}}, models: 18000,
			replies: []reply{gpus("0, GPU-a, 24564, 22000, P0, [N/A], [N/A], RTX"), apps("GPU-a, 7, [N/A], ollama.exe")},
			want:    "0 GPU-a device=0 22000/24564",
		},
		{
			name: "an exempt program and its memory", config: config.Config{Exempt: []string{"ollama*"}},
			replies: []reply{gpus("0, GPU-a, 24564, 9000, P0, [N/A], [N/A], RTX"), apps("GPU-a, 7, 8900, /usr/bin/ollama_runner")},
			want:    "0 GPU-a device=0 9000/24564",
		},
		{
			name: "a runtime's process", config: config.Config{Runtime: config.Runtime{Command: "x", Programs: []string{"ollama*"}}}, models: 8000,
			replies: []reply{gpus("0, GPU-a, 24564, 15000, P0, [N/A], [N/A], RTX"), apps("GPU-a, 7, 8900, /usr/bin/ollama")},
			want:    "0 GPU-a device=0 15000/24564 unexplained=6100",
		},
		{
			name: "a runtime whose process is not listed", config: config.Config{Runtime: config.Runtime{Command: "x", Cards: []string{"0"}}}, models: 8500,
			replies: []reply{gpus("0, GPU-a, 24564, 9000, P0, [N/A], [N/A], RTX\n1, GPU-b, 24564, 9000, P0, [N/A], [N/A], RTX")},
			want:    "0 GPU-a device=0 9000/24564\n1 GPU-b device=1 9000/24564 unexplained=9000",
		},
		{
			name: "a card that needs a reset", replies: []reply{gpus("0, GPU-a, 24564, 1, [GPU requires reset], [N/A], [N/A], RTX")},
			want: "0 GPU-a device=GPU-a 1/24564 fault: nvidia-smi reports [GPU requires reset]",
		},
		{
			name: "one lost card", want: "0 GPU-a device=GPU-a 3/24564\n1 nvidia-1 device= <nil>/<nil> fault: a card is lost: Unable to determine the device handle for GPU0000:03:00.0: Unknown Error",
			replies: []reply{{"nvidia-smi", `--query-gpu=*"-i 0"`, prints(idleCard)}, {"nvidia-smi", `*"-i 0"`, ":"}, {"nvidia-smi", `*"-i 2"`, "exit 6"}, {"nvidia-smi", "*", lost}},
		},
		{
			name: "one card that hangs", known: two, config: config.Config{ProbeTimeout: time.Second},
			want:    "0 GPU-a device=GPU-a 3/24564\n1 GPU-b device= <nil>/<nil> fault: nvidia-smi did not answer within 1s",
			replies: []reply{{"nvidia-smi", `--query-gpu=*"-i 0"`, prints(idleCard)}, {"nvidia-smi", `*"-i 0"`, ":"}, {"nvidia-smi", `*"-i 2"`, "exit 6"}, {"nvidia-smi", "*", "exec sleep 600"}},
		},
		{
			name: "an error with exit code 0", replies: []reply{gpus("No devices were found")},
			want: "0 nvidia-0 device= <nil>/<nil> fault: nvidia-smi said: No devices were found",
		},
		{
			name: "a tool that has gone", known: two[:1],
			want: "0 GPU-a device= <nil>/<nil> fault: nvidia-smi is no longer on the coordinator's PATH; put it back (or, only if its cards have left the box, set DIBS_CARDS), then run dibs stop",
		},
		{
			name: "MIG with no details", want: "0:0 MIG-x device=MIG-x <nil>/<nil> train(7)\n0:1 MIG-y device=MIG-y <nil>/<nil> train(7)",
			replies: []reply{
				gpus("0, GPU-a, 81559, 900, P0, Enabled, 0, H100"), apps("GPU-a, 7, 800, train"),
				{"nvidia-smi", "-L", prints("GPU 0: H100 (UUID: GPU-a)\n  MIG 1g.10gb Device 0: (UUID: MIG-x)\n  MIG 1g.10gb Device 1: (UUID: MIG-y)")},
			},
		},
		{
			name: "two slices of one GPU instance", want: "0:0 MIG-x device=MIG-x 13/9984 pooled group=GPU-a/1\n0:1 MIG-y device=MIG-y 13/9984 pooled group=GPU-a/1\n0:2 MIG-z device=MIG-z 13/9984",
			replies: []reply{
				gpus("0, GPU-a, 81559, 26, P0, Enabled, [N/A], H100"), details("GPU 00000000:01:00.0" + slice(0, 1, 0) + slice(1, 1, 1) + slice(2, 2, 0) + "\n    GPU UUID : GPU-a"),
				{"nvidia-smi", "-L", prints("GPU 0: H100 (UUID: GPU-a)\n  MIG 1c.2g.10gb Device 0: (UUID: MIG-x)\n  MIG 1c.2g.10gb Device 1: (UUID: MIG-y)\n  MIG 1g.10gb Device 2: (UUID: MIG-z)")},
			},
		},
		{
			name: "a MIG GPU that fills during a slow call", want: "0:0 MIG-x device=MIG-x 9000/9984 unexplained=9000",
			replies: []reply{
				{"nvidia-smi", "--query-gpu=*", `read used <"$0.used"; echo "0, GPU-a, 81559, ${used:-13}, P0, Enabled, [N/A], H100"`},
				{"nvidia-smi", "-q*", `echo 9000 >"$0.used"; sleep 0.6; ` + prints("GPU 00000000:01:00.0"+slice(0, 1, 0)+"\n    GPU UUID : GPU-a")},
				{"nvidia-smi", "-L", prints("GPU 0: H100 (UUID: GPU-a)\n  MIG 1g.10gb Device 0: (UUID: MIG-x)")},
			},
		},
		{
			name: "slices beside a whole GPU, under a driver that lets a process use one", want: "0:0 MIG-x device=MIG-x 13/9984 group=MIG\n0:1 MIG-y device=MIG-y 13/9984 group=MIG\n1 GPU-b device=GPU-b 3/81559",
			replies: []reply{
				gpus("0, GPU-a, 81559, 26, P0, Enabled, [N/A], H100\n1, GPU-b, 81559, 3, P0, Disabled, [N/A], H100"),
				details("Driver Version : 550.54.15\nGPU 00000000:01:00.0" + slice(0, 1, 0) + slice(1, 2, 0) + "\n    GPU UUID : GPU-a"),
				{"nvidia-smi", "-L", prints("GPU 0: H100 (UUID: GPU-a)\n  MIG 1g.10gb Device 0: (UUID: MIG-x)\n  MIG 1g.10gb Device 1: (UUID: MIG-y)")},
			},
		},
		{
			name: "a container that has only some GPUs", replies: []reply{gpus("2, GPU-a, 24564, 3, P8, [N/A], [N/A], RTX\n5, GPU-b, 24564, 3, P8, [N/A], [N/A], RTX")},
			want: "2 GPU-a device=GPU-a 3/24564\n5 GPU-b device=GPU-b 3/24564",
		},
		{
			name: "MPS servers: idle, with a client, and with its client's memory", want: "0 GPU-a device=0 33/24564\n1 GPU-b device=1 933/24564 python(9)\n2 GPU-c device=2 933/24564 nvidia-cuda-mps-server(7)",
			replies: []reply{
				gpus("0, GPU-a, 24564, 33, P0, [N/A], [N/A], RTX\n1, GPU-b, 24564, 933, P0, [N/A], [N/A], RTX\n2, GPU-c, 24564, 933, P0, [N/A], [N/A], RTX"),
				apps("GPU-a, 7, 30, nvidia-cuda-mps-server\nGPU-b, 7, 30, nvidia-cuda-mps-server\nGPU-b, 9, 900, python\nGPU-c, 7, 930, nvidia-cuda-mps-server"),
			},
		},
		{
			name: "ROCm 7 lists a process on the GPUs that it does not use", want: amdWant,
			replies: append([]reply{{"amd-smi", "process*", prints(strings.Replace(amdApps, `"No running processes detected"`, `{"pid":4120,"name":"python3","memory_usage":{"vram_mem":{"value":0,"unit":"B"}}}`, 1))}}, amd("%s")...),
		},
		{
			name: "an APU's process has only main memory", want: "0 u0 device=1 300/24560 train(7)\n1 u1 device=0 <nil>/<nil> python3(4120)",
			replies: append([]reply{{"amd-smi", "process*", prints(strings.Replace(amdApps, `"No running processes detected"`,
				`{"pid":7,"name":"train","memory_usage":{"gtt_mem":{"value":40,"unit":"GB"},"vram_mem":{"value":0,"unit":"B"}}}`, 1))}}, amd("%s")...),
		},
		{name: "a warning before the JSON", replies: amd("WARNING: User is missing the following required groups: [render]. Please add user to these groups.\n%s"), want: amdWant},
		{
			name: "ROCm before 6.4", want: "0 u0 device=0 300/24560\n1 u1 device=1 <nil>/<nil> python3(4120)",
			replies: append([]reply{
				{"amd-smi", `"list -e"*`, prints(`{"error": "Parameter '-e' is invalid. Run '--help' for more info.", "code": -2}`) + "\nexit 2"},
				{"amd-smi", "list*", prints(`[{"gpu":0,"bdf":"0000:f3:00.0","uuid":"u0"},{"gpu":1,"bdf":"0000:f4:00.0","uuid":"u1"}]`)},
			}, amd("%s")...),
		},
		{name: "a Ryzen's GPU beside a card", replies: ryzen(24560), want: "1 u1 device=0 9/24560 python3(4120)"},
		{name: "two small GPUs", replies: ryzen(1024), want: "0 u0 device=1 16/512\n1 u1 device=0 9/1024 python3(4120)"},
		{name: "ROCm 6", replies: amd("%s"), want: amdWant},
		{name: "ROCm 7", replies: amd(`{"gpu_data":%s}`), want: amdWant},
		{
			name: "amd-smi fails", replies: []reply{{"amd-smi", "*", "echo 'driver not initialized' >&2; exit 1"}},
			want: "0 amd-0 device= <nil>/<nil> fault: amd-smi failed (exit status 1): driver not initialized",
		},
		{
			name: "both vendors", replies: append(amd("%s"), gpus(idleCard)),
			want: "0 GPU-a device=0 3/24564\namd0 u0 device=1 300/24560\namd1 u1 device=0 <nil>/<nil> python3(4120)",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			install(t, c.replies...)
			if c.config.ProbeTimeout == 0 {
				c.config.ProbeTimeout = time.Minute
			}
			if diff := cmp.Diff(c.want, summary(gpu.NewProber("box", "atlas", c.known, c.config).Probe(t.Context(), c.models, gpu.Demand))); diff != "" {
				t.Errorf("the cards differ (-want +got):\n%s", diff)
			}
		})
	}
}
