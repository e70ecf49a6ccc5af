//go:build root

package main

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

func TestRegisteringAStoreLetsNobodyReadMore(t *testing.T) {
	b, s := newSharedBox(t).serve().withHost("v2")
	b.spawn(b.command("chown", "-R", ana+":"+ana, "share", "worker")).exits(0)
	must(t, os.Chmod(b.path("share"), 0o755))
	s.anchor()
	anas, bobs := b.as(ana), b.as(bob)
	anas.dibs(exitNotAllowed, "migrate", "drain").says("only root")
	bobs.dibs(exitNotAllowed, "migrate", "register")

	b.write("roots/program", oldHelperScript)
	s.write("../.dibs-host/promotion.json", fmt.Sprintf(`{"format":1,"stage":"promoting","helper":%q}`, b.path("roots/program")))
	b.spawn(b.command("chown", "-R", ana, s.path("../.dibs-host"))).exits(0)
	for _, action := range []string{"drain", "rollback"} {
		b.dibs(exitNotAllowed, "migrate", action).says("roots/program", "--helper")
	}
	must(t, os.RemoveAll(s.path("../.dibs-host")))

	// Root acts for the store's user, and leaves nothing that she cannot use.
	b.dibs(0, "migrate", "drain", "--helper", "worker")
	equal(t, "the files that are not hers", b.spawn(b.command("find", "share", "worker", "worker.v6", "!", "-uid", ana)).exits(0).stdout(), "")
	equal(t, "whether the store is anchored", s.anchored(), true)
	anas.dibs(0, "migrate", "verify")
	equal(t, "the log", anas.dibs(0, "logs", v6ID(2)).stdout(), "two\n")
	anas.dibs(exitNotAllowed, "migrate", "forget")

	unseen := func(user *box) {
		t.Helper()
		user.dibs(exitFailed, "logs", v6ID(2))
		user.dibs(exitFailed, "show", v6ID(2))
		equal(t, "the jobs", user.dibs(0, "jobs").stdout(), "")
	}
	unseen(bobs)
	// Nor does root read for her a file of its own that is in her store.
	b.write("secret", "root's")
	log := s.path(v6Dir(v6ID(2)) + "/stdout.log")
	must(t, errors.Join(os.Remove(log), os.Link(b.path("secret"), log)))
	b.dibs(exitFailed, "logs", v6ID(2)).says("belongs to uid 0")
	must(t, errors.Join(os.Chown(b.path("share"), 0, 0), os.Chmod(b.path("share"), 0o700)))
	unseen(anas)
}
