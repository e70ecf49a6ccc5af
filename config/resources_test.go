package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/config"
)

func TestResourcesAndExcludedCards(t *testing.T) {
	for text, want := range map[string]string{"0": "[0]", "2-4": "[2 3 4]", "[0, 2-3, GPU-aaaa, atlas/6]": "[0 2 3 GPU-aaaa atlas/6]", `["0:1"]`: "[0:1]", "[]": "[]"} {
		c, err := load(t, "config.yaml", "resources: {cpus: 8, ram: 64G}\ngpu:\n  exclude: "+text)
		if err != nil || fmt.Sprint(c.Exclude) != want || c.CPUs != 8 || c.RAM != 64<<10*config.MiB {
			t.Errorf("%s gives %v, %d cores, %v and %v", text, c.Exclude, c.CPUs, c.RAM, err)
		}
	}
	for _, text := range []string{"gpu.exclude: 3-1", "resources.ram: 64", "resources.ram: 1K", "resources.ram: -1G", "resources.cpus: 0"} {
		key, _, _ := strings.Cut(text, ":")
		if _, err := load(t, "config.yaml", text); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s gives %v", text, err)
		}
	}
}
