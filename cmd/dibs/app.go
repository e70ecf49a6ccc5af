package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// app is one invocation of dibs.
type app struct {
	json bool
	// parsed is set once the command line has been accepted. Any error before that is one of usage.
	parsed bool

	config config.Config
	client *client.Client
}

// setUp reads the config and makes the client. Nothing is sent yet.
func (a *app) setUp(command *cobra.Command) (err error) {
	if a.config, err = config.Load(command.Flags()); err != nil {
		return protocol.Errorf(protocol.InvalidRequest, "%w", err)
	}
	self, err := os.Executable()
	a.client = client.New(client.Options{Home: a.config.Home, Program: self, NoAutostart: !a.config.Autostart, Notice: func(message string) { say(message) }})
	return err
}

// action wraps the work of a command that needs the config and the client.
func (a *app) action(work func(command *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := a.setUp(command); err != nil {
			return err
		}
		return work(command, args)
	}
}

func say(message string, remedies ...string) {
	fmt.Fprint(os.Stderr, render.Message(message, remedies...))
}

// show prints a report on stdout: as JSON if that was asked for, and else as page.
func show[Report any](a *app, report Report, page string) error {
	if a.json {
		return render.JSON(os.Stdout, report)
	}
	_, err := os.Stdout.WriteString(page)
	return err
}

func style() render.Style { return render.StyleFor(os.Stdout) }

func usage(format string, args ...any) *protocol.Error {
	return protocol.Errorf(protocol.InvalidRequest, format, args...)
}
