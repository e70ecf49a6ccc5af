package holder_test

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func TestWorkerThatLosesItsVariableWhileItsAgentLivesIsRemembered(t *testing.T) {
	const id = "7e7e7e7e7e7e"
	agent, worker := exec.Command("sleep", "600"), exec.Command("sh", "-c", `echo; read x; exec env -i sh -c 'echo; read x'`)
	worker.Env = append(os.Environ(), "DIBS_HOLD="+id)
	orders, _ := worker.StdinPipe()
	answers, _ := worker.StdoutPipe()
	for _, command := range []*exec.Cmd{agent, worker} {
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	}
	lines := bufio.NewScanner(answers)
	lines.Scan()
	hold := lease.Hold{Request: lease.Request{ID: id, Kind: lease.Reservation, User: lease.User{ID: lease.UserID(strconv.Itoa(os.Getuid()))}}}
	hold.Deadline = time.Now().Add(time.Hour)
	hold.Tether, _ = holder.Identify(lease.PID(agent.Process.Pid))
	watch := holder.NewWatch(hold, t.TempDir(), nil)
	watch.Examine()

	_, _ = orders.Write([]byte("\n"))
	lines.Scan()
	_, _ = agent.Process.Kill(), agent.Wait()
	finding := watch.Examine()
	if !slices.ContainsFunc(finding.Living, func(p lease.Process) bool { return int(p.PID) == worker.Process.Pid }) {
		t.Errorf("the worker is not among the living: %+v", finding)
	}
}
