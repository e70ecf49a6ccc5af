package deploy_test

import (
	"encoding/xml"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/deploy"
)

// launchd cannot be run here, so this reads the file as it would: pairs of a key and a value.
func TestPlistKeepsTheServiceUpAndItsJobsAlive(t *testing.T) {
	var plist struct {
		Dict struct {
			Items []struct {
				XMLName xml.Name
				Text    string   `xml:",chardata"`
				Strings []string `xml:"string"`
			} `xml:",any"`
		} `xml:"dict"`
	}
	if err := xml.Unmarshal([]byte(deploy.Plist), &plist); err != nil {
		t.Fatal(err)
	}
	values := map[string]string{}
	for pair := range slices.Chunk(plist.Dict.Items, 2) {
		if len(pair) != 2 || pair[0].XMLName.Local != "key" {
			t.Fatalf("%v is not a key and a value", pair)
		}
		values[pair[0].Text] = strings.Join(append([]string{pair[1].XMLName.Local}, pair[1].Strings...), " ")
	}
	for key, want := range map[string]string{
		"KeepAlive": "true", "AbandonProcessGroup": "true", "ProgramArguments": "array /Library/PrivilegedHelperTools/dibs serve --service",
	} {
		if values[key] != want {
			t.Errorf("%s is %q, want %q", key, values[key], want)
		}
	}
}

func TestLabsConfigLoads(t *testing.T) {
	for _, assignment := range os.Environ() {
		if name, _, _ := strings.Cut(assignment, "="); strings.HasPrefix(name, "DIBS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("DIBS_CONFIG", "lab/config.yaml")
	if c, err := config.Load(nil); err != nil || !c.Jobs.AcceptRemote {
		t.Fatalf("got %+v, %v", c.Jobs, err)
	}
}
