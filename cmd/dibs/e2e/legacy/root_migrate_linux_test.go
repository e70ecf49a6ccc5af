//go:build root

package legacy

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestRegisteringAStoreLetsNobodyReadMore(t *testing.T) {
	b, s := withHost(harness.NewSharedBox(t).Serve(), "v2")
	b.Spawn(b.Command("chown", "-R", harness.Ana+":"+harness.Ana, "share", "worker")).Exits(0)
	harness.Must(t, os.Chmod(b.Path("share"), 0o755))
	s.anchor()
	anas, bobs := b.As(harness.Ana), b.As(harness.Bob)
	anas.Dibs(harness.ExitNotAllowed, "migrate", "drain").Says("only root")
	bobs.Dibs(harness.ExitNotAllowed, "migrate", "register")

	b.Write("roots/program", oldHelperScript)
	s.write("../.dibs-host/promotion.json", fmt.Sprintf(`{"format":1,"stage":"promoting","helper":%q}`, b.Path("roots/program")))
	b.Spawn(b.Command("chown", "-R", harness.Ana, s.path("../.dibs-host"))).Exits(0)
	for _, action := range []string{"drain", "rollback"} {
		b.Dibs(harness.ExitNotAllowed, "migrate", action).Says("roots/program", "--helper")
	}
	harness.Must(t, os.RemoveAll(s.path("../.dibs-host")))

	// Root acts for the store's user, and leaves nothing that she cannot use.
	b.Dibs(0, "migrate", "drain", "--helper", "worker")
	harness.Equal(t, "the files that are not hers", b.Spawn(b.Command("find", "share", "worker", "worker.v6", "!", "-uid", harness.Ana)).Exits(0).Stdout(), "")
	harness.Equal(t, "whether the store is anchored", s.anchored(), true)
	anas.Dibs(0, "migrate", "verify")
	harness.Equal(t, "the log", anas.Dibs(0, "logs", v6ID(2)).Stdout(), "two\n")
	anas.Dibs(harness.ExitNotAllowed, "migrate", "forget")

	unseen := func(user *harness.Box) {
		t.Helper()
		user.Dibs(harness.ExitFailed, "logs", v6ID(2))
		user.Dibs(harness.ExitFailed, "show", v6ID(2))
		harness.Equal(t, "the jobs", user.Dibs(0, "jobs").Stdout(), "")
	}
	unseen(bobs)
	// Nor does root read for her a file of its own that is in her store.
	b.Write("secret", "root's")
	log := s.path(v6Dir(v6ID(2)) + "/stdout.log")
	harness.Must(t, errors.Join(os.Remove(log), os.Link(b.Path("secret"), log)))
	b.Dibs(harness.ExitFailed, "logs", v6ID(2)).Says("belongs to uid 0")
	harness.Must(t, errors.Join(os.Chown(b.Path("share"), 0, 0), os.Chmod(b.Path("share"), 0o700)))
	unseen(anas)
}
