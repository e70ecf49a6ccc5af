package jobs

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// A shortage passes, and is no fault of the job that meets it. Jobs wait, say why, and are tried again each second.

// everybody stands for all users among the stalls.
const everybody lease.UserID = ""

const noProcesses = "no more processes can be started"

// shortages has what a keeper, or the Go runtime under it, prints as it gives up, and what that means.
var shortages = []struct{ printed, meaning string }{
	{syscall.EAGAIN.Error(), noProcesses},
	{"failed to create new OS thread", noProcesses},
	{"pthread_create failed", noProcesses},
	{syscall.ENOMEM.Error(), "memory is short"},
	{"out of memory", "memory is short"},
	{"too many open files", "no more files can be opened"},
	{"epollcreate failed", "no more files can be opened"},
	{"eventfd failed", "no more files can be opened"},
	{syscall.ENOSPC.Error(), "the disk is full"},
}

// cannotStart tells what passes from what is wrong with this job.
func (m *Manager) cannotStart(tx *state.Tx, id lease.HoldID, cause error) {
	switch j := m.jobs[id]; {
	case ofTheBox(cause):
		m.stall(tx, everybody, cause.Error())
	// The limit may be this user's own.
	case errors.Is(cause, syscall.EAGAIN):
		m.stall(tx, j.user, noProcesses)
	case m.keeperFellShort(tx, id):
	default:
		j.Fault = fmt.Sprintf("%s cannot start it: %v", tx.Name, cause)
		m.touch(id)
	}
}

func ofTheBox(cause error) bool {
	errnos := []syscall.Errno{syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.EROFS, syscall.EIO}
	return advice.DiskFull(cause) || slices.ContainsFunc(errnos, func(errno syscall.Errno) bool { return errors.Is(cause, errno) })
}

// meetObstacle is for a job that goes back to its place. If the journal or a lock file kept it from starting, it is not granted again at once.
func (m *Manager) meetObstacle(tx *state.Tx, id lease.HoldID) {
	switch cause := m.jobs[id].obstacle; {
	case cause == nil:
	case ofTheBox(cause):
		m.stall(tx, everybody, cause.Error())
	default:
		tx.SetAside(id, cause)
	}
	m.jobs[id].obstacle = nil
}

// keeperFellShort is for a keeper that has ended, and started nothing. If a shortage was the cause, it stalls that user's jobs.
func (m *Manager) keeperFellShort(tx *state.Tx, id lease.HoldID) bool {
	log, err := m.spool.ReadLog(id, protocol.Stderr, 0, m.logLimit())
	if err != nil {
		return false
	}
	for _, s := range shortages {
		if bytes.Contains(log.Data, []byte(s.printed)) {
			m.stall(tx, m.jobs[id].user, s.meaning)
			_ = m.spool.Erase(id) // otherwise the job's logs begin with that complaint
			return true
		}
	}
	return false
}

func (m *Manager) stall(tx *state.Tx, user lease.UserID, cause string) {
	reason := fmt.Sprintf("%s starts no job for now: %s", tx.Name, cause)
	if user != everybody {
		reason = fmt.Sprintf("%s starts no job of %s for now: %s", tx.Name, peer.Known(user).Name, cause)
	}
	if last := m.stalls[user]; reason != last.reason || time.Since(last.until) > time.Minute {
		m.box.Log.Warn("cannot start jobs", "reason", reason)
	}
	m.stalls[user] = setback{reason: reason, until: time.Now().Add(time.Second)}
}

// Stalled says why some jobs cannot start for now, or is "".
func (m *Manager) Stalled(*state.View) string {
	for _, s := range state.InOrder(m.stalls) {
		if s.lasts() {
			return s.reason
		}
	}
	return ""
}
