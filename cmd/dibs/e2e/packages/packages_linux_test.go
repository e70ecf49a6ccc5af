//go:build root && packages

package packages

import (
	"archive/zip"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/lease"
)

func TestPackageServesTwoUsersAndKeepsThemApart(t *testing.T) {
	root := newMachine(t)
	anas, bobs := users(root)
	harness.Contains(t, installPackage(root), "systemd runs /usr/bin/dibs")
	harness.Equal(t, "what systemd-analyze finds", root.Sh("systemd-analyze verify /usr/lib/systemd/system/dibs.service"), "")
	harness.Equal(t, "the unit", root.Sh("systemctl is-enabled dibs; systemctl is-active dibs; ls /etc/systemd/system/dibs.service 2>/dev/null || true"), "enabled\nactive\n")
	harness.Contains(t, bobs.Dibs(0, "doctor").Stdout(), "pid "+servicePID(root)+", user root", "/run/dibs/dibs.sock", "/var/lib/dibs/data")
	harness.Contains(t, root.Sh("cat /usr/share/man/man1/dibs-run.1 /usr/share/bash-completion/completions/dibs /usr/share/doc/dibs/docs/install.md"), "--kill-leftovers", "__start_dibs", "WSL")

	job := anas.With("TOKEN=hunter2").Submit("anas", "--", "-say", "her results")
	root.Started("anas")
	queued := anas.Submit("queued")
	waiter := bobs.Enqueue("bobs").Says("held by lane anas (ana)")
	for _, args := range [][]string{
		{"release", job}, {"release", job, "--force", "--reason", "mine now"}, {"cancel", job}, {"cancel", queued}, {"logs", job}, {"logs", job, "--stderr"},
		{"stop"}, {"drain"}, {"service", "uninstall"},
	} {
		bobs.Dibs(harness.ExitNotAllowed, args...)
	}
	anas.Dibs(harness.ExitNotAllowed, "release", string(root.Status().Queue[1].ID))
	harness.Equal(t, "what bob can find of her job", bobs.Sh("grep -rl -e hunter2 -e 'her results' /var/lib/dibs /run/dibs /proc/[0-9]*/environ 2>/dev/null || true"), "")
	bobs.Sh("! touch /run/dibs/journal/x /run/dibs/x 2>/dev/null && ! rm -f /run/dibs/dibs.sock /run/dibs/lifelines/* 2>/dev/null")
	harness.Equal(t, "the job's user", userOf(root, "anas"), "ana")

	root.End("anas", "queued", "bobs")
	waiter.Exits(0)
	root.StartsAlone("bobs")
	harness.Equal(t, "her log", anas.Dibs(0, "logs", job).Stdout(), "her results\n")
	harness.Equal(t, "his view of it", strings.Contains(bobs.Start("show", job, "--logs", "--json").Says("only they or root").Stdout(), "logs\":{"), false)
}

func TestJobsOutlastEveryWayOfRestartingThePackagedService(t *testing.T) {
	root := newMachine(t)
	anas, bobs := users(root)
	installPackage(root)
	anas.Submit("long", "--", "-exit", "7")
	root.Started("long")
	waiter := bobs.Enqueue("next")
	stillHeld := func(after string) {
		t.Helper()
		harness.Equal(t, "the verdict after "+after, bobs.Card(0).Holders[0].Verdict, lease.Alive)
		root.StillWaits("next")
	}
	for _, restart := range []string{"systemctl restart dibs", "dibs stop", "systemctl kill --kill-who=main --signal=KILL dibs", `dpkg -i "$0"`, "dibs service install"} {
		before := servicePID(root)
		root.Sh(restart, dist(t, "*.deb"))
		stillHeld(restart)
		harness.Equal(t, "the coordinator after "+restart, fmt.Sprint(*root.Status().Boxes[0].PID), servicePID(root))
		harness.Equal(t, "that it is the same process", servicePID(root) == before, false)
	}

	// Not even root's commands start one behind systemd's back.
	root.Sh("systemctl stop dibs")
	root.Dibs(harness.ExitCannotDecide, "status").Says("systemctl start dibs")
	anas.Dibs(harness.ExitNotAllowed, "serve", "--detach").Says("system service")
	// With Type=notify, this returns only once the coordinator serves.
	harness.Contains(t, root.Sh("systemctl start dibs; journalctl --sync; journalctl -u dibs -n 3 -o cat"), "Started dibs.service")
	stillHeld("a stop")

	root.End("long", "next")
	anas.Dibs(7, "wait", "long")
	waiter.Exits(0)
	root.StartsAlone("next")
}

