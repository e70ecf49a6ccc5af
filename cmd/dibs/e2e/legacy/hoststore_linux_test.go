package legacy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/migrate"
)

// hostStore is the root of a store of protocol 6. It is written here from the format's description, with none of package migrate's code.
type hostStore string

var (
	v6Project, v6Worktree = strings.Repeat("a", 64), strings.Repeat("b", 64)
	v6Fixed               = []string{"incoming", "verified", "jobs", "snapshots", "leases", "job-index", "locks", "repos", "tasks", "locks/jobs", "leases/capacity.lock"}
)

func sha(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func v6ID(n int) string { return sha(fmt.Sprint(n))[:32] }

// orDie is for code that also runs as the old helper, outside any test.
func orDie(err error) {
	if err != nil {
		panic(err)
	}
}

func (s hostStore) path(name string) string { return filepath.Join(string(s), name) }

func (s hostStore) mkdir(name string) { orDie(os.MkdirAll(s.path(name), 0o700)) }

func (s hostStore) write(name, content string) {
	s.mkdir(filepath.Dir(name))
	orDie(os.WriteFile(s.path(name), []byte(content), 0o600))
}

func (s hostStore) read(name string) string {
	data, _ := os.ReadFile(s.path(name))
	return string(data)
}

func (s hostStore) edit(name, old, with string) {
	s.write(name, strings.Replace(s.read(name), old, with, 1))
}

func (s hostStore) stat(name string) (facts syscall.Stat_t) {
	_ = syscall.Lstat(s.path(name), &facts)
	return facts
}

// key is in today's form, or else the older one.
func (s hostStore) key(older bool) string {
	be64 := func(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }
	label, parent := "v2\x00", s.stat("..")
	if older {
		label = "v1\x00" + be64(parent.Dev)
	}
	return sha("mac-worker-installation-" + label + be64(parent.Ino) + be64(4) + "host")
}

func (s hostStore) installation() (prefix string) {
	locks, _ := filepath.Glob(s.path("../.mac-worker-installation-*.lock"))
	return "../" + strings.TrimSuffix(filepath.Base(locks[0]), ".lock")
}

// identityFiles are layout.json and the installation identity as they must be, for the files that are there now.
func (s hostStore) identityFiles() (layout, identity string) {
	entry := func(label, name string) string {
		f := s.stat(name)
		return fmt.Sprintf(`{"path":%q,"device":%d,"inode":%d,"kind":%d,"owner":%d,"mode":%d}`, label, f.Dev, f.Ino, f.Mode&syscall.S_IFMT, f.Uid, f.Mode&0o777)
	}
	var entries []string
	for _, name := range v6Fixed {
		entries = append(entries, entry(name, name))
	}
	prefix := s.installation()
	return fmt.Sprintf(`{"version":2,"root":%s,"layout_file":%s,"entries":[%s]}`, entry(".", "."), entry("layout.json", "layout.json"), strings.Join(entries, ",")),
		fmt.Sprintf(`{"version":1,"key":%q,"root_name_sha256":%q,"parent":%s,"lock":%s,"root":%s,"layout":%s,"identity_file":%s}`, prefix[len(prefix)-64:], sha("host"),
			entry("installation-parent", ".."), entry("installation-lock", prefix+".lock"), entry("host-root", "."), entry("host-layout", "layout.json"), entry("installation-identity", prefix+".json"))
}

func (s hostStore) anchor() {
	s.write("layout.json", "")
	s.write(s.installation()+".json", "")
	layout, identity := s.identityFiles()
	s.write("layout.json", layout)
	s.write(s.installation()+".json", identity)
}

// anchored is the helper's check of a store that it opens.
func (s hostStore) anchored() bool {
	layout, identity := s.identityFiles()
	return s.read("layout.json") == layout && s.read(s.installation()+".json") == identity
}

func newHostStore(parent, key string) hostStore {
	s := hostStore(filepath.Join(parent, "host"))
	for _, name := range v6Fixed[:len(v6Fixed)-1] {
		s.mkdir(name)
	}
	s.write("leases/capacity.lock", "")
	if key == "v1" || key == "v2" {
		key = s.key(key == "v1")
	}
	s.write("../.mac-worker-installation-"+key+".lock", "")
	s.anchor()
	return s
}

func v6Dir(id string) string { return "jobs/" + v6Project + "/" + v6Worktree + "/" + id }

func v6Identity(id string) string {
	return fmt.Sprintf(`"job_id":%q,"client_id":%q,"project_id":%q,"worktree_id":%q`, id, v6ID(-1), v6Project, v6Worktree)
}

// v6Status has a supervisor if pid is set. rest is from the exit code on, for a finished job.
func v6Status(state string, updated int64, pid int, rest string) string {
	processes := `"supervisor_pid":null,"supervisor_start_identity":null,"child_pid":null,"child_start_identity":null`
	if pid != 0 {
		started := int64(1)
		if facts, err := holder.Describe(lease.PID(pid)); err == nil {
			started = facts.Since.UnixMicro()
		}
		processes = fmt.Sprintf(`"supervisor_pid":%[1]d,"supervisor_start_identity":%[2]d,"child_pid":%[1]d,"child_start_identity":%[2]d`, pid, started)
	}
	return fmt.Sprintf(`{"state":%q,"updated_at_millis":%d,%s,%s,"cleanup_error_code":null}`, state, updated, processes,
		cmp.Or(rest, `"exit_code":null,"terminating_signal":null,"final_stdout_bytes":null,"final_stderr_bytes":null,"error_code":null`))
}

func v6Exit(code int, stdout string) string {
	return fmt.Sprintf(`"exit_code":%d,"terminating_signal":null,"final_stdout_bytes":%d,"final_stderr_bytes":0,"error_code":null`, code, len(stdout))
}

// noSuchPID is above any limit that Linux allows.
const noSuchPID = 1 << 23

// accept writes a job that has not started, and its index record.
func (s hostStore) accept(id string) {
	s.write(v6Dir(id)+"/meta.json", fmt.Sprintf(`{"protocol_version":6,"job_id":%q,"client_id":%q,"worker_name":"mini-1","project_id":%q,"worktree_id":%q,"manifest_digest":%q,"request_fingerprint":%q,`+
		`"command_summary":{"mode":"argv","arg_count":2},"relative_working_dir":"app","timeout_millis":30000,"resource_class":"heavy","created_at_millis":100}`, id, v6ID(-1), v6Project, v6Worktree, sha("manifest"), sha(id)))
	s.write(v6Dir(id)+"/status.json", v6Status("accepted", 100, 0, ""))
	s.write("job-index/"+id+".json", fmt.Sprintf(`{"disposition":"accepted",%s,"request_fingerprint":%q,"status":%s,"recorded_at_millis":105}`, v6Identity(id), sha(id), v6Status("accepted", 100, 0, "")))
}

func (s hostStore) setStatus(id, status string) {
	s.write("snapshots/draft", status)
	orDie(os.Rename(s.path("snapshots/draft"), s.path(v6Dir(id)+"/status.json")))
}

// archive writes job n, which succeeded at a time that grows with n.
func (s hostStore) archive(n int, stdout string) (id string) {
	id = v6ID(n)
	s.accept(id)
	s.write(v6Dir(id)+"/stdout.log", stdout)
	s.write(v6Dir(id)+"/stderr.log", "")
	s.write(v6Dir(id)+"/status.json", v6Status("succeeded", int64(1000+n), noSuchPID, v6Exit(0, stdout)))
	return id
}

func (s hostStore) abandon(id string) {
	s.write("job-index/"+id+".json", fmt.Sprintf(`{"disposition":"abandoned",%s,"request_fingerprint":%q,"lease_token_sha256":%q,"recorded_at_millis":105}`, v6Identity(id), sha(id), sha("token")))
}

func (s hostStore) lease(id string, expires time.Time) {
	s.write("leases/.acquire-"+id+"/lease.json", fmt.Sprintf(`{"job_id":%q,"client_id":%q,"lease_token":%q,"request_fingerprint":%q,"worker_name":"mini-1","project_id":%q,"worktree_id":%q,"manifest_digest":%q,`+
		`"timeout_millis":30000,"resource_class":"heavy","command_summary":{"mode":"shell"},"created_at_millis":101,"expires_at_millis":%d}`, id, v6ID(-1), v6ID(-2), sha(id), v6Project, v6Worktree, sha("manifest"), expires.UnixMilli()))
	orDie(os.Rename(s.path("leases/.acquire-"+id), s.path("leases/heavy")))
}

// receipts writes the two records that repeat a job's identity.
func (s hostStore) receipts(id string) {
	snapshot := fmt.Sprintf(`"project_id":%q,"worktree_id":%q,"manifest_digest":%q`, v6Project, v6Worktree, sha("manifest"))
	s.write("locks/jobs/"+id+"/cleanup-complete.json", fmt.Sprintf(`{%s,"manifest_digest":%q,"request_fingerprint":%q,"lease_token_sha256":%q,"terminal_or_abandoned":true}`, v6Identity(id), sha("manifest"), sha(id), sha("token")))
	s.write("verified/"+id+".json", fmt.Sprintf(`{"version":1,"job_id":%q,"client_id":%q,"lease_token_sha256":%q,"request_fingerprint":%q,%[5]s,"cache_key":{%[5]s},"verified_at_millis":103}`, id, v6ID(-1), sha("token"), sha(id), snapshot))
}

func (s hostStore) task(id, turn, checks string) {
	s.write("tasks/"+v6Project+"/"+id+"/meta.json", fmt.Sprintf(`{"task_id":%q,"agent":"codex","title":"Mend \u001b[2Jit","created_at_millis":50}`, id))
	s.write("tasks/"+v6Project+"/"+id+"/status.json", fmt.Sprintf(`{"state":"open","last_outcome":{"kind":"needs_input"},"worker":"mini-1","session_present":true,"head_oid":null,"summary":"Half done",`+
		`"questions":["Go on?",{"text":"Which?","options":["a","b"]}],"files_changed":["a.go"],"diff_stat":null,"turns":[{"turn_number":1,"turn_id":%q,"terminal":"succeeded","outcome":{"kind":"needs_input"},`+
		`"agent_committed":true,"log_truncated":false,"started_at_millis":100,"ended_at_millis":900}],"updated_at_millis":900%s}`, turn, checks))
}

// fingerprint describes every file at or below some names: its bytes, its inode, its links and its time.
func (s hostStore) fingerprint(names ...string) string {
	var lines []string
	for _, name := range names {
		_ = filepath.WalkDir(s.path(name), func(path string, entry fs.DirEntry, _ error) error {
			var data []byte
			if entry != nil && entry.Type().IsRegular() {
				data, _ = os.ReadFile(path)
			}
			f := hostStore(path).stat("")
			lines = append(lines, fmt.Sprint(path, f.Ino, f.Nlink, f.Mode, f.Uid, f.Mtim, sha(string(data))))
			return nil
		})
	}
	return strings.Join(lines, "\n")
}

func (s hostStore) archives() string {
	return s.fingerprint("jobs", "job-index", "tasks", "verified", "locks")
}

func (s hostStore) lock() (unlock func()) {
	file, err := os.Open(s.path(s.installation() + ".lock"))
	orDie(errors.Join(err, syscall.Flock(int(file.Fd()), syscall.LOCK_EX)))
	return func() { _ = file.Close() }
}

// oldHelperMain plays the helper, on the store in OLD_STORE. "work N" admits a job under the installation lock, and supervises it until N.end appears.
// With "hesitate", it takes the lock and then waits for N.go.
func oldHelperMain() {
	if os.Args[1] == "host" {
		fmt.Println(`{"protocol_version":6}`)
		return
	}
	s, name := hostStore(os.Getenv("OLD_STORE")), os.Args[2]
	n, _ := strconv.Atoi(name)
	id := v6ID(n)
	await := func(file string) {
		for !harness.Exists(file) {
			time.Sleep(5 * time.Millisecond)
		}
	}
	unlock := s.lock()
	if !s.anchored() {
		log.Fatal("the store fails its layout check")
	}
	if os.Args[1] == "hesitate" {
		log.Print("locked")
		await(name + ".go")
	}
	s.lease(id, time.Now().Add(time.Hour))
	s.accept(id)
	s.mkdir(v6Dir(id) + "/workspace")
	s.write(v6Dir(id)+"/stdout.log", "began\n")
	s.write(v6Dir(id)+"/stderr.log", "")
	s.setStatus(id, v6Status("running", time.Now().UnixMilli(), os.Getpid(), ""))
	unlock()
	log.Print("running")

	await(name + ".end")
	s.write(v6Dir(id)+"/stdout.log", "began\nended\n")
	s.setStatus(id, v6Status("failed", time.Now().UnixMilli(), os.Getpid(), v6Exit(3, "began\nended\n")))
	defer s.lock()()
	orDie(errors.Join(os.Remove(s.path(v6Dir(id)+"/workspace")), os.Rename(s.path("leases/heavy"), s.path("leases/.released-"+id)), os.RemoveAll(s.path("leases/.released-"+id))))
}

// migrateAndDie takes "promote" or "rollback", a step, and a helper. It gets SIGKILL at that step.
func migrateAndDie() {
	s, err := migrate.Open(os.Getenv("OLD_STORE"))
	orDie(err)
	die := func(step migrate.Step) {
		if string(step) == os.Args[2] {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	}
	if os.Args[1] == "rollback" {
		_, err = s.Rollback(context.Background(), migrate.Options{Progress: die})
	} else {
		_, err = s.Promote(context.Background(), migrate.Options{Helper: os.Args[3], Answer: []string{"dibs", "migrate", "answer", s.Path}, Progress: die})
	}
	orDie(err)
}

const oldHelperScript = "#!/bin/sh\nexec old-helper \"$@\"\n"

// withHost gives a box a store at the helper's default place, with two archives, and the helper itself as ./worker.
func withHost(b *harness.Box, key string) (*harness.Box, hostStore) {
	s := newHostStore(b.Path("share/mac-worker"), key)
	s.receipts(s.archive(1, "one\xff\n"))
	s.archive(2, "two\n")
	b.Write("worker", oldHelperScript)
	return b.With("XDG_DATA_HOME="+b.Path("share"), "OLD_STORE="+string(s)), s
}

func worker(b *harness.Box, args ...string) *harness.Process {
	b.T.Helper()
	return b.Spawn(b.Command(append([]string{b.Path("worker")}, args...)...))
}

func plan(b *harness.Box, code int, flags ...string) migrate.Plan {
	b.T.Helper()
	return harness.Decode[migrate.Plan](b.Dibs(code, append([]string{"migrate", "plan", "--json"}, flags...)...))
}
