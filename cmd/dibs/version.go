package main

import (
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

// versions is the JSON form of version's answer.
type versions struct {
	protocol.Envelope
	Release     string `json:"version"`
	StoreFormat int    `json:"store_format"`
}

// version is set by the release command.
var version string

// release is otherwise the module's version, which the Go tool takes from the clone's commit.
func release() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the versions of dibs, its protocol and its store's format",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			report := versions{Release: release(), StoreFormat: store.Format}
			report.Stamp()
			return show(a, report, fmt.Sprintf("dibs %s, protocol %d, store format %d\n", report.Release, report.ProtocolVersion, report.StoreFormat))
		},
	}
}