func TestPackageTakesOverFromUsersCoordinatorsAndHandsBack(t *testing.T) {
	root := newMachine(t)
	anas, bobs := users(root)
	anas, bobs = spare(anas).With("DIBS_CARDS=3"), spare(bobs).With("DIBS_CARDS=3")
	// Bob's coordinator came first, and has history and a queued job of its own.
	bobs.Dibs(0, "run", "--lane", "bobs-past", "--", "true")
	bobs.Reserve("--for", "1h", "--gpus", "3", "--lane", "all")
	bobs.Submit("stranded", "--gpu", "1")
	bobs.Dibs(0, "stop")
	anas.Dibs(0, "release", string(anas.Card(0).Holders[0].Hold), "--force", "--reason", "he has left")

	root.End("finished")
	anas.Dibs(0, "wait", anas.Submit("finished", "--", "-say", "old log"))
	anas.Dibs(0, "legacy", "import", root.Path("gpu.lock"))
	anas.Reserve("--for", "1h", "--gpu", "2", "--lane", "reserved")
	wrapper, _ := bobs.Hold("run", "--gpu", "0", "--", "-exit", "3")
	anas.Submit("job", "--gpu", "1", "--", "-say", "written afterwards", "-exit", "4")
	root.Started("job")
	anas.With("TOKEN=hunter2").Submit("queued", "--gpu", "0")
	waiter := bobs.Enqueue("waiter", "--gpu", "0")
	// She owns her spool, and can write there whatever she likes.
	anas.Sh(`cd ~/.local/state/dibs/*/data/jobs/active; sed -i 's/"account":{"user":"[0-9]*","group":"[0-9]*"/"account":{"user":"0","group":"0"/' *.json; grep -q '"user":"0"' *.json`)

	harness.Contains(t, installPackage(root), "history and jobs of ana", "history and jobs of bob", "had cards=3")
	harness.Contains(t, bobs.Dibs(0, "doctor").Stdout(), "user root")
	root.Await("the waiter is back", func() bool { return root.Queue() == "stranded queued waiter" })
	for i, lane := range []string{"run", "job", "reserved"} {
		h := root.Card(i).Holders[0]
		harness.Equal(t, "the holder", fmt.Sprint(h.Lane, " ", h.Verdict), lane+" alive")
	}
	harness.Equal(t, "the history", root.Past(), "all bobs-past finished")
	harness.Equal(t, "an old log", anas.Dibs(0, "logs", "finished").Stdout(), "old log\n")
	harness.Equal(t, "the lock's owner", root.Status().Legacy[0].User, "ana")

	root.End("run", "job")
	wrapper.Exits(3)
	anas.Dibs(4, "wait", "job")
	for name, user := range map[string]string{"queued": "ana", "stranded": "bob"} {
		harness.Equal(t, "the user of "+name, userOf(root, name), user)
	}
	root.Sh("rm -r /home/*/.local/state/dibs")
	harness.Equal(t, "the log of the job that ran throughout", anas.Dibs(0, "logs", "job").Stdout(), "written afterwards\n")
	root.Dibs(harness.ExitNotNow, "service", "uninstall").Says("unfinished jobs", "--force")
	root.End("queued", "stranded")
	root.Started("waiter")
	bobs.Dibs(0, "wait", "stranded")
	last := anas.Enqueue("last", "--gpu", "0")

	harness.Contains(t, root.Sh("echo 'cardz: 2' >/etc/dibs/config.yaml; dpkg --purge dibs; rm -r /etc/dibs"), "stay in /var/lib/dibs/data")
	anas.Await("a user's coordinator has the queue", func() bool { return anas.Queue() == "last" })
	harness.Equal(t, "the holders", anas.Card(0).Holders[0].Lane+" "+anas.Card(2).Holders[0].Lane, "waiter reserved")
	root.End("waiter", "last")
	waiter.Exits(0)
	last.Exits(0)
	root.StartsAlone("last")
	anas.Dibs(0, "release", "--lane", "reserved")

	// The service's old store still has the last two holders.
	installPackage(root)
	harness.Equal(t, "the history", root.Past(), "all bobs-past finished job last queued reserved run stranded waiter")
	harness.Equal(t, "the card that was reserved", root.Card(2).State, lease.CardFree)
	harness.Equal(t, "the jobs that ran", len(strings.Fields(root.Order())), 7)
}

