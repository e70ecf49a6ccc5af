//go:build root && packages

package main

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

	"github.com/dibs-gpu/dibs/lease"
)

func TestPackageServesTwoUsersAndKeepsThemApart(t *testing.T) {
	root := newMachine(t)
	anas, bobs := root.users()
	contains(t, root.installPackage(), "systemd runs /usr/bin/dibs")
	equal(t, "what systemd-analyze finds", root.sh("systemd-analyze verify /usr/lib/systemd/system/dibs.service"), "")
	equal(t, "the unit", root.sh("systemctl is-enabled dibs; systemctl is-active dibs; ls /etc/systemd/system/dibs.service 2>/dev/null || true"), "enabled\nactive\n")
	contains(t, bobs.dibs(0, "doctor").stdout(), "pid "+root.servicePID()+", user root", "/run/dibs/dibs.sock", "/var/lib/dibs/data")
	contains(t, root.sh("cat /usr/share/man/man1/dibs-run.1 /usr/share/bash-completion/completions/dibs /usr/share/doc/dibs/docs/install.md"), "--kill-leftovers", "__start_dibs", "WSL")

	job := anas.with("TOKEN=hunter2").submit("anas", "--", "-say", "her results")
	root.started("anas")
	queued := anas.submit("queued")
	waiter := bobs.enqueue("bobs").says("held by lane anas (ana)")
	for _, args := range [][]string{
		{"release", job}, {"release", job, "--force", "--reason", "mine now"}, {"cancel", job}, {"cancel", queued}, {"logs", job}, {"logs", job, "--stderr"},
		{"stop"}, {"drain"}, {"service", "uninstall"},
	} {
		bobs.dibs(exitNotAllowed, args...)
	}
	anas.dibs(exitNotAllowed, "release", string(root.status().Queue[1].ID))
	equal(t, "what bob can find of her job", bobs.sh("grep -rl -e hunter2 -e 'her results' /var/lib/dibs /run/dibs /proc/[0-9]*/environ 2>/dev/null || true"), "")
	bobs.sh("! touch /run/dibs/journal/x /run/dibs/x 2>/dev/null && ! rm -f /run/dibs/dibs.sock /run/dibs/lifelines/* 2>/dev/null")
	equal(t, "the job's user", root.userOf("anas"), "ana")

	root.end("anas", "queued", "bobs")
	waiter.exits(0)
	root.startsAlone("bobs")
	equal(t, "her log", anas.dibs(0, "logs", job).stdout(), "her results\n")
	equal(t, "his view of it", strings.Contains(bobs.start("show", job, "--logs", "--json").says("only they or root").stdout(), "logs\":{"), false)
}

func TestJobsOutlastEveryWayOfRestartingThePackagedService(t *testing.T) {
	root := newMachine(t)
	anas, bobs := root.users()
	root.installPackage()
	anas.submit("long", "--", "-exit", "7")
	root.started("long")
	waiter := bobs.enqueue("next")
	stillHeld := func(after string) {
		t.Helper()
		equal(t, "the verdict after "+after, bobs.card(0).Holders[0].Verdict, lease.Alive)
		root.stillWaits("next")
	}
	for _, restart := range []string{"systemctl restart dibs", "dibs stop", "systemctl kill --kill-who=main --signal=KILL dibs", `dpkg -i "$0"`, "dibs service install"} {
		before := root.servicePID()
		root.sh(restart, dist(t, "*.deb"))
		stillHeld(restart)
		equal(t, "the coordinator after "+restart, fmt.Sprint(*root.status().Boxes[0].PID), root.servicePID())
		equal(t, "that it is the same process", root.servicePID() == before, false)
	}

	// Not even root's commands start one behind systemd's back.
	root.sh("systemctl stop dibs")
	root.dibs(exitCannotDecide, "status").says("systemctl start dibs")
	anas.dibs(exitNotAllowed, "serve", "--detach").says("system service")
	// With Type=notify, this returns only once the coordinator serves.
	contains(t, root.sh("systemctl start dibs; journalctl --sync; journalctl -u dibs -n 3 -o cat"), "Started dibs.service")
	stillHeld("a stop")

	root.end("long", "next")
	anas.dibs(7, "wait", "long")
	waiter.exits(0)
	root.startsAlone("next")
}

