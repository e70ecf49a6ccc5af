package holder

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/dibs-gpu/dibs/lease"
)

// A pid and its creation time name one process across reboots too, so an identity needs no boot.
func here() vantage { return vantage{namespace: "windows"} }

// openProcess fails with ERROR_INVALID_PARAMETER if there is no such process. While the handle is open, the pid is not recycled.
func openProcess(pid lease.PID, access uint32) (windows.Handle, error) {
	// Windows would ignore the two low bits, and open the neighbour.
	if pid%4 != 0 {
		return 0, windows.ERROR_INVALID_PARAMETER
	}
	return windows.OpenProcess(access|windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(pid))
}

func gone(pid lease.PID) bool {
	handle, err := openProcess(pid, 0)
	if err == nil {
		_ = windows.CloseHandle(handle)
	}
	return errors.Is(err, windows.ERROR_INVALID_PARAMETER)
}

func readStat(pid lease.PID) (stat, error) {
	s, err := query(pid)
	if errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		// The list has every account's processes.
		listed, _ := list()
		if i := slices.IndexFunc(listed, func(s stat) bool { return s.pid == pid }); i >= 0 {
			return listed[i], nil
		}
	}
	return s, err
}

// query reads the FILETIME itself, which gopsutil rounds to milliseconds.
func query(pid lease.PID) (stat, error) {
	handle, err := openProcess(pid, windows.SYNCHRONIZE)
	if err != nil {
		return stat{}, err
	}
	defer windows.CloseHandle(handle)
	var created, unused windows.Filetime
	var basic windows.PROCESS_BASIC_INFORMATION
	// Not by the exit code, which can be that of "still active".
	state, err := windows.WaitForSingleObject(handle, 0)
	err = errors.Join(err, windows.GetProcessTimes(handle, &created, &unused, &unused, &unused),
		windows.NtQueryInformationProcess(handle, windows.ProcessBasicInformation, unsafe.Pointer(&basic), uint32(unsafe.Sizeof(basic)), nil))
	if err != nil {
		return stat{}, err
	}
	return stat{
		pid: pid, parent: lease.PID(basic.InheritedFromUniqueProcessId),
		start: uint64(created.HighDateTime)<<32 | uint64(created.LowDateTime), exited: state == windows.WAIT_OBJECT_0,
	}, nil
}

var ownProgram = sync.OnceValue(func() string {
	path, _ := os.Executable()
	return filepath.Base(path)
})

func list() (listed []stat, err error) {
	var buffer []uint64 // for its alignment
	for size := uint32(1 << 18); ; size *= 2 {
		buffer = make([]uint64, size/8)
		if err = windows.NtQuerySystemInformation(windows.SystemProcessInformation, unsafe.Pointer(&buffer[0]), size, nil); err == nil {
			break
		} else if !errors.Is(err, windows.STATUS_INFO_LENGTH_MISMATCH) {
			return nil, err
		}
	}
	for at := unsafe.Pointer(&buffer[0]); ; {
		p := (*windows.SYSTEM_PROCESS_INFORMATION)(at)
		program := p.ImageName.String()
		s := stat{
			pid: lease.PID(p.UniqueProcessID), parent: lease.PID(p.InheritedFromUniqueProcessID), start: uint64(p.CreateTime), program: program,
			detached: strings.EqualFold(program, "dibs.exe") || strings.EqualFold(program, ownProgram()),
		}
		// One with no thread has ended, or is only just being made.
		if p.NumberOfThreads == 0 {
			now, _ := query(s.pid)
			s.exited = now.exited
		}
		listed = append(listed, s)
		if p.NextEntryOffset == 0 {
			return listed, nil
		}
		at = unsafe.Add(at, p.NextEntryOffset)
	}
}

// Boot names this boot of this machine, by the start of the System process. No verdict rests on it.
func Boot() string {
	const system = 4
	s, _ := readStat(system)
	return strconv.FormatUint(s.start, 10)
}

// Booted returns when the box booted, by the wall clock. It moves when that clock is stepped.
func Booted() time.Time { return time.Now().Round(0).Add(-windows.DurationSinceBoot()) }

func predatesBoot(p lease.Process) bool {
	started, known := Started(p)
	return known && started.Latest.Before(Booted())
}

// Started returns when a process started.
func Started(p lease.Process) (Start, bool) {
	created := windows.Filetime{HighDateTime: uint32(p.Start >> 32), LowDateTime: uint32(p.Start)}
	at := time.Unix(0, created.Nanoseconds())
	return Start{Earliest: at, Latest: at}, p.Start != 0 && inOurNamespace(p)
}
