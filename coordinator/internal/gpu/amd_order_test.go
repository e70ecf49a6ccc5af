package gpu

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestOldAMDSMIsCardsAreNumberedInTheKernelsOrder(t *testing.T) {
	nodes := t.TempDir()
	for node, properties := range []string{"cpu_cores_count 16\nsimd_count 0\n", "simd_count 192\nlocation_id 17152\ndomain 0\n", "simd_count 192\nlocation_id 768\ndomain 0\n"} {
		dir := filepath.Join(nodes, fmt.Sprint(node))
		if err := os.Mkdir(dir, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, "properties"), []byte(properties), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	gpus := []amdEntry{{GPU: 0, BDF: "0000:03:00.0"}, {GPU: 1, BDF: "0000:43:00.0"}}
	numberForHIP(gpus, nodes)
	if first, second := gpus[0].HIPID.value, gpus[1].HIPID.value; first != 1 || second != 0 {
		t.Errorf("the ids are %d and %d, want 1 and 0", first, second)
	}
}