func TestPackageTakesOverFromUsersCoordinatorsAndHandsBack(t *testing.T) {
	root := newMachine(t)
	anas, bobs := root.users()
	anas, bobs = anas.spare().with("DIBS_CARDS=3"), bobs.spare().with("DIBS_CARDS=3")
	// Bob's coordinator came first, and has history and a queued job of its own.
	bobs.dibs(0, "run", "--lane", "bobs-past", "--", "true")
	bobs.reserve("--for", "1h", "--gpus", "3", "--lane", "all")
	bobs.submit("stranded", "--gpu", "1")
	bobs.dibs(0, "stop")
	anas.dibs(0, "release", string(anas.card(0).Holders[0].Hold), "--force", "--reason", "he has left")

	root.end("finished")
	anas.dibs(0, "wait", anas.submit("finished", "--", "-say", "old log"))
	anas.dibs(0, "legacy", "import", root.path("gpu.lock"))
	anas.reserve("--for", "1h", "--gpu", "2", "--lane", "reserved")
	wrapper, _ := bobs.hold("run", "--gpu", "0", "--", "-exit", "3")
	anas.submit("job", "--gpu", "1", "--", "-say", "written afterwards", "-exit", "4")
	root.started("job")
	anas.with("TOKEN=hunter2").submit("queued", "--gpu", "0")
	waiter := bobs.enqueue("waiter", "--gpu", "0")
	// She owns her spool, and can write there whatever she likes.
	anas.sh(`cd ~/.local/state/dibs/*/data/jobs/active; sed -i 's/"account":{"user":"[0-9]*","group":"[0-9]*"/"account":{"user":"0","group":"0"/' *.json; grep -q '"user":"0"' *.json`)

	contains(t, root.installPackage(), "history and jobs of ana", "history and jobs of bob", "had cards=3")
	contains(t, bobs.dibs(0, "doctor").stdout(), "user root")
	root.await("the waiter is back", func() bool { return root.queue() == "stranded queued waiter" })
	for i, lane := range []string{"run", "job", "reserved"} {
		h := root.card(i).Holders[0]
		equal(t, "the holder", fmt.Sprint(h.Lane, " ", h.Verdict), lane+" alive")
	}
	equal(t, "the history", root.past(), "all bobs-past finished")
	equal(t, "an old log", anas.dibs(0, "logs", "finished").stdout(), "old log\n")
	equal(t, "the lock's owner", root.status().Legacy[0].User, "ana")

	root.end("run", "job")
	wrapper.exits(3)
	anas.dibs(4, "wait", "job")
	for name, user := range map[string]string{"queued": "ana", "stranded": "bob"} {
		equal(t, "the user of "+name, root.userOf(name), user)
	}
	root.sh("rm -r /home/*/.local/state/dibs")
	equal(t, "the log of the job that ran throughout", anas.dibs(0, "logs", "job").stdout(), "written afterwards\n")
	root.dibs(exitNotNow, "service", "uninstall").says("unfinished jobs", "--force")
	root.end("queued", "stranded")
	root.started("waiter")
	bobs.dibs(0, "wait", "stranded")
	last := anas.enqueue("last", "--gpu", "0")

	contains(t, root.sh("echo 'cardz: 2' >/etc/dibs/config.yaml; dpkg --purge dibs; rm -r /etc/dibs"), "stay in /var/lib/dibs/data")
	anas.await("a user's coordinator has the queue", func() bool { return anas.queue() == "last" })
	equal(t, "the holders", anas.card(0).Holders[0].Lane+" "+anas.card(2).Holders[0].Lane, "waiter reserved")
	root.end("waiter", "last")
	waiter.exits(0)
	last.exits(0)
	root.startsAlone("last")
	anas.dibs(0, "release", "--lane", "reserved")

	// The service's old store still has the last two holders.
	root.installPackage()
	equal(t, "the history", root.past(), "all bobs-past finished job last queued reserved run stranded waiter")
	equal(t, "the card that was reserved", root.card(2).State, lease.CardFree)
	equal(t, "the jobs that ran", len(strings.Fields(root.order())), 7)
}

// The service's store has holds from before it was uninstalled. Only those that a user's coordinator has since ended for certain may go.
func TestPackagedServiceDropsOnlyTheHoldsThatEndedWhileItWasAway(t *testing.T) {
	root := newMachine(t)
	anas, _ := root.users()
	root.installPackage()
	root.sh("echo 'cards: 4' >>/etc/dibs/config.yaml; systemctl restart dibs")
	released := anas.reserve("--for", "1h", "--gpu", "0", "--lane", "released")
	forced := anas.reserve("--for", "1h", "--gpu", "1", "--lane", "forced")
	_, live := anas.hold("live", "--gpu", "2")
	unjournaled := anas.reserve("--for", "1h", "--gpu", "3", "--lane", "unjournaled")

	root.sh("dpkg --purge dibs")
	spare := anas.spare()
	spare.dibs(0, "release", released)
	spare.dibs(0, "release", forced, "--force", "--reason", "she has left")
	spare.dibs(0, "release", string(live.Hold), "--force", "--reason", "it seems stuck")
	spare.dibs(0, "stop")
	root.sh(`rm /tmp/dibs/journal/"$0"* /home/ana/.local/state/dibs/*/data/journal/"$0"`, unjournaled)

	root.installPackage()
	var holders []string
	for _, card := range root.status().Cards {
		for _, h := range card.Holders {
			holders = append(holders, h.Lane)
		}
	}
	equal(t, "the holders", strings.Join(holders, " "), "live unjournaled")
}

