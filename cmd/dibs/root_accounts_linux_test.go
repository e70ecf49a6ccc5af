//go:build root

package main

import (
	"path/filepath"
	"strings"
	"testing"
)

// withDirectory gives a box accounts that only a module of the C library knows, as those of LDAP and SSSD are.
func (b *box) withDirectory(passwd, group string) *box {
	b.t.Helper()
	if modules, _ := filepath.Glob("/usr/lib/libnss_extrausers.so.2"); len(modules) == 0 {
		b.t.Fatal("this test needs libnss-extrausers")
	}
	dir := "directory-" + b.name()
	b.write(dir+"/passwd", passwd)
	b.write(dir+"/group", group)
	b.write("nsswitch.conf", "passwd: files extrausers\ngroup: files extrausers\n")
	return b.after("mount --bind nsswitch.conf /etc/nsswitch.conf && mount --bind " + dir + " /var/lib/extrausers")
}

func TestDirectorysUsersHaveTheirNamesLimitsAndGroups(t *testing.T) {
	base := newSharedBox(t, labTTL, acceptRemote, "DIBS_CARDS=2", "DIBS_LIMITS_USER=ana=1,anna=2")
	atlas := base.sibling("atlas").withDirectory("ana:x:54301:54301::/:/bin/sh\n", "").found()
	base.sibling("borg").withDirectory("ana:x:54321:54321::/:/bin/sh\n", "gpu:x:54330:ana\n").join(atlas)
	anas := atlas.as(ana)

	anas.hold("first")
	equal(t, "the user", atlas.card(0).Holders[0].User, "ana")
	anas.dibs(exitNotNow, "run", "--no-wait", "--", "true").says("limit")
	anas.end("first")
	equal(t, "her job on the other box", anas.output("echo $(id -u) $(id -G)", "--box", "borg"), "54321 54321 54330\n")
	report := atlas.dibs(0, "doctor").stdout()
	contains(t, report, "limits.user names anna")
	equal(t, "that doctor misses ana", strings.Contains(report, "names ana"), false)
}

func TestDirectoryThatHangsHoldsUpNobodyElse(t *testing.T) {
	b := newSharedBox(t)
	b.write("bin/getent", "#!/bin/sh\n: >"+b.jobs+"/asked\nexec sleep 600\n")
	b.serve()
	anas := b.as(ana).run("anas")
	b.await("the directory is asked", func() bool { return exists(b.jobs + "/asked") })
	b.dibs(0, "status")
	b.end("anas")
	anas.exits(0)
	equal(t, "the user", b.history()[0].User, ana)
}

func TestRootsCoordinatorGivesAJobNoMoreThanItsUserHas(t *testing.T) {
	base := newSharedBox(t, labTTL, acceptRemote)
	const accounts = "ana:x:54301:54301::/:/bin/sh\n"
	atlas := base.sibling("atlas").withDirectory(accounts, "").under("nice", "-n", "-5").found()
	base.sibling("borg").withDirectory(accounts, "").join(atlas)
	plain := base.with(atlas.env...)

	limited := plain.typing("ulimit -n 300").as(ana)
	equal(t, "what her job has", limited.output(showAttributes), limited.shellsAttributes())
	contains(t, limited.output("ulimit -n 301 2>&1; nice -n -1 nice 2>&1"), "not permitted", "denied")
	// Another box has not seen her have that priority.
	favoured := plain.under("nice", "-n", "-3").as(ana)
	equal(t, "her priority on another box", favoured.output("nice", "--box", "borg"), plain.sh("nice"))
}
