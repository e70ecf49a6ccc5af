package commands

import (
	"os"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
)

// app has a method for each command.
type app struct {
	cli.App
	version string
}

// show prints a report on stdout: as JSON if that was asked for, and else as page.
func show[Report any](a *app, report Report, page string) error {
	if a.JSON {
		return render.JSON(os.Stdout, report)
	}
	_, err := os.Stdout.WriteString(page)
	return err
}

func style() render.Style { return render.StyleFor(os.Stdout) }
