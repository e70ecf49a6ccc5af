package lease_test

import (
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

func TestSizeIsWhatACardIsSoldAs(t *testing.T) {
	for _, c := range []struct {
		name       string
		total, gib lease.MiB
	}{
		{"GTX 1650", 4096, 4}, {"RTX 2060", 6144, 6}, {"RTX 4060", 8188, 8}, {"P4", 7680, 8}, {"RTX 3080", 10240, 10},
		{"RTX 2080 Ti", 11264, 11}, {"RTX 2080 Ti, older driver", 11019, 11}, {"GTX 1080 Ti", 11178, 11},
		{"K80", 11441, 12}, {"RTX 4070", 12282, 12}, {"T4", 15360, 16}, {"T4, older driver", 15109, 16}, {"V100", 16160, 16},
		{"RTX A4500", 20470, 20}, {"RTX 4090", 24564, 24}, {"A10", 23028, 24}, {"A10, older driver", 22731, 24}, {"L4", 23034, 24},
		{"RTX 5090", 32607, 32}, {"A100 40GB", 40960, 40}, {"A100 40GB, older driver", 40536, 40},
		{"L40S", 46068, 48}, {"RTX A6000", 49140, 48}, {"MI210", 65520, 64}, {"A100 80GB", 81920, 80}, {"H100", 81559, 80},
		{"H100 NVL", 95830, 94}, {"GH200", 97871, 96}, {"H200", 143771, 141}, {"MI300X", 196592, 192},
		{"MIG 1g.5gb", 4864, 5}, {"MIG 1g.10gb", 9728, 10}, {"MIG 3g.20gb", 20096, 20}, {"MIG 3g.40gb", 40192, 40},
	} {
		if got := (lease.Reading{Total: &c.total}).Size(); got != c.gib<<10 {
			t.Errorf("%s reports %s and is taken for %s, want %d GiB", c.name, c.total, got.Round(), c.gib)
		}
	}
	if got := (lease.Reading{}).Size(); got != 0 {
		t.Errorf("a card that reports nothing is taken for %s", got)
	}
}
