package cli

import (
	"cmp"
	"fmt"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// App is one invocation of dibs.
type App struct {
	JSON bool
	// parsed is set once the command line has been accepted. Any error before that is one of usage.
	parsed bool

	Config config.Config
	Client *client.Client
	// Caller is in the command's context too.
	Caller protocol.Caller

	overruling overruling
	// agentLane is set if dibs has made up the caller's lane.
	agentLane string
	said      sync.Map
}

// SetUp reads the config and makes the client. Nothing is sent yet.
func (a *App) SetUp(command *cobra.Command) (err error) {
	if a.Config, err = config.Load(command.Flags()); err != nil {
		return protocol.Errorf(protocol.InvalidRequest, "%w", err)
	}
	self, err := os.Executable()
	a.Client = client.New(client.Options{Home: a.Config.Home, Program: self, NoAutostart: !a.Config.Autostart, Notice: func(message string) { Say(message) }})
	return cmp.Or(err, a.identify(command))
}

// Action wraps the work of a command that needs the config and the client.
func (a *App) Action(work func(command *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := a.SetUp(command); err != nil {
			return err
		}
		return work(command, args)
	}
}

// Say tells the user something, on stderr.
func Say(message string, remedies ...string) {
	fmt.Fprint(os.Stderr, render.Message(message, remedies...))
}

// Usage is a mistake in the command line.
func Usage(format string, args ...any) *protocol.Error {
	return protocol.Errorf(protocol.InvalidRequest, format, args...)
}
