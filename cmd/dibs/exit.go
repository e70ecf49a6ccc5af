package main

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
	exitFailed       = 1
	exitUsage        = 2
	exitCannotDecide = 69
	exitNotNow       = 75
	exitProtocol     = 76
	exitNotAllowed   = 77
)

// exitError ends dibs with a code of its own. With no cause, nothing is printed.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }
func (e exitError) Unwrap() error { return e.cause }

func exitCodeOf(code protocol.Code) int {
	switch code {
	case protocol.InvalidRequest, protocol.Impossible:
		return exitUsage
	case protocol.Unavailable:
		return exitCannotDecide
	case protocol.Busy, protocol.QueueFull, protocol.StillRunning, protocol.HostUpgradeDrainRequired, protocol.HostUpgradeRollbackUnsafe:
		return exitNotNow
	case protocol.ProtocolMismatch, protocol.IncompatibleProtocol, protocol.UnknownRoute:
		return exitProtocol
	case protocol.NotAllowed:
		return exitNotAllowed
	default:
		return exitFailed
	}
}

// finish reports err, and returns the exit code for it.
func (a *app) finish(command *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	exit, own := errors.AsType[exitError](err)
	if own && exit.cause == nil {
		return exit.code
	}
	failure := protocol.Failure{Error: protocol.AsError(err, protocol.Failed)}
	if !a.parsed {
		failure.Error = usage("%s", strings.Join(strings.Fields(err.Error()), " ")).With(fmt.Sprintf("for help:  %s --help", command.CommandPath()))
		// Parsing stopped at the mistake, so it may not have reached the flag.
		a.json = slices.Contains(os.Args[:slices.Index(append(slices.Clone(os.Args), "--"), "--")], "--json")
	}
	say(failure.Error.Message, failure.Error.Remedies...)
	if a.json {
		failure.Stamp()
		_ = render.JSON(os.Stdout, failure) // stderr has it too
	}
	if own {
		return exit.code
	}
	return exitCodeOf(failure.Error.Code)
}
