package legacy

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestPlanListsEveryBlockerAndWritesNothing(t *testing.T) {
	b, s := withHost(harness.NewBox(t), "v2")
	b.Write("outside/status.json", s.read(v6Dir(v6ID(1))+"/status.json"))
	long, next, want := time.Now().Add(-time.Hour), 100, map[string]string{}
	// Each case spoils a new archive, and returns the path that must be named.
	expect := func(outlook string, spoil func(id, dir string) string) {
		next++
		id := s.archive(next, "")
		want[spoil(id, v6Dir(id))] = outlook
	}
	status := func(outlook string, content func(string) string) {
		expect(outlook, func(_, dir string) string {
			s.write(dir+"/status.json", content(s.read(dir+"/status.json")))
			return dir + "/status.json"
		})
	}
	named := func(outlook, name string, at time.Time) {
		s.mkdir(name)
		orDie(os.Chtimes(s.path(name), at, at))
		want[strings.ToValidUTF8(name, "\uFFFD")] = outlook
	}
	replaced := func(outlook, name string, with func(path string) error) {
		expect(outlook, func(_, dir string) string {
			orDie(errors.Join(os.RemoveAll(s.path(dir+name)), with(s.path(dir+name))))
			return dir + name
		})
	}

	expect("unfinished by_waiting running", func(id, dir string) string {
		s.setStatus(id, v6Status("running", 200, os.Getpid(), ""))
		s.lease(id, time.Now().Add(time.Hour))
		s.mkdir(dir + "/workspace")
		want["leases/heavy"] = "lease by_waiting has the lease"
		named("upload by_waiting upload", "incoming/"+id, long)
		return dir
	})
	expect("unfinished by_hand is gone", func(id, dir string) string { s.setStatus(id, v6Status("running", 200, noSuchPID, "")); return dir })
	expect("unfinished by_hand is gone", func(id, dir string) string {
		recycled := regexp.MustCompile(`identity":\d+`).ReplaceAllString(v6Status("running", 200, os.Getpid(), ""), `identity":110000`)
		s.setStatus(id, recycled)
		return dir
	})
	expect("unfinished by_hand abandoned", func(id, dir string) string {
		s.accept(id)
		s.abandon(id)
		named("upload by_hand abandoned", "incoming/"+id, time.Now())
		return dir
	})
	for _, name := range []string{"/workspace", "/home", "/tmp", "/execution.json"} {
		expect("leftover by_hand cleanup", func(_, dir string) string { s.write(dir+name, ""); return dir + name })
	}
	status("damaged by_hand cut short", func(text string) string { return text[:len(text)-1] })
	status("damaged by_hand cut short", func(string) string { return "" })
	status("damaged by_hand follows its end", func(text string) string { return text + "\n" })
	status("damaged by_hand at most 1048576", func(text string) string { return text + strings.Repeat(" ", 1<<20) })
	status("damaged by_hand unknown", func(text string) string { return strings.Replace(text, "succeeded", "paused", 1) })
	replaced("damaged by_hand no such file", "/meta.json", func(string) error { return nil })
	replaced("damaged by_hand never followed", "/status.json", func(path string) error { return os.Symlink(b.Path("outside/status.json"), path) })
	replaced("damaged by_hand never followed", "/stdout.log", func(path string) error { return os.Symlink("/etc/passwd", path) })
	replaced("damaged by_hand never followed", "", func(path string) error { return os.Symlink(b.Path("outside"), path) })
	replaced("damaged by_hand not a regular file", "/status.json", func(path string) error { return syscall.Mkfifo(path, 0o600) })
	replaced("stray by_hand not a directory", "", func(path string) error { return os.WriteFile(path, nil, 0o600) })
	expect("damaged by_hand hard links", func(_, dir string) string {
		orDie(os.Link(s.path(dir+"/meta.json"), b.Path("linked")))
		return dir + "/meta.json"
	})
	expect("damaged by_hand other users", func(_, dir string) string {
		orDie(os.Chmod(s.path(dir+"/meta.json"), 0o644))
		return dir + "/meta.json"
	})
	expect("damaged by_hand protocol 8", func(_, dir string) string { s.edit(dir+"/meta.json", ":6,", ":8,"); return dir + "/meta.json" })
	expect("damaged by_hand another job", func(id, dir string) string { s.edit(dir+"/meta.json", id, v6ID(0)); return dir + "/meta.json" })
	expect("older by_hand protocol 3", func(_, dir string) string { s.edit(dir+"/meta.json", ":6,", ":3,"); return dir })
	index := func(outlook string, spoil func(id, dir, record string)) {
		expect(outlook, func(id, dir string) string {
			spoil(id, dir, "job-index/"+id+".json")
			return "job-index/" + id + ".json"
		})
	}
	index("collected by_hand garbage", func(_, dir, _ string) { orDie(os.RemoveAll(s.path(dir))) })
	index("damaged by_hand differ", func(id, _, record string) { s.edit(record, sha(id), sha("other")) })
	index("damaged by_hand record of job", func(id, _, record string) { s.edit(record, id, v6ID(0)) })
	index("damaged by_hand belongs", func(_, _, record string) { s.edit(record, "accepted", "archived") })
	named("leftover by_waiting operation", "job-index/.accept-"+v6ID(3)+".json", time.Now())
	named("leftover by_hand not touched", "leases/.released-"+v6ID(3), long)
	named("leftover by_hand not touched", "jobs/remove-0b1c", long)
	named("stray by_hand index record", "job-index/notes.txt", long)
	named("stray by_hand leases", "leases/light", long)
	named("stray by_hand dot name", "jobs/"+v6Project+"/.DS_Store", long)
	named("stray by_hand not an id", v6Dir("backup"), long)
	named("stray by_hand not UTF-8", "incoming/\xff", long)
	s.write(".mac-worker-rooted-fs/journal", "")
	want[".mac-worker-rooted-fs"] = "leftover by_waiting not empty"
	orDie(os.Symlink("/etc", s.path("etc")))
	want["etc"] = "stray by_hand never followed"

	// None of these blocks.
	s.abandon(v6ID(4))
	orDie(os.Remove(s.path("job-index/" + s.archive(5, "") + ".json")))
	bare := v6Dir(s.archive(6, "lost log"))
	s.write(bare+"/status.json", v6Status("succeeded", 900, 0, v6Exit(0, "x")))
	s.edit(bare+"/meta.json", ":6,", ":7,")
	s.write(bare+"/notes", "")
	orDie(os.Remove(s.path(bare + "/stdout.log")))
	for _, name := range []string{"jobs/.mac-worker-rooted-fs", "jobs/empty/too", "leases/slots", "locks/anything", "other"} {
		s.mkdir(name)
	}
	s.task(v6ID(7), v6ID(1), "")

	before := s.fingerprint("..")
	plan := plan(b, harness.ExitNotNow)
	for _, blocker := range plan.Blockers {
		fields := strings.SplitN(want[blocker.Path]+"  ", " ", 3)
		if string(blocker.Kind) != fields[0] || string(blocker.Clears) != fields[1] || !strings.Contains(blocker.Reason, strings.TrimSpace(fields[2])) || blocker.Remedy == "" {
			t.Errorf("got %+v, want %q", blocker, want[blocker.Path])
		}
		delete(want, blocker.Path)
	}
	harness.Equal(t, "the blockers that were missed", fmt.Sprint(want), "map[]")
	harness.Contains(t, b.Dibs(harness.ExitNotNow, "migrate", "plan").Stdout(), "5 to clear by waiting", "needs a person: ask the old helper", "--accept-collected")
	harness.Equal(t, "the store", s.fingerprint(".."), before)
	harness.Equal(t, "whether a coordinator was started", harness.Exists(b.Home+"/run"), false)
}

