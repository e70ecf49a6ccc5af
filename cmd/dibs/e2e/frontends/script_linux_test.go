package frontends

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

// TestScripts plays the transcripts in testdata, each on a new box named atlas with one declared card.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "DIBS_HOME="+filepath.Join(env.WorkDir, "home"), "DIBS_BOX=atlas", "DIBS_CARDS=1", "TEST_BOX="+env.WorkDir)
			env.Defer(func() {
				if err := harness.EndProcesses(env.WorkDir); err != nil {
					env.T().Fatal(err)
				}
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits CODE COMMAND... runs a command, which must exit with that code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				code := 0
				err := ts.Exec(args[1], args[2:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); ok {
					code, err = exit.ExitCode(), nil
				}
				if ts.Check(err); strconv.Itoa(code) != args[0] {
					ts.Fatalf("the exit code is %d, want %s", code, args[0])
				}
			},
			// remember NAME puts the last command's stdout into a variable.
			"remember": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
		},
	})
}
