package protocol

import (
	"io"
	"os"
	"path/filepath"
	"strings"
)

// Endpoint is a box's run folder, where clients find its coordinator.
type Endpoint string

// Locate returns the run folder of a DIBS_HOME, or the box-wide one if home is empty.
func Locate(home string) Endpoint {
	switch {
	case home != "":
		return Endpoint(filepath.Join(home, "run"))
	case serviceInstalled():
		return ServiceEndpoint
	default:
		return SharedEndpoint
	}
}

// Path joins name to the folder.
func (e Endpoint) Path(name string) string { return filepath.Join(string(e), name) }

// Socket is the path of the coordinator's socket. On Windows it is a file that gives a loopback address.
func (e Endpoint) Socket() string { return e.Path(socketName) }

// Lifelines is the folder in which each run keeps its lifeline.
func (e Endpoint) Lifelines() string { return e.Path("lifelines") }

// FailureFile is where a coordinator leaves the cause when it has to exit.
func (e Endpoint) FailureFile() string { return e.Path(failureName) }

const failureName = "failure"

// LastFailure returns that cause, or "".
func (e Endpoint) LastFailure() string {
	if info, err := os.Lstat(e.FailureFile()); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	// Opened in this way, the file can still be replaced on Windows.
	file, err := os.OpenInRoot(string(e), failureName)
	if err != nil {
		return ""
	}
	defer file.Close()
	cause, _ := io.ReadAll(io.LimitReader(file, LongestNote))
	return strings.TrimSpace(string(cause))
}
