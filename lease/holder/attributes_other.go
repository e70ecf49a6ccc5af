//go:build !linux

package holder

import "github.com/dibs-gpu/dibs/lease"

// AttributesOf returns nil here.
func AttributesOf(lease.PID) *Attributes { return nil }

// RestoreFileLimit does nothing here.
func RestoreFileLimit() {}

// Assume does nothing here.
func (Attributes) Assume() {}

// MakeRoom does nothing here.
func (Attributes) MakeRoom() {}

// Shed does nothing here.
func Shed() {}

// UnblockSignals does nothing here.
func UnblockSignals() {}

// TieThread does nothing.
func TieThread(lease.CoreSet) (untie func()) { return func() {} }
