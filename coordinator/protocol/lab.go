package protocol

import (
	"path/filepath"
	"strings"
	"time"
)

// The routes for a lab. All but RouteLabMembers are for administrators. Each replies with Lab, except where its request says otherwise.
const (
	RouteLabInit    Route = "/lab/init"
	RouteLabInvite  Route = "/lab/invite"
	RouteLabJoin    Route = "/lab/join"
	RouteLabMembers Route = "/lab/members"
	RouteLabSet     Route = "/lab/set"
	RouteLabRename  Route = "/lab/rename"
	RouteLabLeave   Route = "/lab/leave"
	RouteLabRemove  Route = "/lab/remove"
	RouteLabBackup  Route = "/lab/backup"
	RouteLabRestore Route = "/lab/restore"
	RouteLabRecover Route = "/lab/recover"
)

// The limits on a lab.
const (
	MostBoxes         = 100
	MostInvitations   = 256
	LongestInvitation = 30 * 24 * time.Hour
)

// LabPlace says how a box takes part. It is the request of RouteLabInit, and of RouteLabSet, which leaves alone what is not given.
type LabPlace struct {
	Envelope
	// Listen is HOST:PORT. Advertise is where other boxes reach it, if that is another address.
	Listen    string `json:"listen,omitempty"`
	Advertise string `json:"advertise,omitempty"`
	NeverVote *bool  `json:"never_vote,omitempty"`
}

// LabJoin makes this box a member. It may be sent again after a failure.
type LabJoin struct {
	LabPlace
	Token string `json:"token"`
}

// LabInvite asks for an Invitation that lasts this long.
type LabInvite struct {
	Envelope
	For time.Duration `json:"for_ns"`
}

// Invitation admits one box. Token is a secret.
type Invitation struct {
	Envelope
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
}

// LabRename renames a box that is in no lab yet.
type LabRename struct {
	Envelope
	Name string `json:"name"`
}

// LabLeave makes this a single box again. With Force the lab is not told, which needs no quorum.
type LabLeave struct {
	Envelope
	Force bool `json:"force,omitempty"`
}

// LabRemove takes another box out of the lab. Force ends its holds, and those on its cards.
type LabRemove struct {
	Envelope
	Box    string `json:"box"`
	Force  bool   `json:"force,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Validate checks that a force gives a reason.
func (r LabRemove) Validate() error {
	if strings.TrimSpace(r.Box) == "" {
		return Errorf(InvalidRequest, "the box's name is empty")
	}
	return Release{Hold: r.Box, Force: r.Force, Reason: r.Reason}.Validate()
}

// LabFile names a backup by its absolute path, which the coordinator writes or reads. The reply is Backup.
type LabFile struct {
	Envelope
	Path string `json:"path"`
}

// Validate checks the path.
func (f LabFile) Validate() error {
	if !filepath.IsAbs(f.Path) || len(f.Path) > LongestPath {
		return Errorf(InvalidRequest, "%.200q is not the absolute path of a file", f.Path)
	}
	return nil
}

// Backup describes a backup that was written or restored.
type Backup struct {
	Envelope
	Path    string    `json:"path"`
	Box     string    `json:"box"`
	Taken   time.Time `json:"taken"`
	Holds   int       `json:"holds"`
	History int       `json:"history"`
	// Displaced is where a restore put this box's copy of the store, and Undo is a backup of the store that it replaced.
	Displaced string `json:"displaced,omitempty"`
	Undo      string `json:"undo,omitempty"`
	// Notices are what the administrator should know or do.
	Notices []string `json:"notices,omitempty"`
}

// StoreKind says whose etcd a box uses.
type StoreKind string

// A box that is in no lab has a store of its own.
const (
	OwnStore      StoreKind = "own"
	EmbeddedStore StoreKind = "embedded"
	ExternalStore StoreKind = "external"
)

// Lab lists the members.
type Lab struct {
	Envelope
	Store   StoreKind `json:"store"`
	Members []Member  `json:"members"`
	Quorum  bool      `json:"quorum"`
	// Survives is the number of voters that could fail now without stopping the lab. It is nil on an external etcd.
	Survives *int `json:"survives"`
	// SizeBytes is that of this box's copy of the store, and QuotaBytes the most that it may be. They are nil on a box that has none.
	SizeBytes  *int64 `json:"size_bytes"`
	QuotaBytes *int64 `json:"quota_bytes"`
	// Notices are what the administrator should know or do.
	Notices []string `json:"notices,omitempty"`
}

// Role is a box's part in the lab's etcd.
type Role string

// A Learner is catching up on its way to a vote.
const (
	Voter   Role = "voter"
	Learner Role = "learner"
	Client  Role = "client"
)

// Member is one box of a lab.
type Member struct {
	Name      string   `json:"name"`
	State     BoxState `json:"state"`
	Role      Role     `json:"role"`
	Address   *string  `json:"address"`
	Self      bool     `json:"self,omitempty"`
	Leader    bool     `json:"leader,omitempty"`
	NeverVote bool     `json:"never_vote,omitempty"`
	// Release and Features are its coordinator's, while it is heard from.
	Release  string   `json:"version,omitempty"`
	Features Features `json:"features,omitempty"`
	// Problem says why the box's port does not answer.
	Problem string `json:"problem,omitempty"`
}