func TestInheritedJobCannotBorrowRootsRights(t *testing.T) {
	root := newMachine(t)
	anas, bobs := root.users()
	anas, bobs = anas.spare(), bobs.spare()
	bobs.status()
	bobs.sh(`dibs stop; cd ~/.local/state/dibs/*/data; ln -s /etc/shadow jobs/kept/0123456789ab.stdout`)
	id := anas.submit("job")
	root.started("job")
	contains(t, root.installPackage(), "the history and jobs of bob stay in")
	anas.sh(`cd ~/.local/state/dibs/*/data.displaced-*/jobs/kept; ln -sf /etc/shadow "$0".stdout`, id)
	anas.dibs(exitFailed, "logs", id).says("are gone")
	root.end("job")
	anas.dibs(0, "wait", id)
	equal(t, "the copies of root's secret", root.sh("grep -rl root: /var/lib/dibs || true"), "")

	// Nor does the shared folder count any longer.
	bobs.sh("mkdir -p /tmp/dibs/journal; echo damaged >/tmp/dibs/journal/0123456789ab")
	root.sh("systemctl restart dibs")
	bobs.dibs(0, "check")
}

func TestPackageIsNotNeededAndALabIsKeptOnlyOnRequest(t *testing.T) {
	root := newMachine(t).spare()
	anas, bobs := root.users()
	anas.dibs(0, "lab", "init", "--listen", "127.0.0.2:7420")
	other := bobs.with("DIBS_HOME=/home/bob/borg", "DIBS_BOX=borg")
	other.dibs(0, "lab", "join", anas.invite(), "--listen", "127.0.0.3:7420")
	other.hold("remote", "--box", "atlas")

	anas.dibs(exitNotAllowed, "service", "install").says("sudo ", "service install")
	root.dibs(exitNotAllowed, "service", "install").says("--trust ana")
	contains(t, anas.dibs(0, "doctor").stdout(), "user ana")
	// That program is in a folder that anyone can write to.
	root.with("SUDO_UID="+ana).dibs(0, "service", "install").says("systemd runs /usr/local/libexec/dibs")
	root.awaitRoles("atlas:voter borg:client")
	equal(t, "the holder", root.awaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "remote")
	root.dibs(exitNotNow, "service", "uninstall").says("dibs lab leave")

	// A reboot empties /run, and an early command must wait for the service.
	root.sh("systemctl stop dibs; rm -r /run/dibs /tmp/dibs")
	anas.dibs(exitCannotDecide, "status").says("system service")
	root.sh("systemctl start dibs")
	equal(t, "the holder", anas.awaitCard("atlas/0", lease.CardHeld).Holders[0].Lane, "remote")
}

func TestPackageRespectsAMaskAndAnAdministratorsUnit(t *testing.T) {
	root := newMachine(t)
	anas, _ := root.users()
	const unit = "/etc/systemd/system/dibs.service"
	root.sh("systemctl mask dibs")
	contains(t, root.installPackage(), "systemctl unmask dibs")
	equal(t, "the unit", root.sh("systemctl is-enabled dibs || true"), "masked\n")

	root.sh(`systemctl unmask dibs; { cat /usr/lib/systemd/system/dibs.service; echo "# mine"; } >"$0"`, unit)
	root.dibs(0, "service", "install").says(unit)
	root.sh("umask 077; echo 'cards: 2' >/etc/dibs/config.yaml")
	anas.dibs(exitUsage, "status").says("chmod a+r /etc/dibs/config.yaml")
	root.sh("rm /etc/dibs/config.yaml")
	anas.submit("running")
	root.started("running")

	contains(t, root.sh(`dpkg --remove dibs; tail -n 1 "$0"`, unit), "unfinished jobs: 1", "# mine")
	contains(t, anas.spare().dibs(0, "doctor").stdout(), "user ana", "held by lane running")
}

func TestPackageOnAMachineWithoutSystemd(t *testing.T) {
	root := newMachine(t)
	anas, bobs := root.users()
	root.sh("rm -r /run/systemd/system")
	root.installPackage()
	anas.hold("first")
	root.dibs(exitFailed, "service", "install").says("--no-manager")
	root.dibs(0, "service", "install", "--no-manager").says("dibs serve --service")
	bobs.submit("second")
	bobs.stillWaits("second")
	root.end("first", "second")
	bobs.dibs(0, "wait", "second")
	root.startsAlone("second")
}

