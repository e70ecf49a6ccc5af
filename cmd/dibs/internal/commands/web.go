package commands

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/web"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// served is the JSON form of web's first line.
type served struct {
	protocol.Envelope
	URL string `json:"url"`
}

func (a *app) webCommand() *cobra.Command {
	var options web.Options
	command := &cobra.Command{
		Use:   "web [--listen HOST:PORT]",
		Short: "Serve a live, read-only page of the lab, and Prometheus metrics",
		Long: `Serve a live, read-only page of the lab, and Prometheus metrics at /metrics. It prints the address to open.

Beyond loopback it needs a token: web.token from the config, or else a new one, which is part of that address.`,
		Args: cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			options.Client, options.Token = a.Client, a.Config.WebToken
			server, err := web.Listen(options)
			if err != nil {
				return err
			}
			report := served{URL: server.URL()}
			report.Stamp()
			if err := show(a, report, report.URL+"\n"); err != nil {
				return err
			}
			return server.Serve(ctx)
		}),
	}
	command.Flags().StringVar(&options.Listen, "listen", "127.0.0.1:7430", "the `HOST:PORT` to listen on")
	command.Flags().StringSliceVar(&options.Hosts, "allow-host", nil, "another `NAME` that browsers reach it by, such as a proxy's; it then needs a token")
	return command
}
