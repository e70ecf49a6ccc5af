package commands

import (
	"cmp"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/gate"
)

// gateWait is well within the five minutes after which Node's fetch gives up on a reply.
const gateWait = 2 * time.Minute

func (a *app) gateCommand() *cobra.Command {
	var options gate.Options
	var wait cli.Duration
	var noWait bool
	command := &cobra.Command{
		Use:   "gate --listen HOST:PORT [--to URL]",
		Short: "Make calls to Ollama, or to an OpenAI-style server, take turns for its cards",
		Long: `Make calls to Ollama, or to an OpenAI-style server, take turns for its cards. It prints the address to call.

A call from the cards' holder passes. The holder is known by its process, or by its hold's id as the API key.
Any other call waits in the queue under a short hold in lane gate, or gets a 503 that names the holder.`,
		Args: cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			switch {
			case options.Listen == "":
				return cli.Usage("the gate needs an address").With("give one on loopback:  dibs gate --listen 127.0.0.1:11435")
			case command.Flags().Changed("gpu") && len(options.Cards) == 0:
				return cli.Usage("--gpu names no card")
			case noWait && wait.Given:
				return cli.Usage("give --wait or --no-wait, not both")
			case noWait || wait.Given:
				options.Wait = wait.Duration
			default:
				options.Wait = gateWait
			}
			return a.serveGate(command, options)
		}),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.Listen, "listen", "", "the `HOST:PORT` to listen on, which must be on loopback")
	flags.StringVar(&options.To, "to", "", "the server's `URL`, without /v1 (default: runtime.ollama)")
	flags.Var((*cli.Cards)(&options.Cards), "gpu", "the `IDs` of the cards that the server uses (default: runtime.gpu, else all)")
	_ = command.RegisterFlagCompletionFunc("gpu", cli.Completing(cli.CardIDs)) // the flag exists
	flags.Var(&wait, "wait", "answer 503 to a call that has waited this long (default 2m)")
	flags.BoolVar(&noWait, "no-wait", false, "answer 503 at once if the cards are not free")
	return command
}

func (a *app) serveGate(command *cobra.Command, options gate.Options) error {
	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	options.Client, options.Runtime = a.Client, a.Config.Runtime
	options.To = cmp.Or(options.To, options.Runtime.Ollama)
	if len(options.Cards) == 0 {
		options.Cards = options.Runtime.Cards
	}
	server, err := gate.Listen(ctx, options)
	if err != nil {
		return err
	}
	if !options.Runtime.Configured() {
		cli.Say("no runtime is configured, so the server's own memory makes its cards busy; the gate takes them all the same, but runs and jobs wait",
			"to tell dibs of the server, set runtime.ollama, or runtime.command and runtime.programs, then:  dibs stop")
	}
	report := served{URL: server.URL()}
	report.Stamp()
	if err := show(a, report, report.URL+"\n"); err != nil {
		return err
	}
	return server.Serve(ctx)
}
