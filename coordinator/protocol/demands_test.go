package protocol

import (
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

func TestEachDemandIsPartOfAJobsIdentity(t *testing.T) {
	seen := map[string]lease.Demands{}
	for _, d := range []lease.Demands{
		{}, {Model: "a100"}, {Model: "a10"}, {MinMemory: 1}, {Linked: true}, {All: true}, {Resources: lease.Resources{CPUs: 1}}, {Resources: lease.Resources{RAM: 1}},
	} {
		j := exampleJob()
		j.Hold.Demands = d
		fingerprint := Fingerprint(j)
		if other, alike := seen[fingerprint]; alike {
			t.Errorf("%+v and %+v give one fingerprint", d, other)
		}
		seen[fingerprint] = d
		if j.Hold.Count = 4; d.All && Fingerprint(j) != fingerprint {
			t.Error("the grant of all cards changes the fingerprint")
		}
	}
}
