package migrate

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

var (
	anID, aDigest = strings.Repeat("1f", 16), strings.Repeat("ab", 32)

	aMeta = fmt.Sprintf(`{"protocol_version":6,"job_id":%[1]q,"client_id":%[1]q,"worker_name":"mini","project_id":%[2]q,"worktree_id":%[2]q,"manifest_digest":%[2]q,"request_fingerprint":%[2]q,`+
		`"command_summary":{"mode":"argv","arg_count":2},"relative_working_dir":"app","timeout_millis":30000,"resource_class":"heavy","created_at_millis":100}`, anID, aDigest)
	aStatus = `{"state":"succeeded","updated_at_millis":900,"supervisor_pid":41,"supervisor_start_identity":11,"child_pid":42,"child_start_identity":12,"exit_code":0,` +
		`"terminating_signal":null,"final_stdout_bytes":3,"final_stderr_bytes":0,"error_code":null,"cleanup_error_code":null}`
	anIndex = fmt.Sprintf(`{"disposition":"abandoned","job_id":%[1]q,"client_id":%[1]q,"project_id":%[2]q,"worktree_id":%[2]q,"request_fingerprint":%[2]q,"lease_token_sha256":%[2]q,"recorded_at_millis":105}`, anID, aDigest)
)

// readers says whether each kind of record accepts some bytes.
func readers(data []byte) []error {
	_, meta := parseMeta(data)
	_, status := parseStatus(data)
	_, index := parseDisposition(data)
	_, slot := parseSlot(data)
	_, marker := parseCleanupMarker(data)
	_, receipt := parseVerifiedReceipt(data)
	return []error{meta, status, index, slot, marker, receipt}
}

func TestNoPartOfARecordIsARecord(t *testing.T) {
	for kind, record := range []string{aMeta, aStatus, anIndex} {
		if err := readers([]byte(record))[kind]; err != nil {
			t.Fatalf("%s: %v", record, err)
		}
		for length := range len(record) {
			if readers([]byte(record[:length]))[kind] == nil {
				t.Errorf("%s is accepted", record[:length])
			}
		}
	}
}

func TestOnlyCanonicalAndValidRecordsAreRead(t *testing.T) {
	for _, c := range []struct{ record, old, new, cause string }{
		{aStatus, `null}`, "null}\n", "follows its end"},
		{aStatus, `{"state"`, "\ufeff{\"state\"", "byte 0"},
		{aStatus, `:900`, `: 900`, "a number"},
		{aStatus, `:900`, `:0900`, "not a number"},
		{aStatus, `:900`, `:9e2`, "belongs"},
		{aStatus, `:900`, `:18446744073709551616`, "not a number"},
		{aStatus, `"state"`, `"State"`, `"state": belongs`},
		{aStatus, `"succeeded"`, `"running","state":"succeeded"`, "belongs"},
		{aStatus, `,"error_code":null`, ``, `"error_code": belongs`},
		{aStatus, `null}`, `null,"reported_checks":[]}`, "belongs"},
		{aStatus, `succeeded`, `finished`, "unknown"},
		{aStatus, `succeeded`, `succ\u0065eded`, "not canonical"},
		{aStatus, `succeeded`, `running`, "final log lengths"},
		{aStatus, `succeeded`, `failed`, "exit code"},
		{aStatus, `succeeded`, `lost`, "exit code"},
		{aStatus, `"exit_code":0`, `"exit_code":1`, "exit code"},
		{aStatus, `"final_stdout_bytes":3`, `"final_stdout_bytes":null`, "final log lengths"},
		{aStatus, `"child_pid":42`, `"child_pid":null`, "only one of"},
		{aMeta, `:6,`, `:8,`, "protocol 8"},
		{aMeta, `:6,`, `:3,`, "older than protocol 6"},
		{aMeta, anID, strings.ToUpper(anID), "lowercase"},
		{aMeta, `"mini"`, `""`, "0 bytes"},
		{aMeta, `"mini"`, `"a\u0000"`, "NUL"},
		{aMeta, `"mini"`, "\"a\xff\"", "UTF-8"},
		{aMeta, `"app"`, `"a\/b"`, "not canonical"},
		{aMeta, `"arg_count":2`, `"arg_count":257`, "1 to 256"},
	} {
		record := strings.Replace(c.record, c.old, c.new, 1)
		if err := readers([]byte(record))[slices.Index([]string{aMeta, aStatus}, c.record)]; err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s gives %v, want %q", c.new, err, c.cause)
		}
	}
}

// spelled is a string as the helper writes it. Go differs only in escaping U+2028 and U+2029.
func spelled(text string) string {
	out := `"`
	for _, r := range text {
		var one strings.Builder
		encoder := json.NewEncoder(&one)
		encoder.SetEscapeHTML(false)
		if _ = encoder.Encode(string(r)); r == '\u2028' || r == '\u2029' {
			out += string(r)
		} else {
			out += one.String()[1 : one.Len()-2]
		}
	}
	return out + `"`
}

func TestAnyFolderNameIsReadAsItWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dir := strings.ReplaceAll(rapid.String().Draw(t, "dir"), "\x00", "") + "<\u2028\x1f\\"
		if m, err := parseMeta([]byte(strings.Replace(aMeta, `"app"`, spelled(dir), 1))); err != nil || m.dir != dir {
			t.Fatalf("%q is read as %q: %v", dir, m.dir, err)
		}
	})
}

// respelled writes the tokens that encoding/json finds, each in its one spelling.
func respelled(data []byte) (string, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var out string
	for isKey := false; ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return out, nil
		} else if err != nil {
			return "", err
		}
		if token != json.Delim('}') && out != "" && !strings.HasSuffix(out, "{") {
			out += map[bool]string{true: ",", false: ":"}[isKey]
		}
		switch value := token.(type) {
		case json.Delim:
			out, isKey = out+value.String(), true
		case string:
			out, isKey = out+spelled(value), !isKey
		default:
			text, _ := json.Marshal(value)
			out, isKey = out+string(text), true
		}
	}
}

// Whatever is accepted is canonical, and a status that is taken for terminal says so to another reader too.
func FuzzRecords(f *testing.F) {
	for _, seed := range []string{aMeta, aStatus, anIndex, strings.Replace(aMeta, "app", `\"\t\u001f é`, 1), "", "{", `{"state":"\`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if !slices.Contains(readers(data), nil) {
			return
		}
		if again, err := respelled(data); err != nil || again != string(data) {
			t.Fatalf("%q is accepted, and its canonical form is %q: %v", data, again, err)
		}
		var plain struct{ State state }
		if s, err := parseStatus(data); err == nil && (json.Unmarshal(data, &plain) != nil || plain.State != s.state) {
			t.Fatalf("%q is read as %s", data, s.state)
		}
	})
}
