// Package protocol defines protocol 7: JSON over HTTP on a box's local socket.
package protocol

import (
	"crypto/rand"
	"encoding/hex"

	"github.com/dibs-gpu/dibs/lease"
)

// Version is the only protocol version that this build speaks.
const Version = 7

// Route is the path of a call.
type Route string

// RouteProbe is a GET, and the others are POSTs. RouteProbe and RouteStop accept any version, and always will.
const (
	RouteProbe    Route = "/probe"
	RouteStop     Route = "/stop"
	RouteAcquire  Route = "/acquire"
	RouteWithdraw Route = "/withdraw"
	RouteFollow   Route = "/follow"
	RouteRelease  Route = "/release"
	RouteExtend   Route = "/extend"
	RouteCheck    Route = "/check"
	RouteStatus   Route = "/status"
	RouteWatch    Route = "/watch"
	RouteUsage    Route = "/usage"
	RouteTimeline Route = "/timeline"
	RouteHistory  Route = "/history"
	RouteDoctor   Route = "/doctor"
)

// The limits on a request. Those on text are in bytes.
const (
	LargestBody    = 256 << 10
	LongestNote    = 4096
	LongestLane    = 128
	MostCards      = 256
	LongestHistory = 100_000
)

// Envelope is embedded in every message.
type Envelope struct {
	ProtocolVersion int `json:"protocol_version"`
}

// Message is any type that embeds Envelope.
type Message interface {
	// Stamp sets the message's version to this build's.
	Stamp()
	// Gate refuses a message of any other version.
	Gate() error
}

// Stamp implements Message.
func (e *Envelope) Stamp() { e.ProtocolVersion = Version }

// Gate implements Message.
func (e *Envelope) Gate() error {
	if e.ProtocolVersion == Version {
		return nil
	}
	return Errorf(IncompatibleProtocol, "the request is of protocol %d, but this coordinator speaks protocol %d", e.ProtocolVersion, Version).
		With(upgradeRemedy)
}

const upgradeRemedy = "use one version of dibs on this box, then restart the coordinator (running jobs carry on):  dibs stop"

// Probe is a coordinator's description of itself.
type Probe struct {
	Envelope
	Release string    `json:"version"`
	PID     lease.PID `json:"pid"`
	// Ready is false while the store is starting.
	Ready    bool     `json:"ready"`
	Features Features `json:"features,omitempty"`
}

// Preflight is the client's side of the gate. After a mismatch it must send nothing more.
func (p Probe) Preflight() error {
	if p.ProtocolVersion == Version {
		return nil
	}
	return Errorf(ProtocolMismatch, "the coordinator speaks protocol %d, but this dibs speaks protocol %d", p.ProtocolVersion, Version).
		With(upgradeRemedy)
}

// NewHoldID returns a random id for a request.
func NewHoldID() lease.HoldID {
	var id [6]byte
	_, _ = rand.Read(id[:]) // never fails
	return lease.HoldID(hex.EncodeToString(id[:]))
}
