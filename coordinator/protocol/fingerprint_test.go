package protocol

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/lease"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func TestHostFingerprints(t *testing.T) {
	base := HostMaterial{
		Version: 6, JobID: "018f0f4a6b5c7d8e9f00112233445566", ClientID: "102f0f4a6b5c7d8e9f00112233445566", LeaseToken: "202f0f4a6b5c7d8e9f00112233445566",
		CreatedAtMillis: 100, WorkerName: "mini-1", ProjectID: strings.Repeat("a", 64), WorktreeID: strings.Repeat("b", 64), ManifestDigest: strings.Repeat("c", 64),
		RelativeWorkingDir: "packages/app", TimeoutMillis: 30000, ResourceClass: "heavy", Command: Command{Argv: []string{"npm", "test"}},
	}
	for want, change := range map[string]func(*HostMaterial){
		"cb742b77e5c252a02510cc149e5bc7f7f73b51b4e521db373c1d5250227e4eac": func(*HostMaterial) {},
		"990f1f062a3423f154615f89d0754726ef9fdc8797434bdde5ca739b9716935d": func(m *HostMaterial) { m.Version = 7 },
		"3fd774959850124a966d5c6d3e2fc18e3016a9f453ecb67cc2a77562e49512ce": func(m *HostMaterial) { m.Command = Command{Shell: "a <in >out && b"} },
		"8f5b950a26eb429db1d435afbc935a5fe1ff536a8a6b5b7f680a023b929c99fc": func(m *HostMaterial) { m.Command.Argv = []string{"x\u2028y\u2029z"} },
		"e46f0c4ff9d06e7d3f31fd74a08b6a96ff988f63e78b3dc8c096abdeaf8a76ff": func(m *HostMaterial) { m.Command.Argv = []string{"", "\b\t\n\f\r\x01\x1f\x7f\"\\/é😀"} },
	} {
		m := base
		change(&m)
		if got, err := m.Fingerprint(); got != want || err != nil {
			t.Errorf("%+v gives %s and %v, want %s", m, got, err, want)
		}
	}
	for _, base.Version = range []int{0, 5, 8} {
		if _, err := base.Fingerprint(); !HasCode(err, IncompatibleProtocol) {
			t.Errorf("version %d gives %v", base.Version, err)
		}
	}
}

func TestCanonicalTextReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOf(rapid.String()).Draw(t, "texts")
		var got []string
		if err := json.Unmarshal([]byte(texts(want)), &got); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%s reads as %q: %v", texts(want), got, err)
		}
	})
}

func exampleJob() lease.Job {
	return lease.Job{
		Hold: lease.Hold{Request: lease.Request{ID: "0123456789ab", User: lease.User{ID: "1000", Name: "ana"}, Lane: "judge"}},
		Spec: lease.JobSpec{Version: Version, Command: []string{"python", "a b"}, Dir: "/work"},
	}
}

// A change to the material would make every stored job fail its own check.
func TestJobMaterialIsAsDocumented(t *testing.T) {
	const material = `{"protocol_version":7,"job_id":"0123456789ab","user":"ana","lane":"judge","note":"","box":"","anywhere":false,"cards":[],"gpus":1,` +
		`"priority":0,"despite_busy":false,"after":"","working_dir":"/work","timeout_millis":0,"kill_leftovers":false,"command":{"mode":"argv","argv":["python","a b"]}}`
	if got, want := Fingerprint(exampleJob()), fmt.Sprintf("%x", sha256.Sum256([]byte(material))); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got, want := KeyedJobID("ana", "nightly"), fmt.Sprintf("%.6x", sha256.Sum256([]byte(`["ana","nightly"]`))); string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestStoredIdentityIsRebuiltAndNeverAdoptedFromVersion6(t *testing.T) {
	for version, want := range map[int]Code{5: IncompatibleProtocol, 6: IncompatibleProtocol, 7: ""} {
		j := exampleJob()
		j.Spec.Version = version
		j.Fingerprint = Fingerprint(j)
		// What changes as the job moves and runs is no part of it.
		j.Hold.User.ID, j.Hold.Box, j.Hold.Order = "2000", "other", 9
		if err := CheckActionable(j); want == "" && err != nil || want != "" && !HasCode(err, want) {
			t.Errorf("version %d gives %v, want %q", version, err, want)
		}
		if j.Spec.Command = []string{"python", "a", "b"}; version > 5 && !HasCode(CheckActionable(j), JobStateInvalid) {
			t.Errorf("a changed command passes under version %d", version)
		}
	}
}
