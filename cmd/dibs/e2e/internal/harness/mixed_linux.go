package harness

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Kinds of card for Fitted, each as its memory and its name.
const (
	RTX2080 = "11264 NVIDIA GeForce RTX 2080 Ti"
	RTX4090 = "24564 NVIDIA GeForce RTX 4090"
	A10     = "23028 NVIDIA A10"
	A100    = "81559 NVIDIA A100 80GB PCIe"
)

// Tool is the name, for Read and Write, of a file of the stand-in that Fitted has installed.
func (b *Box) Tool(name string) string { return "tools-" + b.Name() + "/" + name }

// Fitted gives a box that has not started these cards, whose UUIDs are as in GPU-atlas-0. Its PATH has no real vendor's tool.
func (b *Box) Fitted(cards ...string) *Box {
	b.T.Helper()
	var gpus strings.Builder
	for i, card := range cards {
		memory, name, _ := strings.Cut(card, " ")
		fmt.Fprintf(&gpus, "%d, GPU-%s-%[1]d, %[3]s, 3, P8, [N/A], %s\n", i, b.Name(), memory, name)
	}
	b.Write(b.Tool("nvidia-smi"), NvidiaSMI)
	b.Write(b.Tool("gpus"), gpus.String())
	b.Write(b.Tool("apps"), "")
	tools := b.Path(b.Tool(""))
	Must(b.T, os.Chmod(tools, 0o777))
	b.Sh(`IFS=:; for name in dibs job env sh cat grep sleep true; do for dir in $PATH; do [ ! -x "$dir/$name" ] || { ln -s "$dir/$name" "$0"; break; }; done; done`, tools)
	return b.With("DIBS_CARDS=", "PATH="+tools)
}

// mixedTopology has NVLink between cards 1 and 3, and between 2 and 4.
const mixedTopology = "\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tGPU4\tGPU5\tGPU6\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n" +
	"GPU0\t X \tNODE\tNODE\tNODE\tNODE\tSYS\tSYS\t0-7\t0\t\tN/A\n" +
	"GPU1\tNODE\t X \tNODE\tNV12\tNODE\tSYS\tSYS\t0-7\t0\t\tN/A\n" +
	"GPU2\tNODE\tNODE\t X \tNODE\tNV12\tSYS\tSYS\t0-7\t0\t\tN/A\n" +
	"GPU3\tNODE\tNV12\tNODE\t X \tNODE\tSYS\tSYS\t0-7\t0\t\tN/A\n" +
	"GPU4\tNODE\tNODE\tNV12\tNODE\t X \tSYS\tSYS\t0-7\t0\t\tN/A\n" +
	"GPU5\tSYS\tSYS\tSYS\tSYS\tSYS\t X \tPIX\t8-15\t1\t\tN/A\n" +
	"GPU6\tSYS\tSYS\tSYS\tSYS\tSYS\tPIX\t X \t8-15\t1\t\tN/A\n"

// NewMixedBox has a 2080 as card 0, A100s in the NVLink pairs 1,3 and 2,4, a 4090 as card 5 and an A10 as card 6. It counts 8 cores and 64 GiB of RAM.
func NewMixedBox(t *testing.T, env ...string) *Box {
	t.Helper()
	b := NewBox(t, append([]string{"DIBS_RESOURCES_CPUS=8", "DIBS_RESOURCES_RAM=64G"}, env...)...).Fitted(RTX2080, A100, A100, A100, A100, RTX4090, A10)
	b.Write(b.Tool("topo"), mixedTopology)
	return b
}

// Line runs dibs with the words of a line, and checks its exit code.
func (b *Box) Line(code int, line string) *Process {
	b.T.Helper()
	return b.Dibs(code, strings.Fields(line)...)
}

// Gets checks which cards a run with these flags is given at once. The box's own are written as indices.
func (b *Box) Gets(flags, want string) {
	b.T.Helper()
	p := b.Dibs(0, append(strings.Fields("run --no-wait "+flags), "--", "sh", "-c", "echo $DIBS_GPUS")...)
	Equal(b.T, "the choice for "+flags, strings.ReplaceAll(strings.TrimSpace(p.Stdout()), b.Name()+"/", ""), want)
}