func TestPlanNamesWhatIsWrongWithTheInstallation(t *testing.T) {
	t.Parallel()
	for cause, spoil := range map[string]func(hostStore){
		"expired":                      func(s hostStore) { s.lease(v6ID(3), time.Now().Add(-time.Second)) },
		"its lease cannot be read":     func(s hostStore) { s.mkdir("leases/heavy") },
		"installation lock is missing": func(s hostStore) { orDie(os.Remove(s.path(s.installation() + ".lock"))) },
		".json: no such file":          func(s hostStore) { orDie(os.Remove(s.path(s.installation() + ".json"))) },
		"of layout 3":                  func(s hostStore) { s.edit("layout.json", `"version":2`, `"version":3`) },
		"of layout 0":                  func(s hostStore) { s.edit("layout.json", `"version":2`, `"version":0`) },
		"is not the lock": func(s hostStore) {
			s.write("../new", "")
			orDie(os.Rename(s.path("../new"), s.path(s.installation()+".lock")))
		},
		"does not know":       func(s hostStore) { s.edit("layout.json", `"version":2`, `"version":2,"more":1`) },
		"lets other users in": func(s hostStore) { orDie(os.Chmod(string(s), 0o755)) },
		"incoming: it is a link": func(s hostStore) {
			orDie(errors.Join(os.Remove(s.path("incoming")), os.Symlink("repos", s.path("incoming"))))
		},
	} {
		t.Run(cause, func(t *testing.T) {
			b, s := withHost(harness.NewBox(t), "v2")
			spoil(s)
			blockers := plan(b, harness.ExitNotNow).Blockers
			harness.Equal(t, fmt.Sprint("the number of ", blockers), len(blockers), 1)
			harness.Contains(t, blockers[0].Reason+string(blockers[0].Clears), cause, "by_hand")
		})
	}
}

// BenchmarkPlan has the store in the page cache. A plain read is os.ReadFile of each archive's three records, by paths that it already knows.
func BenchmarkPlan(b *testing.B) {
	s, archives := newHostStore(b.TempDir(), "v2"), 0
	for _, size := range []int{10_000, 100_000} {
		if size > 10_000 && testing.Short() {
			return
		}
		for ; archives < size; archives++ {
			s.archive(archives, "")
		}
		var paths []string
		for n := range size {
			paths = append(paths, s.path(v6Dir(v6ID(n))+"/meta.json"), s.path(v6Dir(v6ID(n))+"/status.json"), s.path("job-index/"+v6ID(n)+".json"))
		}
		b.Run(fmt.Sprint(size, "/plain read"), func(b *testing.B) {
			for b.Loop() {
				for _, path := range paths {
					_, err := os.ReadFile(path)
					orDie(err)
				}
			}
		})
		b.Run(fmt.Sprint(size, "/dibs migrate plan"), func(b *testing.B) {
			for b.Loop() {
				// The shell keeps this process's own memory out of the command's peak.
				command := exec.Command("sh", "-c", `dibs migrate plan --store "$0" & while grep VmHWM /proc/$!/status; do sleep 0.02; done; wait $!`, string(s))
				output, err := command.Output()
				if err != nil || !strings.Contains(string(output), fmt.Sprint("archives: ", size, "\n")) {
					b.Fatalf("%v: %s", err, output)
				}
				var peak float64
				_, _ = fmt.Sscan(string(output[strings.LastIndex(string(output), "VmHWM:")+len("VmHWM:"):]), &peak)
				b.ReportMetric(peak/1024, "peak-MiB")
			}
		})
	}
}