// The service's store has holds from before it was uninstalled. Only those that a user's coordinator has since ended for certain may go.
func TestPackagedServiceDropsOnlyTheHoldsThatEndedWhileItWasAway(t *testing.T) {
	root := newMachine(t)
	anas, _ := users(root)
	installPackage(root)
	root.Sh("echo 'cards: 4' >>/etc/dibs/config.yaml; systemctl restart dibs")
	released := anas.Reserve("--for", "1h", "--gpu", "0", "--lane", "released")
	forced := anas.Reserve("--for", "1h", "--gpu", "1", "--lane", "forced")
	_, live := anas.Hold("live", "--gpu", "2")
	unjournaled := anas.Reserve("--for", "1h", "--gpu", "3", "--lane", "unjournaled")

	root.Sh("dpkg --purge dibs")
	spare := spare(anas)
	spare.Dibs(0, "release", released)
	spare.Dibs(0, "release", forced, "--force", "--reason", "she has left")
	spare.Dibs(0, "release", string(live.Hold), "--force", "--reason", "it seems stuck")
	spare.Dibs(0, "stop")
	root.Sh(`rm /tmp/dibs/journal/"$0"* /home/ana/.local/state/dibs/*/data/journal/"$0"`, unjournaled)

	installPackage(root)
	var holders []string
	for _, card := range root.Status().Cards {
		for _, h := range card.Holders {
			holders = append(holders, h.Lane)
		}
	}
	harness.Equal(t, "the holders", strings.Join(holders, " "), "live unjournaled")
}

func TestInheritedJobCannotBorrowRootsRights(t *testing.T) {
	root := newMachine(t)
	anas, bobs := users(root)
	anas, bobs = spare(anas), spare(bobs)
	bobs.Status()
	bobs.Sh(`dibs stop; cd ~/.local/state/dibs/*/data; ln -s /etc/shadow jobs/kept/0123456789ab.stdout`)
	id := anas.Submit("job")
	root.Started("job")
	harness.Contains(t, installPackage(root), "the history and jobs of bob stay in")
	anas.Sh(`cd ~/.local/state/dibs/*/data.displaced-*/jobs/kept; ln -sf /etc/shadow "$0".stdout`, id)
	anas.Dibs(harness.ExitFailed, "logs", id).Says("are gone")
	root.End("job")
	anas.Dibs(0, "wait", id)
	harness.Equal(t, "the copies of root's secret", root.Sh("grep -rl root: /var/lib/dibs || true"), "")

	// Nor does the shared folder count any longer.
	bobs.Sh("mkdir -p /tmp/dibs/journal; echo damaged >/tmp/dibs/journal/0123456789ab")
	root.Sh("systemctl restart dibs")
	bobs.Dibs(0, "check")
}

