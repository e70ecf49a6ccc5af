//go:build unix

package takeover

// Begin, End, Predecessors and Inherit work on the box's own folders, so only the tests that run as root call them.
// These give their steps temporary folders.

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

const (
	a = "00000000000a"
	b = "00000000000b"
	c = "00000000000c"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value any](t *testing.T, got, want Value) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// user is whoever runs the tests, unless that is root, whose folders are trusted.
func user() uid {
	if os.Geteuid() == 0 {
		return 54321
	}
	return uid(os.Geteuid())
}

// give makes a temporary folder the user's.
func give(t *testing.T, dir string) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, int(user()), -1)
	}))
}

// tree is the text of files, by their names in a folder.
type tree map[string]string

func (files tree) write(t *testing.T, dir string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

var displacedAt = regexp.MustCompile(`\.displaced-[0-9T.]+`)

// read leaves the times out of the names of displaced folders.
func read(t *testing.T, dir string) tree {
	t.Helper()
	files := tree{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		files[displacedAt.ReplaceAllString(name, ".displaced")] = string(data)
		return err
	}))
	return files
}

func stat(t *testing.T, path ...string) fs.FileInfo {
	t.Helper()
	info, err := os.Lstat(filepath.Join(path...))
	must(t, err)
	return info
}

// takeover is a user's data folder, and the service's.
type takeover struct {
	Predecessor
	t               *testing.T
	service, copied folders.Layout
}

func newTakeover(t *testing.T) takeover {
	home := t.TempDir()
	x := takeover{
		Predecessor: Predecessor{User: user().id(), Data: filepath.Join(t.TempDir(), "data"), owner: user()},
		t:           t,
		service:     folders.Layout{Run: protocol.Endpoint(t.TempDir()), Data: filepath.Join(home, "data")},
		copied:      folders.Layout{Data: filepath.Join(home, "arriving")},
	}
	for _, dir := range []string{x.Data, x.service.Data, x.service.Journal()} {
		must(t, os.Mkdir(dir, 0o700))
	}
	return x
}

func (x takeover) try() (displaced string, err error) {
	give(x.t, filepath.Dir(x.Data))
	return x.displace(x.service, x.copied)
}

func (x takeover) inherit() (displaced string) {
	x.t.Helper()
	displaced, err := x.try()
	must(x.t, err)
	must(x.t, x.settle(x.service, x.copied))
	return displaced
}

func openSpool(t *testing.T, data string) spool.Spool {
	t.Helper()
	jobs, err := spool.Open(folders.Layout{Data: data}.Jobs())
	must(t, err)
	return jobs
}

// submit adds a job that says that it is root's.
func submit(t *testing.T, jobs spool.Spool, id lease.HoldID) {
	t.Helper()
	e := spool.Entry{Account: launch.Account{User: "0", Group: "0", Groups: []lease.GroupID{"4242"}}, Verified: true}
	e.Job.Hold.ID, e.Job.Hold.User.ID = id, "0"
	must(t, jobs.Add(e, [][]byte{[]byte("TOKEN=swordfish")}))
}

func TestServiceGetsTheStoreIdentityAndJournalAndTheOriginalIsSetAside(t *testing.T) {
	x := newTakeover(t)
	theirs := tree{
		"box.json":                   "their box",
		"etcd/member/db":             "their store",
		"journal/" + a:               "a reservation",
		"jobs/kept/" + b + ".stdout": "a log",
		"jobs/epoch":                 "of their store",
		"lab/membership.json":        "of a lab that they have left",
		"snapshots/1":                "a backup",
		"notes":                      "not ours",
	}
	theirs.write(t, x.Data)
	tree{"box.json": "from a try that was cut short"}.write(t, x.copied.Data)
	displaced := x.inherit()

	equal(t, read(t, x.service.Data), tree{
		"box.json":                               "their box",
		"inherited/arriving.displaced/member/db": "their store",
		"jobs/kept/" + b + ".stdout":             "a log",
	})
	equal(t, stat(t, x.service.IdentityFile()).Mode().Perm(), 0o600)
	equal(t, read(t, x.service.Journal()), tree{a: "a reservation"})
	equal(t, read(t, displaced), theirs)
	for _, gone := range []string{x.Data, x.copied.Data} {
		_, err := os.Lstat(gone)
		fails(t, err, fs.ErrNotExist)
	}
}

