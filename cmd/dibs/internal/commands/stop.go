package commands

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// stopped is the JSON form of stop's answer. Stopped is false if no coordinator was running.
type stopped struct {
	protocol.Envelope
	Stopped bool `json:"stopped"`
}

func (a *app) stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "Stop the coordinator; running jobs keep their cards",
		Long: `Stop the coordinator, whatever its version. Running jobs keep their cards, and waiters their places.

The next command starts a new coordinator, which reads the config again. A waiter does so at once,
but queued jobs have no process, and wait until some command does. Under the system service,
the service manager starts the next one.`,
		Args: cobra.NoArgs,
		// The config is not read, so that a mistake in it cannot keep a coordinator running.
		RunE: func(command *cobra.Command, _ []string) error {
			home, err := config.Home()
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(command.Context(), 30*time.Second)
			defer cancel()
			var report stopped
			report.Stamp()
			if report.Stopped, err = client.New(client.Options{Home: home}).Stop(ctx); err != nil {
				return err
			}
			switch {
			case report.Stopped && protocol.Locate(home) == protocol.ServiceEndpoint:
				cli.Say("stopped the service's coordinator; running jobs keep their cards, and the service manager starts the next", "if it has no manager:  dibs service install --no-manager")
			case report.Stopped:
				cli.Say("stopped the coordinator; running jobs keep their cards, and queued ones wait until a command starts the next")
			default:
				cli.Say("no coordinator is running")
			}
			return show(a, report, "")
		},
	}
}