func TestPackageIsNotNeededAndALabIsKeptOnlyOnRequest(t *testing.T) {
	root := spare(newMachine(t))
	anas, bobs := users(root)
	anas.Dibs(0, "lab", "init", "--listen", "127.0.0.2:7420")
	other := bobs.With("DIBS_HOME=/home/bob/borg", "DIBS_BOX=borg")
	other.Dibs(0, "lab", "join", anas.Invite(), "--listen", "127.0.0.3:7420")
	other.Hold("remote", "--box", "atlas")

	anas.Dibs(harness.ExitNotAllowed, "service", "install").Says("sudo ", "service install")
	root.Dibs(harness.ExitNotAllowed, "service", "install").Says("--trust ana")
	harness.Contains(t, anas.Dibs(0, "doctor").Stdout(), "user ana")
	// That program is in a folder that anyone can write to.
	root.With("SUDO_UID="+harness.Ana).Dibs(0, "service", "install").Says("systemd runs /usr/local/libexec/dibs")
	root.AwaitRoles("atlas:voter borg:client")
	harness.Equal(t, "the holder", root.AwaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "remote")
	root.Dibs(harness.ExitNotNow, "service", "uninstall").Says("dibs lab leave")

	// A reboot empties /run, and an early command must wait for the service.
	root.Sh("systemctl stop dibs; rm -r /run/dibs /tmp/dibs")
	anas.Dibs(harness.ExitCannotDecide, "status").Says("system service")
	root.Sh("systemctl start dibs")
	harness.Equal(t, "the holder", anas.AwaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "remote")
}

func TestPackageRespectsAMaskAndAnAdministratorsUnit(t *testing.T) {
	root := newMachine(t)
	anas, _ := users(root)
	const unit = "/etc/systemd/system/dibs.service"
	root.Sh("systemctl mask dibs")
	harness.Contains(t, installPackage(root), "systemctl unmask dibs")
	harness.Equal(t, "the unit", root.Sh("systemctl is-enabled dibs || true"), "masked\n")

	root.Sh(`systemctl unmask dibs; { cat /usr/lib/systemd/system/dibs.service; echo "# mine"; } >"$0"`, unit)
	root.Dibs(0, "service", "install").Says(unit)
	root.Sh("umask 077; echo 'cards: 2' >/etc/dibs/config.yaml")
	anas.Dibs(harness.ExitUsage, "status").Says("chmod a+r /etc/dibs/config.yaml")
	root.Sh("rm /etc/dibs/config.yaml")
	anas.Submit("running")
	root.Started("running")

	harness.Contains(t, root.Sh(`dpkg --remove dibs; tail -n 1 "$0"`, unit), "unfinished jobs: 1", "# mine")
	harness.Contains(t, spare(anas).Dibs(0, "doctor").Stdout(), "user ana", "held by lane running")
}

func TestPackageOnAMachineWithoutSystemd(t *testing.T) {
	root := newMachine(t)
	anas, bobs := users(root)
	root.Sh("rm -r /run/systemd/system")
	installPackage(root)
	anas.Hold("first")
	root.Dibs(harness.ExitFailed, "service", "install").Says("--no-manager")
	root.Dibs(0, "service", "install", "--no-manager").Says("dibs serve --service")
	bobs.Submit("second")
	bobs.StillWaits("second")
	root.End("first", "second")
	bobs.Dibs(0, "wait", "second")
	root.StartsAlone("second")
}

// A container is given the run folder and nothing else.
func TestPackagedServiceServesAContainerThroughItsFolder(t *testing.T) {
	root := newMachine(t)
	installPackage(root)
	container := root.Under("unshare", "--mount", "--pid", "--net", "--fork", "--mount-proc", "sh", "-ec",
		`mount --bind /run/dibs /mnt; mount -t tmpfs none /run; mkdir /run/dibs; mount --bind /mnt /run/dibs; mount -t tmpfs none /var/lib; "$@"; exit`, "sh").As(harness.Ana)
	wrapper, _ := container.Hold("inside")
	root.Sh("systemctl restart dibs")
	root.Enqueue("outside").Says("lane inside (ana)", "alive")
	waiter := container.Enqueue("next")
	root.Sh("systemctl restart dibs")
	root.End("inside", "outside", "next")
	wrapper.Exits(0)
	waiter.Exits(0)
	harness.Equal(t, "the order", root.Order(), "inside outside next")
}

