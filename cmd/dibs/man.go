//go:build man

package main

import (
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/commands"
)

// With the tag man, the program writes its manual pages into a folder and does nothing else. So no real dibs carries a Markdown parser.
func init() {
	root := commands.Root(version)
	root.DisableAutoGenTag = true
	root.Long += "\n\nThe manual, with exit codes, variables and files, is in /usr/share/doc/dibs, or in docs beside the program."
	literal(root)
	if err := doc.GenManTree(root, &doc.GenManHeader{Source: "dibs", Manual: "dibs " + root.Version}, os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// literal keeps the lines of a description that are indented as they are. Markdown needs four spaces for that.
func literal(command *cobra.Command) {
	command.Long = strings.ReplaceAll(command.Long, "\n  ", "\n    ")
	// The pages show a flag's default where --help shows the name of its value.
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if name, usage := pflag.UnquoteUsage(flag); name != "" {
			flag.DefValue, flag.Usage = name, usage
		}
	})
	for _, child := range command.Commands() {
		literal(child)
	}
}
