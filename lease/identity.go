package lease

import "strings"

// BoxID names a machine. It is random, so it outlasts a change of host name or address.
type BoxID string

// HoldID names a request, and the hold that the request becomes. The client
// chooses it, which makes a repeated request harmless.
type HoldID string

// Valid reports whether id is twelve hexadecimal digits, and so safe in a key or file name.
func (id HoldID) Valid() bool {
	return len(id) == 12 && strings.Trim(string(id), "0123456789abcdef") == ""
}

// UserID is the operating system's name for an account. It is only ever compared.
type UserID string

// User is an account. Name is for display.
type User struct {
	ID   UserID `json:"id"`
	Name string `json:"name"`
}

// PID is a process id. It means something only in one boot and one namespace.
type PID int

// Process names one process for all time, where a PID alone would be recycled.
type Process struct {
	Boot      string `json:"boot"`
	Namespace string `json:"namespace"`
	PID       PID    `json:"pid"`
	// Start is an exact token of the process's start that no clock change alters. Zero is unknown.
	Start uint64 `json:"start"`
}

// IsZero reports whether p names no process.
func (p Process) IsZero() bool { return p == Process{} }
