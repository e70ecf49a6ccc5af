//go:build wine

package install

import _ "unsafe"

// Without this, Wine 8 cannot remove a test's folder. It needs -ldflags=-checklinkname=0.
//
//go:linkname deleteTheOldWay internal/syscall/windows.TestDeleteatFallback
var deleteTheOldWay bool

func init() { deleteTheOldWay = true }