func TestServiceKeepsItsOwnIdentityStoreAndJobs(t *testing.T) {
	x := newTakeover(t)
	want := tree{"box.json": "our box", "etcd/db": "our store", "jobs/kept/" + a + ".stdout": "our log", "jobs/kept/" + c + ".json": "our finished job"}
	want.write(t, x.service.Data)
	tree{
		"box.json":                   "their box",
		"etcd/db":                    "their store",
		"jobs/kept/" + a + ".stdout": "their log",
		"jobs/kept/" + a + ".json":   "their record",
		"jobs/kept/" + b + ".json":   "another record",
		"jobs/active/" + c + ".json": "their queued job",
		"jobs/kept/stray":            "no job's",
	}.write(t, x.copied.Data)
	must(t, x.settle(x.service, x.copied))
	want["inherited/arriving.displaced/db"] = "their store"
	want["jobs/kept/"+b+".json"] = "another record"
	equal(t, read(t, x.service.Data), want)
}

func TestPlaceInALabDisplacesWhatTheServiceHad(t *testing.T) {
	x := newTakeover(t)
	x.InLab = true
	tree{"box.json": "our box", "etcd/db": "our store", "lab/key": "our key", "snapshots/1": "our backup"}.
		write(t, x.service.Data)
	want := tree{"box.json": "their box", "lab/membership.json": "their place", "snapshots/1": "their backup"}
	want.write(t, x.Data)
	x.inherit()
	maps.Copy(want, tree{
		"inherited/data.displaced/db": "our store",
		"lab.displaced/key":           "our key",
		"snapshots.displaced/1":       "our backup",
	})
	equal(t, read(t, x.service.Data), want)
}

func TestSecondMembershipIsRefusedAndNothingMoves(t *testing.T) {
	x := newTakeover(t)
	x.InLab = true
	ours, theirs := tree{"lab/membership.json": "our place"}, tree{"lab/membership.json": "their place"}
	ours.write(t, x.service.Data)
	theirs.write(t, x.Data)
	_, err := x.try()
	if err == nil || !strings.Contains(err.Error(), x.service.Lab()) {
		t.Fatalf("got %v", err)
	}
	equal(t, read(t, x.service.Data), ours)
	equal(t, read(t, x.Data), theirs)
}

func TestSettlingGoesOnWhereItWasCutShort(t *testing.T) {
	x := newTakeover(t)
	x.InLab = true
	moved := tree{
		"box.json":                        "their box",
		"inherited/arriving.displaced/db": "their store",
		"jobs/kept/" + a + ".json":        "a record",
	}
	left := tree{"lab/membership.json": "their place", "jobs/kept/" + a + ".stdout": "its log"}
	moved.write(t, x.service.Data)
	left.write(t, x.copied.Data)
	must(t, x.settle(x.service, x.copied))
	maps.Copy(moved, left)
	equal(t, read(t, x.service.Data), moved)
}

func TestJobRunsAsTheFoldersOwnerWhateverItsEntrySays(t *testing.T) {
	x := newTakeover(t)
	submit(t, openSpool(t, x.Data), a)
	tree{"jobs/active/" + b + ".json": "{", "jobs/active/" + c + ".env": "left by a crash"}.write(t, x.Data)
	x.inherit()

	jobs := openSpool(t, x.service.Data)
	e, err := jobs.Entry(a)
	must(t, err)
	equal(t, e.Account.User, x.User)
	equal(t, e.Job.Hold.User.ID, x.User)
	equal(t, slices.Contains(e.Account.Groups, "4242"), false)
	equal(t, e.Verified, false)
	environment, err := jobs.Environment(a)
	must(t, err)
	equal(t, environment, [][]byte{[]byte("TOKEN=swordfish")})

	_, err = jobs.Entry(b)
	equal(t, jobs.Active(b) && spool.Damaged(err), true)
	_, err = jobs.Environment(c)
	fails(t, err, fs.ErrNotExist)
}

func TestRootsCoordinatorIsBelievedAboutAccounts(t *testing.T) {
	jobs := openSpool(t, t.TempDir())
	submit(t, jobs, a)
	want, err := jobs.Entry(a)
	must(t, err)
	must(t, folder{owner: anyOwner}.confine(jobs, a))
	got, err := jobs.Entry(a)
	must(t, err)
	equal(t, got, want)
}

