package folders

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// A box's membership is in one user's data folder. Two marks tell other users' coordinators of it:
// one that outlasts a reboot, and one in the run folder, which says that the journal there is whole.
const memberPrefix = "dibs-lab-member-"

func (l Layout) lasting() string {
	if l.Run == protocol.SharedEndpoint {
		return "/var/tmp"
	}
	return filepath.Dir(string(l.Run))
}

func ownMark() string { return memberPrefix + strconv.Itoa(os.Geteuid()) }

// MarkMember leaves word that this user's coordinator is the one in a lab, or takes it back.
func (l Layout) MarkMember(member bool) {
	if l.Run == protocol.ServiceEndpoint {
		return
	}
	for _, path := range []string{l.Run.Path(ownMark()), filepath.Join(l.lasting(), ownMark())} {
		// Made anew each time, because old files are cleaned out of /var/tmp.
		if _ = os.Remove(path); !member {
			continue
		}
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err == nil {
			_ = file.Close()
		}
	}
}

// Member is another user whose coordinator is in a lab.
type Member struct {
	User lease.UserID
	// Mark is the file that says so. Awaited says that their coordinator has not run since the box booted.
	Mark    string
	Awaited bool
}

// OtherMember returns the zero Member if there is none.
func (l Layout) OtherMember() Member {
	files, _ := os.ReadDir(l.lasting())
	for _, file := range files {
		if user, ok := strings.CutPrefix(file.Name(), memberPrefix); ok && file.Name() != ownMark() {
			_, err := os.Lstat(l.Run.Path(file.Name()))
			return Member{User: lease.UserID(user), Mark: filepath.Join(l.lasting(), file.Name()), Awaited: err != nil}
		}
	}
	return Member{}
}