// A container is given the run folder and nothing else.
func TestPackagedServiceServesAContainerThroughItsFolder(t *testing.T) {
	root := newMachine(t)
	root.installPackage()
	container := root.under("unshare", "--mount", "--pid", "--net", "--fork", "--mount-proc", "sh", "-ec",
		`mount --bind /run/dibs /mnt; mount -t tmpfs none /run; mkdir /run/dibs; mount --bind /mnt /run/dibs; mount -t tmpfs none /var/lib; "$@"; exit`, "sh").as(ana)
	wrapper, _ := container.hold("inside")
	root.sh("systemctl restart dibs")
	root.enqueue("outside").says("lane inside (ana)", "alive")
	waiter := container.enqueue("next")
	root.sh("systemctl restart dibs")
	root.end("inside", "outside", "next")
	wrapper.exits(0)
	waiter.exits(0)
	equal(t, "the order", root.order(), "inside outside next")
}

func TestPackageExampleMakesALabOfThree(t *testing.T) {
	root := newMachine(t)
	root.installPackage()
	// Each name is a home on this machine. ssh and sudo are stood in for, and each box keeps its own coordinator.
	root.write("bin/ssh", `#!/bin/sh
export DIBS_HOME=/root/$1 DIBS_BOX=$1 DIBS_CONFIG=/etc/dibs/config.yaml
shift
[ "$*" = "sudo dibs service install" ] || exec sh -c "sudo() { \"\$@\"; }; $*"
`)
	root.sh(`printf '127.0.0.2 atlas\n127.0.0.3 borg\n127.0.0.4 cray\n' >>/etc/hosts`)
	example := root.with("PATH=" + root.path("bin") + ":" + root.variable("PATH"))
	for range 2 {
		contains(t, example.sh("sh /usr/share/doc/dibs/deploy/lab/set-up.sh atlas borg cray"), "survives 1 failure")
	}
	contains(t, root.sh("cat /etc/dibs/config.yaml"), "accept_remote: true")
}

func TestPackagedFilesAreWholeStaticAndOfOneVersion(t *testing.T) {
	b := newBox(t)
	b.sh(`cd "$0" && sha256sum --check --strict SHA256SUMS`, os.Getenv("DIST"))
	archive := dist(t, "*_linux_"+runtime.GOARCH+".tar.gz")
	folder := strings.TrimSuffix(filepath.Base(archive), ".tar.gz")
	version := strings.Split(folder, "_")[1]
	b.sh(`tar -xzf "$0"`, archive)
	contains(t, b.sh(`"./$0/dibs" version; cat "$0/man/dibs-lab-join.1" "$0/completions/dibs.ps1"`, folder), "dibs v"+version+",", `"dibs v`+version, "Register-ArgumentCompleter")
	program, err := elf.Open(b.path(folder + "/dibs"))
	must(t, err)
	defer program.Close()
	equal(t, "that it needs a loader", slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)

	contains(t, b.sh(`rpm -qp --list --scripts "$0"`, dist(t, "*_linux_"+runtime.GOARCH+".rpm")), "/usr/bin/dibs\n", "/usr/lib/systemd/system/dibs.service", "dibs-run.1", "service install")
	contains(t, b.sh(`tar -tzf "$0"`, dist(t, "*_darwin_*.tar.gz")), "/dibs\n", "io.github.dibs-gpu.dibs.plist")
	windows, err := zip.OpenReader(dist(t, "*_windows_*.zip"))
	must(t, err)
	defer windows.Close()
	programs, _ := fs.Glob(windows, "dibs_"+version+"_windows_*/dibs.exe")
	tasks, _ := fs.Glob(windows, "*/deploy/dibs-task.xml")
	equal(t, "the programs and tasks in the zip", fmt.Sprint(len(programs), len(tasks)), "1 1")
}

func TestPackageIsInstalledByGoFromAGitURL(t *testing.T) {
	b := newBox(t)
	clone, err := filepath.Abs("../..")
	must(t, err)
	const module = "github.com/dibs-gpu/dibs"
	commit := strings.TrimSpace(b.sh(`git -c safe.directory='*' -C "$0" rev-parse HEAD`, clone))
	b.sh(`git -c safe.directory='*' clone --quiet --bare "$0" dibs.git && git -C dibs.git update-ref refs/heads/installed "$1"`, clone, commit)
	install := b.command("go", "install", module+"/cmd/dibs@"+commit)
	install.Env = append(os.Environ(), "GOBIN="+b.path("gobin"), "GOPRIVATE="+module, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+b.path("dibs.git")+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	installed := b.with("PATH=" + b.path("gobin") + ":/usr/bin:/bin").under("env")
	contains(t, installed.dibs(0, "version").stdout(), commit[:12])
	job := strings.TrimSpace(installed.dibs(0, "submit", "--", "sh", "-c", "echo $DIBS_GPUS").stdout())
	installed.dibs(0, "wait", job)
	equal(t, "the job's log", installed.dibs(0, "logs", job).stdout(), "atlas/0\n")
}