func TestPackageExampleMakesALabOfThree(t *testing.T) {
	root := newMachine(t)
	installPackage(root)
	// Each name is a home on this machine. ssh and sudo are stood in for, and each box keeps its own coordinator.
	root.Write("bin/ssh", `#!/bin/sh
export DIBS_HOME=/root/$1 DIBS_BOX=$1 DIBS_CONFIG=/etc/dibs/config.yaml
shift
[ "$*" = "sudo dibs service install" ] || exec sh -c "sudo() { \"\$@\"; }; $*"
`)
	root.Sh(`printf '127.0.0.2 atlas\n127.0.0.3 borg\n127.0.0.4 cray\n' >>/etc/hosts`)
	example := root.With("PATH=" + root.Path("bin") + ":" + root.Variable("PATH"))
	for range 2 {
		harness.Contains(t, example.Sh("sh /usr/share/doc/dibs/deploy/lab/set-up.sh atlas borg cray"), "survives 1 failure")
	}
	harness.Contains(t, root.Sh("cat /etc/dibs/config.yaml"), "accept_remote: true")
}

func TestPackagedFilesAreWholeStaticAndOfOneVersion(t *testing.T) {
	b := harness.NewBox(t)
	b.Sh(`cd "$0" && sha256sum --check --strict SHA256SUMS`, os.Getenv("DIST"))
	archive := dist(t, "*_linux_"+runtime.GOARCH+".tar.gz")
	folder := strings.TrimSuffix(filepath.Base(archive), ".tar.gz")
	version := strings.Split(folder, "_")[1]
	b.Sh(`tar -xzf "$0"`, archive)
	harness.Contains(t, b.Sh(`"./$0/dibs" version; cat "$0/man/dibs-lab-join.1" "$0/completions/dibs.ps1"`, folder), "dibs v"+version+",", `"dibs v`+version, "Register-ArgumentCompleter")
	program, err := elf.Open(b.Path(folder + "/dibs"))
	harness.Must(t, err)
	defer program.Close()
	harness.Equal(t, "that it needs a loader", slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)

	harness.Contains(t, b.Sh(`rpm -qp --list --scripts "$0"`, dist(t, "*_linux_"+runtime.GOARCH+".rpm")), "/usr/bin/dibs\n", "/usr/lib/systemd/system/dibs.service", "dibs-run.1", "service install")
	harness.Contains(t, b.Sh(`tar -tzf "$0"`, dist(t, "*_darwin_*.tar.gz")), "/dibs\n", "io.github.dibs-gpu.dibs.plist")
	windows, err := zip.OpenReader(dist(t, "*_windows_*.zip"))
	harness.Must(t, err)
	defer windows.Close()
	programs, _ := fs.Glob(windows, "dibs_"+version+"_windows_*/dibs.exe")
	tasks, _ := fs.Glob(windows, "*/deploy/dibs-task.xml")
	harness.Equal(t, "the programs and tasks in the zip", fmt.Sprint(len(programs), len(tasks)), "1 1")
}

func TestPackageIsInstalledByGoFromAGitURL(t *testing.T) {
	b := harness.NewBox(t)
	clone, err := filepath.Abs("../../../..")
	harness.Must(t, err)
	const module = "github.com/dibs-gpu/dibs"
	commit := strings.TrimSpace(b.Sh(`git -c safe.directory='*' -C "$0" rev-parse HEAD`, clone))
	b.Sh(`git -c safe.directory='*' clone --quiet --bare "$0" dibs.git && git -C dibs.git update-ref refs/heads/installed "$1"`, clone, commit)
	install := b.Command("go", "install", module+"/cmd/dibs@"+commit)
	install.Env = append(os.Environ(), "GOBIN="+b.Path("gobin"), "GOPRIVATE="+module, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+b.Path("dibs.git")+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	installed := b.With("PATH=" + b.Path("gobin") + ":/usr/bin:/bin").Under("env")
	harness.Contains(t, installed.Dibs(0, "version").Stdout(), commit[:12])
	job := strings.TrimSpace(installed.Dibs(0, "submit", "--", "sh", "-c", "echo $DIBS_GPUS").Stdout())
	installed.Dibs(0, "wait", job)
	harness.Equal(t, "the job's log", installed.Dibs(0, "logs", job).Stdout(), "atlas/0\n")
}
