package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// The exit codes, after sysexits.h.
const (
	ExitFailed       = 1
	ExitUsage        = 2
	ExitCannotDecide = 69
	ExitNotNow       = 75
	ExitProtocol     = 76
	ExitNotAllowed   = 77
)

// ExitError ends dibs with a code of its own. With no cause, nothing is printed.
type ExitError struct {
	Code  int
	Cause error
}

func (e ExitError) Error() string { return fmt.Sprint(e.Cause) }
func (e ExitError) Unwrap() error { return e.Cause }

// ExitCodeOf is the exit code for an error of the protocol.
func ExitCodeOf(code protocol.Code) int {
	switch code {
	case protocol.InvalidRequest, protocol.Impossible:
		return ExitUsage
	case protocol.Unavailable:
		return ExitCannotDecide
	case protocol.Busy, protocol.QueueFull, protocol.StillRunning, protocol.HostUpgradeDrainRequired, protocol.HostUpgradeRollbackUnsafe:
		return ExitNotNow
	case protocol.ProtocolMismatch, protocol.IncompatibleProtocol, protocol.UnknownRoute:
		return ExitProtocol
	case protocol.NotAllowed:
		return ExitNotAllowed
	default:
		return ExitFailed
	}
}

// Finish reports err, and returns the exit code for it.
func (a *App) Finish(command *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	exit, own := errors.AsType[ExitError](err)
	if own && exit.Cause == nil {
		return exit.Code
	}
	failure := protocol.Failure{Error: protocol.AsError(err, protocol.Failed)}
	if !a.parsed {
		failure.Error = Usage("%s", strings.Join(strings.Fields(err.Error()), " ")).With(fmt.Sprintf("for help:  %s --help", command.CommandPath()))
		// Parsing stopped at the mistake, so it may not have reached the flag.
		a.JSON = slices.Contains(os.Args[:slices.Index(append(slices.Clone(os.Args), "--"), "--")], "--json")
	}
	Say(failure.Error.Message, failure.Error.Remedies...)
	if a.JSON {
		failure.Stamp()
		_ = render.JSON(os.Stdout, failure) // stderr has it too
	}
	if own {
		return exit.Code
	}
	return ExitCodeOf(failure.Error.Code)
}
