package holder

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
)

// A hold's processes are in a Job Object with no limits. Closing it kills nothing, and no process can leave it.
// Its name lasts only while some handle is open, so the wrapper, the keeper, the command and the coordinator each have one.

// The rights JOB_OBJECT_ASSIGN_PROCESS and JOB_OBJECT_QUERY.
const jobAssign, jobQuery = 0x1, 0x4

var openJobObject = windows.NewLazySystemDLL("kernel32.dll").NewProc("OpenJobObjectW")

// job closes its handle when it is no longer used.
type job struct{ handle windows.Handle }

func openJob(name string, access uint32) (*job, error) {
	handle, _, err := openJobObject.Call(uintptr(access), 0, uintptr(unsafe.Pointer(objectName("tree", name))))
	if handle == 0 {
		return nil, err
	}
	j := &job{windows.Handle(handle)}
	runtime.AddCleanup(j, func(h windows.Handle) { _ = windows.CloseHandle(h) }, j.handle)
	return j, nil
}

func createJob(name string) (windows.Handle, error) {
	handle, err := windows.CreateJobObject(objectAccess(), objectName("tree", name))
	if err != nil {
		return 0, fmt.Errorf("cannot create a Job Object: %w", err)
	}
	return handle, nil
}

// has is false of a nil job.
func (j *job) has(pid lease.PID) bool {
	defer runtime.KeepAlive(j)
	// JOBOBJECT_BASIC_PROCESS_ID_LIST: two counts, and then the pids.
	const header = 8 / unsafe.Sizeof(uintptr(0))
	for size := uintptr(64); j != nil; size *= 4 {
		buffer := make([]uintptr, size)
		err := windows.QueryInformationJobObject(j.handle, windows.JobObjectBasicProcessIdList, uintptr(unsafe.Pointer(&buffer[0])), uint32(size*unsafe.Sizeof(size)), nil)
		if !errors.Is(err, windows.ERROR_MORE_DATA) {
			return slices.Contains(buffer[header:], uintptr(pid))
		}
	}
	return false
}

// Mark puts this process, and so all that it starts from now on, into the job of a lifeline.
func Mark(_, lifeline lease.HoldID) error {
	j, err := openJob(string(lifeline), jobAssign)
	if err == nil {
		err = windows.AssignProcessToJobObject(j.handle, windows.CurrentProcess())
	}
	if runtime.KeepAlive(j); err != nil {
		return fmt.Errorf("cannot put the command into a Job Object: %w", err)
	}
	return nil
}

func keeperMark(lifeline lease.HoldID) mark {
	j, _ := openJob(string(lifeline), jobQuery)
	return j.has
}

func holdMark(id lease.HoldID) mark {
	inJob := keeperMark(id)
	return func(pid lease.PID) bool { return inJob(pid) || hasHoldVariable(pid, id) }
}

func adoptionMark(root lease.Process) mark {
	j, _ := openJob(processName(root), jobQuery)
	return j.has
}

// readsMarksOf goes by the environment, which is all that is left once the job has lost its name.
func readsMarksOf(user lease.UserID) bool { return user == Self() }

// MarkAdopted puts a running process and its children into a job, where the caller is allowed
// to. What they start from now on is then found even if it is orphaned at once.
func MarkAdopted(root lease.Process) {
	handle, err := createJob(processName(root))
	if err != nil {
		return
	}
	defer windows.CloseHandle(handle)
	// The process cannot be taken out again, and must stay able to start a program that asks to leave its job.
	limits := windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION{BasicLimitInformation: windows.JOBOBJECT_BASIC_LIMIT_INFORMATION{LimitFlags: windows.JOB_OBJECT_LIMIT_BREAKAWAY_OK}}
	// Its address is passed as a number, so it must not move.
	var pinner runtime.Pinner
	pinner.Pin(&limits)
	defer pinner.Unpin()
	if _, err := windows.SetInformationJobObject(handle, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		return
	}
	living, _ := newTree(root).Scan()
	for _, p := range living {
		process, err := pin(p, windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE|windows.PROCESS_DUP_HANDLE)
		if err != nil {
			continue
		}
		// The process gets a handle of its own, which keeps the job's name.
		if !(&job{handle}).has(p.PID) && windows.AssignProcessToJobObject(handle, process) == nil {
			_ = windows.DuplicateHandle(windows.CurrentProcess(), handle, process, new(windows.Handle), jobQuery, false, 0)
		}
		_ = windows.CloseHandle(process)
	}
}

func concealedBeside(lease.Process, lease.HoldID) func(stat) bool { return nil }
