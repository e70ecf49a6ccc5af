package folders

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// A box's membership, jobs and history are in one user's data folder. Files that outlast a reboot tell other users' coordinators of
// them, and the service when it is installed. A member's has a twin in the run folder, which says that the journal there is whole.
const (
	MemberPrefix = "dibs-lab-member-"
	JobsPrefix   = "dibs-jobs-"
	StorePrefix  = "dibs-store-"
)

// Lasting is the folder of those files.
func (l Layout) Lasting() string {
	if (l.Run == protocol.SharedEndpoint || l.Run == protocol.ServiceEndpoint) && runtime.GOOS != "windows" {
		return "/var/tmp"
	}
	return filepath.Dir(string(l.Run))
}

// MarkStore leaves word of where this user's data folder is.
func (l Layout) MarkStore() {
	if l.Run == protocol.SharedEndpoint {
		l.mark(l.Lasting(), StorePrefix, true)
	}
}

// MarkMember leaves word that this user's coordinator is the one in a lab, or takes it back.
func (l Layout) MarkMember(member bool) {
	l.mark(string(l.Run), MemberPrefix, member)
	l.mark(l.Lasting(), MemberPrefix, member)
}

// MarkJobs does the same for having unfinished jobs.
func (l Layout) MarkJobs(has bool) { l.mark(l.Lasting(), JobsPrefix, has) }

// mark makes the file anew each time, because old files are cleaned out of /var/tmp.
func (l Layout) mark(dir, prefix string, set bool) {
	path := filepath.Join(dir, prefix+string(holder.Self()))
	if _ = os.Remove(path); !set || l.Run == protocol.ServiceEndpoint {
		return
	}
	if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err == nil {
		_, _ = file.WriteString(l.Data)
		_ = file.Close()
	}
}

func (l Layout) otherMarker(prefix string) lease.UserID {
	files, _ := os.ReadDir(l.Lasting())
	for _, file := range files {
		if user, ok := strings.CutPrefix(file.Name(), prefix); ok && user != string(holder.Self()) {
			return lease.UserID(user)
		}
	}
	return ""
}

// OtherJobs returns the other user who has left that word, if any has.
func (l Layout) OtherJobs() lease.UserID { return l.otherMarker(JobsPrefix) }

// Member is another user whose coordinator is in a lab.
type Member struct {
	User lease.UserID
	// Mark is the file that says so. Awaited says that their coordinator has not run since the box booted.
	Mark    string
	Awaited bool
}

// OtherMember returns a Member with no User if there is none.
func (l Layout) OtherMember() Member {
	user := l.otherMarker(MemberPrefix)
	_, err := os.Lstat(l.Run.Path(MemberPrefix + string(user)))
	return Member{User: user, Mark: filepath.Join(l.Lasting(), MemberPrefix+string(user)), Awaited: user != "" && err != nil}
}
