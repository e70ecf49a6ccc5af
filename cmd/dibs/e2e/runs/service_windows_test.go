//go:build wine

package runs

import (
	"os"
	"os/user"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestLogonTaskTakesOverAndLosesNothing(t *testing.T) {
	b := harness.NewBox(t, "DIBS_HOME=")
	b = b.With("ProgramData="+b.Path("all users"), "LOCALAPPDATA="+b.Path("local"), "APPDATA="+b.Path("roaming"), "TEMP="+b.Dir)
	b.Dibs(0, "run", "--lane", "past", "--", "true")
	b.Hold("first")
	b.Submit("second")
	b.Enqueue("third")
	before := b.Coordinator()
	harness.Equal(t, "that it uses the box's folders", harness.Exists(b.Path("all users/dibs/run/dibs.address")) && harness.Exists(b.Path("local/dibs/data/box.json")), true)

	b.With("DIBS_HOME="+b.Home).Dibs(harness.ExitUsage, "service", "install").Says("DIBS_HOME")
	b.Dibs(0, "service", "install").Says("whenever you log on")
	harness.Equal(t, "that it is the same coordinator", b.Coordinator() == before, false)
	harness.Equal(t, "the queue and the history", b.Queue()+", "+b.Past(), "second third, past")

	self, _ := user.Current()
	task, err := os.ReadFile(`C:\windows\system32\tasks\dibs-` + self.Username[strings.LastIndex(self.Username, `\`)+1:])
	harness.Must(t, err)
	// Wine keeps no action of a task.
	harness.Contains(t, string(task), "dibs GPU coordinator", "<ExecutionTimeLimit>PT0S")
	b.Dibs(0, "service", "uninstall")
	b.Dibs(harness.ExitFailed, "service", "uninstall").Says("schtasks")
	b.End("first", "second")
	b.StartsAlone("third")
}
