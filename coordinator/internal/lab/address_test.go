package lab

import (
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func TestAddresses(t *testing.T) {
	for given, want := range map[[2]string]string{
		{" 10.0.0.5:07420\n", ""}:            "10.0.0.5:7420 10.0.0.5:7420",
		{"[FD00:0::1]:7420", ""}:             "[fd00::1]:7420 [fd00::1]:7420",
		{":7420", "Atlas.example:80"}:        ":7420 atlas.example:80",
		{"0.0.0.0:7420", ""}:                 "the other boxes cannot call 0.0.0.0:7420",
		{"[::]:7420", ":7420"}:               "the other boxes cannot call :7420",
		{"10.0.0.5", ""}:                     "--listen takes HOST:PORT",
		{"https://10.0.0.5:7420", ""}:        "--listen takes HOST:PORT",
		{"10.0.0.5:0", ""}:                   "--listen takes HOST:PORT",
		{"10.0.0.5:65536", ""}:               "--listen takes HOST:PORT",
		{"10.0.0.5:7420", "a,b=https/:7420"}: "--advertise takes HOST:PORT",
	} {
		listen, advertised, err := addresses(t.Context(), protocol.LabPlace{Listen: given[0], Advertise: given[1]})
		got := listen + " " + advertised
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q gives %q, want %q", given, got, want)
		}
	}
}
