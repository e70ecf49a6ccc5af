//go:build !linux

package holder

import (
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// Only Linux has pid namespaces, or hides one user's processes from another.

func seesEveryNamespace() bool          { return true }
func seesProcessesOf(lease.UserID) bool { return true }

// Blindness is empty: every process is listed.
func Blindness() string { return "" }

// Localize returns p.
func Localize(p lease.Process, _ lease.PID) lease.Process { return p }

// NamespaceBegan reports that this process is in no container.
func NamespaceBegan() (began time.Time, nested bool) { return time.Time{}, false }

// Namesakes returns none.
func Namesakes(lease.PID) []lease.Process { return nil }

// InWSL is false.
func InWSL() bool { return false }
