package migrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const largestRecord = 1 << 20

// identity is what all the records of one job must agree on.
type identity struct{ job, client, project, worktree, fingerprint string }

// millis is a time in a record.
type millis uint64

// time stays within what RFC 3339 can write.
func (m millis) time() time.Time {
	const lastYear9999 = 253402300799999
	return time.UnixMilli(int64(min(m, lastYear9999))).UTC()
}

func (c *cursor) millis() millis { return millis(c.number(0, math.MaxUint64)) }

// meta is a job's meta.json.
type meta struct {
	version int
	identity
	worker, manifest, dir string
	// arguments is zero for a shell command.
	arguments uint64
	created   millis
}

// errOlder is a job's record from before protocol 6, of which nothing but the version is read.
var errOlder = errors.New("it is older than protocol 6")

func parseMeta(data []byte) (m meta, err error) {
	c := &cursor{data: data}
	c.open()
	m.version = int(c.key("protocol_version").number(1, math.MaxInt32))
	if c.err == nil && m.version < 6 && json.Valid(data) {
		return m, fmt.Errorf("%w, being of protocol %d", errOlder, m.version)
	} else if err := protocol.CheckStoredVersion(m.version); c.err == nil && err != nil {
		return m, err
	}
	m.job, m.client, m.worker = c.key("job_id").hex(idLength), c.key("client_id").hex(idLength), c.key("worker_name").text(1, 128)
	m.project, m.worktree = c.key("project_id").hex(digestLength), c.key("worktree_id").hex(digestLength)
	m.manifest, m.fingerprint = c.key("manifest_digest").hex(digestLength), c.key("request_fingerprint").hex(digestLength)
	m.arguments, m.dir = c.key("command_summary").commandSummary(), c.key("relative_working_dir").text(0, 128<<10)
	c.limits()
	m.created = c.key("created_at_millis").millis()
	return m, c.end()
}

func (c *cursor) commandSummary() (arguments uint64) {
	if c.open(); !c.key("mode").skip(`"shell"`) {
		c.expect(`"argv"`)
		arguments = c.key("arg_count").number(1, 256)
	}
	c.close()
	return arguments
}

func (c *cursor) limits() {
	c.key("timeout_millis").number(1, 86_400_000)
	c.key("resource_class").text(1, 64)
}

// state is a job's state as the helper names it.
type state string

const (
	uploading state = "uploading"
	verified  state = "verified"
	accepted  state = "accepted"
	running   state = "running"
	succeeded state = "succeeded"
	failed    state = "failed"
	cancelled state = "cancelled"
	timedOut  state = "timed_out"
	lost      state = "lost"
)

func (s state) terminal() bool {
	return s == succeeded || s == failed || s == cancelled || s == timedOut || s == lost
}

// process is zero where a status names none.
type process struct {
	pid         lease.PID
	startMicros uint64
}

// status is a job's status.json.
type status struct {
	state             state
	updated           millis
	supervisor, child process
	exitCode, signal  *uint64
	// stdout and stderr are the lengths of a finished job's logs.
	stdout, stderr          *uint64
	errorCode, cleanupError string
}

func parseStatus(data []byte) (status, error) {
	c := &cursor{data: data}
	s := c.status()
	return s, cmp.Or(c.end(), s.check())
}

// status leaves the object open.
func (c *cursor) status() (s status) {
	c.open()
	s.state, s.updated = state(c.key("state").text(1, 64)), c.key("updated_at_millis").millis()
	s.supervisor, s.child = c.process("supervisor_pid", "supervisor_start_identity"), c.process("child_pid", "child_start_identity")
	s.exitCode, s.signal = c.key("exit_code").optionalNumber(0, 255), c.key("terminating_signal").optionalNumber(0, math.MaxUint32)
	s.stdout, s.stderr = c.key("final_stdout_bytes").optionalNumber(0, math.MaxUint64), c.key("final_stderr_bytes").optionalNumber(0, math.MaxUint64)
	s.errorCode, s.cleanupError = c.key("error_code").optionalText(1, 128), c.key("cleanup_error_code").optionalText(1, 128)
	return s
}

func (c *cursor) process(pidKey, startKey string) process {
	pid, start := c.key(pidKey).optionalNumber(1, math.MaxUint32), c.key(startKey).optionalNumber(1, math.MaxUint64)
	if (pid == nil) != (start == nil) {
		c.fail("it has only one of %s and %s", pidKey, startKey)
	}
	if pid == nil || start == nil {
		return process{}
	}
	return process{pid: lease.PID(min(*pid, math.MaxInt32)), startMicros: *start}
}