func TestRunningJobIsStillHeardAfterTheTakeover(t *testing.T) {
	x := newTakeover(t)
	theirs := openSpool(t, x.Data)
	submit(t, theirs, a)
	files, err := theirs.Files(a)
	must(t, err)
	defer files.Close()
	x.inherit()

	_, err = files.Stdout.WriteString("after the takeover")
	must(t, err)
	_, err = files.Result.WriteString(`{"format":1,"started":true,"exit_code":3}`)
	must(t, err)
	ours := openSpool(t, x.service.Data)
	chunk, err := ours.ReadLog(a, protocol.Stdout, 0, 100)
	must(t, err)
	equal(t, string(chunk.Data), "after the takeover")
	result, err := ours.Result(a)
	must(t, err)
	equal(t, result.ExitCode, new(3))
}

func TestJobOfANewerFormatStopsTheTakeover(t *testing.T) {
	x := newTakeover(t)
	theirs := tree{"jobs/active/" + a + ".json": `{"format":2}`}
	theirs.write(t, x.Data)
	_, err := x.try()
	fails(t, err, spool.ErrFormat)
	equal(t, read(t, x.Data), theirs)
	equal(t, read(t, x.service.Data), tree{})
}

func TestLinkOutOfTheFolderOrAPipeStopsTheTakeover(t *testing.T) {
	elsewhere := t.TempDir()
	tree{"db": "private"}.write(t, elsewhere)
	give(t, elsewhere)
	for name, plant := range map[string]func(path string) error{
		"link to a file":   func(path string) error { return os.Symlink(filepath.Join(elsewhere, "db"), path) },
		"link to a folder": func(path string) error { return os.Symlink(elsewhere, path) },
		"pipe":             func(path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			x := newTakeover(t)
			must(t, plant(filepath.Join(x.Data, "etcd")))
			_, err := x.try()
			if err == nil {
				t.Fatal("the folder was taken")
			}
			equal(t, read(t, x.copied.Data), tree{})
			stat(t, x.Data, "etcd")
		})
	}
}

func TestWhatIsAnotherUsersIsNotRead(t *testing.T) {
	dir := t.TempDir()
	tree{"box.json": "theirs"}.write(t, dir)
	give(t, dir)
	_, err := openFolder(dir, user()+1)
	fails(t, err, errForeign)

	f, err := openFolder(dir, user())
	must(t, err)
	defer f.Close()
	_, _, err = folder{f.Root, user() + 1}.open("box.json")
	fails(t, err, errForeign)
}

func TestCopyOfACappedLogKeepsItsHolesAndItsAge(t *testing.T) {
	const size = 8 << 20
	from, to := t.TempDir(), t.TempDir()
	log, err := os.Create(filepath.Join(from, "log"))
	must(t, err)
	_, err = log.WriteAt([]byte("the middle"), size/2)
	must(t, errors.Join(err, log.Truncate(size), log.Close()))
	written := time.Now().Add(-48 * time.Hour).Truncate(time.Second)
	must(t, os.Chtimes(log.Name(), written, written))

	source, err := openFolder(from, anyOwner)
	must(t, err)
	defer source.Close()
	target, err := os.OpenRoot(to)
	must(t, err)
	defer target.Close()
	must(t, source.copyTree("log", target))
	equal(t, maps.Equal(read(t, to), read(t, from)), true)
	equal(t, stat(t, to, "log").ModTime(), written)
	onDisk := func(dir string) int64 { return stat(t, dir, "log").Sys().(*syscall.Stat_t).Blocks * 512 }
	if onDisk(to) > onDisk(from)+size/8 {
		t.Fatalf("the copy takes %d bytes, and the original %d", onDisk(to), onDisk(from))
	}
}

func TestCarryCopiesOnlyPlainEntriesThatAreLacking(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	tree{a: "theirs", b: "theirs", "large": strings.Repeat("x", 4<<20+1), "folder/" + c: "theirs"}.write(t, from)
	must(t, os.Symlink(a, filepath.Join(from, "link")))
	must(t, syscall.Mkfifo(filepath.Join(from, "pipe"), 0o600))
	give(t, from)
	tree{b: "ours"}.write(t, to)

	must(t, carry(from, to, anyOwner))
	equal(t, read(t, to), tree{a: "theirs", b: "ours"})
	equal(t, ownerOf(stat(t, to, a)), user())
	equal(t, stat(t, to, a).Mode().Perm(), 0o644)
	must(t, carry(filepath.Join(from, "missing"), to, anyOwner))
}
