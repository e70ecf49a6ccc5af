//go:build root

package root

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

// withDirectory gives a box accounts that only a module of the C library knows, as those of LDAP and SSSD are.
func withDirectory(b *harness.Box, passwd, group string) *harness.Box {
	b.T.Helper()
	if modules, _ := filepath.Glob("/usr/lib/libnss_extrausers.so.2"); len(modules) == 0 {
		b.T.Fatal("this test needs libnss-extrausers")
	}
	dir := "directory-" + b.Name()
	b.Write(dir+"/passwd", passwd)
	b.Write(dir+"/group", group)
	b.Write("nsswitch.conf", "passwd: files extrausers\ngroup: files extrausers\n")
	return after(b, "mount --bind nsswitch.conf /etc/nsswitch.conf && mount --bind "+dir+" /var/lib/extrausers")
}

func TestDirectorysUsersHaveTheirNamesLimitsAndGroups(t *testing.T) {
	base := harness.NewSharedBox(t, harness.LabTTL, harness.AcceptRemote, "DIBS_CARDS=2", "DIBS_LIMITS_USER=ana=1,anna=2")
	atlas := withDirectory(base.Sibling("atlas"), "ana:x:54301:54301::/:/bin/sh\n", "").Found()
	withDirectory(base.Sibling("borg"), "ana:x:54321:54321::/:/bin/sh\n", "gpu:x:54330:ana\n").Join(atlas)
	anas := atlas.As(harness.Ana)

	anas.Hold("first")
	harness.Equal(t, "the user", atlas.Card(0).Holders[0].User, "ana")
	anas.Dibs(harness.ExitNotNow, "run", "--no-wait", "--", "true").Says("limit")
	anas.End("first")
	harness.Equal(t, "her job on the other box", anas.Output("echo $(id -u) $(id -G)", "--box", "borg"), "54321 54321 54330\n")
	report := atlas.Dibs(0, "doctor").Stdout()
	harness.Contains(t, report, "limits.user names anna")
	harness.Equal(t, "that doctor misses ana", strings.Contains(report, "names ana"), false)
}

func TestDirectoryThatHangsHoldsUpNobodyElse(t *testing.T) {
	b := harness.NewSharedBox(t)
	b.Write("bin/getent", "#!/bin/sh\n: >"+b.Jobs+"/asked\nexec sleep 600\n")
	b.Serve()
	anas := b.As(harness.Ana).Run("anas")
	b.Await("the directory is asked", func() bool { return harness.Exists(b.Jobs + "/asked") })
	b.Dibs(0, "status")
	b.End("anas")
	anas.Exits(0)
	harness.Equal(t, "the user", b.History()[0].User, harness.Ana)
}

func TestRootsCoordinatorGivesAJobNoMoreThanItsUserHas(t *testing.T) {
	base := harness.NewSharedBox(t, harness.LabTTL, harness.AcceptRemote)
	const accounts = "ana:x:54301:54301::/:/bin/sh\n"
	atlas := withDirectory(base.Sibling("atlas"), accounts, "").Under("nice", "-n", "-5").Found()
	withDirectory(base.Sibling("borg"), accounts, "").Join(atlas)
	plain := base.With(atlas.Env...)

	limited := plain.Typing("ulimit -n 300").As(harness.Ana)
	harness.Equal(t, "what her job has", limited.Output(harness.ShowAttributes), limited.ShellsAttributes())
	harness.Contains(t, limited.Output("ulimit -n 301 2>&1; nice -n -1 nice 2>&1"), "not permitted", "denied")
	// Another box has not seen her have that priority.
	favoured := plain.Under("nice", "-n", "-3").As(harness.Ana)
	harness.Equal(t, "her priority on another box", favoured.Output("nice", "--box", "borg"), plain.Sh("nice"))
}
