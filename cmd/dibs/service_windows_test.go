//go:build wine

package main

import (
	"os"
	"os/user"
	"strings"
	"testing"
)

func TestLogonTaskTakesOverAndLosesNothing(t *testing.T) {
	b := newBox(t, "DIBS_HOME=")
	b = b.with("ProgramData="+b.path("all users"), "LOCALAPPDATA="+b.path("local"), "APPDATA="+b.path("roaming"), "TEMP="+b.dir)
	b.dibs(0, "run", "--lane", "past", "--", "true")
	b.hold("first")
	b.submit("second")
	b.enqueue("third")
	before := b.coordinator()
	equal(t, "that it uses the box's folders", exists(b.path("all users/dibs/run/dibs.address")) && exists(b.path("local/dibs/data/box.json")), true)

	b.with("DIBS_HOME="+b.home).dibs(exitUsage, "service", "install").says("DIBS_HOME")
	b.dibs(0, "service", "install").says("whenever you log on")
	equal(t, "that it is the same coordinator", b.coordinator() == before, false)
	equal(t, "the queue and the history", b.queue()+", "+b.past(), "second third, past")

	self, _ := user.Current()
	task, err := os.ReadFile(`C:\windows\system32\tasks\dibs-` + self.Username[strings.LastIndex(self.Username, `\`)+1:])
	must(t, err)
	// Wine keeps no action of a task.
	contains(t, string(task), "dibs GPU coordinator", "<ExecutionTimeLimit>PT0S")
	b.dibs(0, "service", "uninstall")
	b.dibs(exitFailed, "service", "uninstall").says("schtasks")
	b.end("first", "second")
	b.startsAlone("third")
}
