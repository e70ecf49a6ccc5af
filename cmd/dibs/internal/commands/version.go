package commands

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

// release is the version that the build was given, or else the module's, which the Go tool takes from the clone's commit.
func (a *app) release() string {
	if a.version != "" {
		return a.version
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
			report := versions{Release: a.release(), StoreFormat: store.Format}
			report.Stamp()
			return show(a, report, fmt.Sprintf("dibs %s, protocol %d, store format %d\n", report.Release, report.ProtocolVersion, report.StoreFormat))
		},
	}
}
