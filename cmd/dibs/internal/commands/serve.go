package commands

import (
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/keeper"
	_ "github.com/dibs-gpu/dibs/cmd/dibs/internal/noproxy" // for the coordinator's etcd
	"github.com/dibs-gpu/dibs/coordinator"
)

func (a *app) serveCommand() *cobra.Command {
	var detach, detached, service bool
	command := &cobra.Command{
		Use:   "serve [--detach]",
		Short: "Run this box's coordinator",
		Long: `Run this box's coordinator, with its log on stderr.

Most people never need this: the first command that needs a coordinator starts one.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			report := func(error) {}
			if detached {
				var once sync.Once
				report = func(cause error) { once.Do(func() { coordinator.ReportStart(cause) }) }
			}
			if err = a.SetUp(command); err == nil && detach {
				return a.detach(command)
			} else if err == nil {
				err = a.serve(command, service, report)
			}
			report(err)
			return err
		},
	}
	flags := command.Flags()
	flags.BoolVar(&detach, "detach", false, "start it in the background, unless one runs, and return once it serves")
	flags.BoolVar(&service, "service", false, "be the system service, as root: see dibs service install")
	flags.Var(new(cli.Number), "cards", "declare `N` cards, and probe nothing")
	flags.String("box", "", "the `NAME` that the box takes at its first start")
	flags.BoolVar(&detached, "detached", false, "this is the process that --detach started")
	flags.Lookup("detached").Hidden = true
	return command
}

func (a *app) detach(command *cobra.Command) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.Command(self, "serve", "--detached")
	command.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name != "detach" {
			child.Args = append(child.Args, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return coordinator.Detach(command.Context(), a.Config, child)
}

func (a *app) serve(command *cobra.Command, service bool, report func(error)) error {
	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	self, err := os.Executable()
	// This very build, even after an upgrade has replaced its file, and even for a user who cannot reach that.
	if runtime.GOOS == "linux" {
		self = "/proc/self/exe"
	} else if err != nil {
		return err
	}
	// With these in hand, it outlasts a time in which jobs have used up a limit on tasks.
	keeper.ReserveThreads(12)
	return coordinator.Serve(ctx, coordinator.Options{
		Config:  a.Config,
		Release: a.release(),
		Keeper:  self,
		Log:     slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: a.Config.LogLevel})),
		Service: service,
		Ready: func() {
			report(nil)
			_, _ = daemon.SdNotify(true, daemon.SdNotifyReady) // it does nothing unless systemd is listening
		},
		Fatal: func(cause error) {
			report(cause)
			os.Exit(a.Finish(command, cause))
		},
	})
}
