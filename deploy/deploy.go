// Package deploy has the service definitions that dibs service install writes. Packages ship the same files.
package deploy

import _ "embed"

// Unit is the systemd unit, for a dibs in /usr/bin.
//
//go:embed dibs.service
var Unit string

// Plist is the launchd daemon.
//
//go:embed io.github.dibs-gpu.dibs.plist
var Plist string

// Task is the Windows logon task, with {user} and {program} to fill in.
//
//go:embed dibs-task.xml
var Task string
