package protocol

import (
	"errors"
	"fmt"
)

// Code classifies an Error for programs.
type Code string

// The error codes.
const (
	// ProtocolMismatch is the client's refusal of a coordinator, and IncompatibleProtocol the coordinator's refusal of a request.
	ProtocolMismatch     Code = "PROTOCOL_MISMATCH"
	IncompatibleProtocol Code = "INCOMPATIBLE_PROTOCOL"
	UnknownRoute         Code = "UNKNOWN_ROUTE"
	InvalidRequest       Code = "INVALID_REQUEST"
	// Impossible is a request that no waiting could ever meet.
	Impossible Code = "IMPOSSIBLE"
	NotFound   Code = "NOT_FOUND"
	NotAllowed Code = "NOT_ALLOWED"
	// Busy means not now: the cards are taken, or the wait ran out.
	Busy      Code = "BUSY"
	QueueFull Code = "QUEUE_FULL"
	// StillRunning refuses to release a run that is not proven to be over.
	StillRunning Code = "STILL_RUNNING"
	// JobIDConflict refuses an id that a job with other material has. JobStateInvalid is a record that does not match its own fingerprint.
	JobIDConflict   Code = "JOB_ID_CONFLICT"
	JobStateInvalid Code = "JOB_STATE_INVALID"
	JobNotFound     Code = "JOB_NOT_FOUND"
	// The refusals of a migration: work remains in the store, the old helper cannot safely return, or the store is of another layout.
	HostUpgradeDrainRequired  Code = "HOST_UPGRADE_DRAIN_REQUIRED"
	HostUpgradeRollbackUnsafe Code = "HOST_UPGRADE_ROLLBACK_UNSAFE"
	HostLayoutOutdated        Code = "HOST_LAYOUT_OUTDATED"
	// Unavailable means that the coordinator or its store cannot be reached.
	Unavailable Code = "UNAVAILABLE"
	Failed      Code = "FAILED"
)

// Error is a refusal or a failure.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Remedies are the ways to clear the cause, one line each.
	Remedies []string `json:"remedies,omitempty"`

	cause error
}

// Errorf makes an Error. Its format may wrap a cause with %w.
func Errorf(code Code, format string, args ...any) *Error {
	cause := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: cause.Error(), cause: cause}
}

// With adds remedies, and returns e.
func (e *Error) With(remedies ...string) *Error {
	e.Remedies = append(e.Remedies, remedies...)
	return e
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.cause }

// AsError returns the Error in err's chain, or else err under the code fallback.
func AsError(err error, fallback Code) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return Errorf(fallback, "%w", err)
}

// HasCode reports whether err's chain holds an Error with this code.
func HasCode(err error, code Code) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}

// Failure is the body of every error reply.
type Failure struct {
	Envelope
	Error *Error `json:"error,omitempty"`
}