// check has the rules that the helper needs to decode a status.
func (s status) check() error {
	nonzero := func(n *uint64) bool { return n != nil && *n != 0 }
	var fault string
	switch terminal := s.state.terminal(); {
	case !terminal && s.state != uploading && s.state != verified && s.state != accepted && s.state != running:
		return fmt.Errorf("its state, %q, is unknown", s.state)
	case s.child.pid != 0 && s.supervisor.pid == 0:
		fault = "a child and no supervisor"
	case s.state == running && s.child.pid == 0:
		fault = "no child"
	case terminal != (s.stdout != nil) || terminal != (s.stderr != nil):
		fault = "final log lengths that do not go with that"
	case !terminal && s.cleanupError != "":
		fault = "a cleanup error"
	case s.state == succeeded && (s.exitCode == nil || *s.exitCode != 0 || s.signal != nil),
		s.state == failed && (!nonzero(s.exitCode) && !nonzero(s.signal) || s.exitCode != nil && s.signal != nil),
		s.state != succeeded && s.state != failed && (s.exitCode != nil || s.signal != nil):
		fault = "an exit code or signal that does not go with that"
	default:
		return nil
	}
	return fmt.Errorf("its state is %s, and it has %s", s.state, fault)
}

// disposition is a record in job-index. An accepted one still says so after the job has ended.
type disposition struct {
	identity
	abandoned bool
	initial   status
	tokenHash string
}

func parseDisposition(data []byte) (d disposition, err error) {
	c := &cursor{data: data}
	c.open()
	if d.abandoned = c.key("disposition").skip(`"abandoned"`); !d.abandoned {
		c.expect(`"accepted"`)
	}
	d.job, d.client = c.key("job_id").hex(idLength), c.key("client_id").hex(idLength)
	d.project, d.worktree, d.fingerprint = c.key("project_id").hex(digestLength), c.key("worktree_id").hex(digestLength), c.key("request_fingerprint").hex(digestLength)
	if d.abandoned {
		d.tokenHash = c.key("lease_token_sha256").hex(digestLength)
	} else {
		d.initial = c.key("status").status()
		c.close()
		err = d.initial.check()
	}
	c.key("recorded_at_millis").millis()
	return d, cmp.Or(c.end(), err)
}

// slot is the store's one live lease.
type slot struct {
	job     string
	expires millis
}

func parseSlot(data []byte) (s slot, err error) {
	c := &cursor{data: data}
	c.open()
	s.job = c.key("job_id").hex(idLength)
	c.key("client_id").hex(idLength)
	c.key("lease_token").hex(idLength)
	c.key("request_fingerprint").hex(digestLength)
	c.key("worker_name").text(1, 128)
	for _, key := range []string{"project_id", "worktree_id", "manifest_digest"} {
		c.key(key).hex(digestLength)
	}
	c.limits()
	c.key("command_summary").commandSummary()
	c.key("created_at_millis").millis()
	s.expires = c.key("expires_at_millis").millis()
	return s, c.end()
}

// receipt is a cleanup marker or a verified receipt, which repeat a job's identity.
type receipt struct {
	identity
	manifest, tokenHash string
}

func parseCleanupMarker(data []byte) (r receipt, err error) {
	c := &cursor{data: data}
	c.open()
	r.job, r.client = c.key("job_id").hex(idLength), c.key("client_id").hex(idLength)
	r.project, r.worktree, r.manifest = c.snapshot()
	r.fingerprint, r.tokenHash = c.key("request_fingerprint").hex(digestLength), c.key("lease_token_sha256").hex(digestLength)
	c.key("terminal_or_abandoned").expect("true")
	return r, c.end()
}

func parseVerifiedReceipt(data []byte) (r receipt, err error) {
	c := &cursor{data: data}
	c.open()
	c.key("version").number(1, 1)
	r.job, r.client = c.key("job_id").hex(idLength), c.key("client_id").hex(idLength)
	r.tokenHash, r.fingerprint = c.key("lease_token_sha256").hex(digestLength), c.key("request_fingerprint").hex(digestLength)
	r.project, r.worktree, r.manifest = c.snapshot()
	c.key("cache_key").open()
	if project, worktree, manifest := c.snapshot(); project != r.project || worktree != r.worktree || manifest != r.manifest {
		c.fail("its cache_key is of another snapshot")
	}
	c.close()
	c.key("verified_at_millis").millis()
	return r, c.end()
}

func (c *cursor) snapshot() (project, worktree, manifest string) {
	return c.key("project_id").hex(digestLength), c.key("worktree_id").hex(digestLength), c.key("manifest_digest").hex(digestLength)
}
