package holder

import (
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

func punchHole(log *os.File, _ fs.FileInfo, length int64) {
	var returned uint32
	handle, zeros := windows.Handle(log.Fd()), struct{ from, beyond int64 }{0, length}
	// In a file that is not sparse, the zeros would be written out.
	if windows.DeviceIoControl(handle, windows.FSCTL_SET_SPARSE, nil, 0, nil, 0, &returned, nil) == nil {
		_ = windows.DeviceIoControl(handle, windows.FSCTL_SET_ZERO_DATA, (*byte)(unsafe.Pointer(&zeros)), uint32(unsafe.Sizeof(zeros)), nil, 0, &returned, nil)
	}
}
