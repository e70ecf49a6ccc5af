package holder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
)

// Self returns the user whom this process acts as.
func Self() lease.UserID {
	id, _ := userOf(windows.GetCurrentProcessToken()) // a process may always read its own
	return id
}

// Owner returns the SID of a process's user.
func Owner(pid lease.PID) (lease.UserID, error) {
	var token windows.Token
	handle, err := openProcess(pid, 0)
	if err == nil {
		defer windows.CloseHandle(handle)
		err = windows.OpenProcessToken(handle, windows.TOKEN_QUERY, &token)
	}
	if err != nil {
		return "", fmt.Errorf("cannot read the user of pid %d: %w", pid, err)
	}
	defer token.Close()
	return userOf(token)
}

func userOf(token windows.Token) (lease.UserID, error) {
	user, err := token.GetTokenUser()
	if err != nil {
		return "", err
	}
	return lease.UserID(user.User.Sid.String()), nil
}

// pin opens exactly that process, and never one that has recycled its pid.
func pin(p lease.Process, access uint32) (windows.Handle, error) {
	handle, err := openProcess(p.PID, access)
	if Judge(p).Verdict == lease.Alive {
		return handle, err
	}
	if err == nil {
		_ = windows.CloseHandle(handle)
	}
	return 0, os.ErrProcessDone
}

func awaitExit(ctx context.Context, p lease.Process) bool {
	handle, err := pin(p, windows.SYNCHRONIZE)
	if err != nil {
		return false
	}
	defer windows.CloseHandle(handle)
	for ctx.Err() == nil {
		if state, _ := windows.WaitForSingleObject(handle, 100); state != uint32(windows.WAIT_TIMEOUT) {
			return state == windows.WAIT_OBJECT_0
		}
	}
	return false
}

// Signal acts on exactly that process. SIGKILL ends it. Windows has no other signal for one
// process, so SIGTERM reaches only one that has called Terminations.
func Signal(p lease.Process, sig syscall.Signal) error {
	switch sig {
	case syscall.SIGKILL:
		handle, err := pin(p, windows.PROCESS_TERMINATE)
		if err != nil {
			return err
		}
		defer windows.CloseHandle(handle)
		return windows.TerminateProcess(handle, 128+uint32(sig))
	case syscall.SIGTERM:
		event, err := windows.OpenEvent(windows.EVENT_MODIFY_STATE, false, objectName("end", processName(p)))
		if err != nil {
			return err
		}
		defer windows.CloseHandle(event)
		return windows.SetEvent(event)
	default:
		return errors.ErrUnsupported
	}
}

// Terminations sends SIGTERM on a channel whenever Signal is given that for this process.
func Terminations(signals chan<- os.Signal) error {
	self, err := Identify(lease.PID(os.Getpid()))
	if err != nil {
		return err
	}
	event, err := windows.CreateEvent(objectAccess(), 0, 0, objectName("end", processName(self)))
	if err != nil {
		return fmt.Errorf("cannot listen for the order to end: %w", err)
	}
	go func() {
		for {
			if _, err := windows.WaitForSingleObject(event, windows.INFINITE); err != nil {
				return
			}
			signals <- syscall.SIGTERM
		}
	}()
	return nil
}

func processName(p lease.Process) string { return fmt.Sprintf("%d-%d", p.PID, p.Start) }

// objectName is global, because a logon over SSH or Remote Desktop has a session of its own.
func objectName(kind, name string) *uint16 {
	return windows.StringToUTF16Ptr(`Global\dibs-` + kind + "-" + name)
}

// objectAccess names the user, whom an elevated process's default leaves out. Other accounts may only list a job.
func objectAccess() *windows.SecurityAttributes {
	descriptor, _ := windows.SecurityDescriptorFromString(fmt.Sprintf("D:(A;;GA;;;%s)(A;;GA;;;SY)(A;;GA;;;BA)(A;;%#x;;;AU)", Self(), jobQuery))
	return &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor}
}
