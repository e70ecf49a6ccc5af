//go:build man

package main

import (
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// With the tag man, the program writes its manual pages into a folder and does nothing else. So no real dibs carries a Markdown parser.
func init() {
	root := new(app).root()
	root.DisableAutoGenTag = true
	literal(root)
	if err := doc.GenManTree(root, &doc.GenManHeader{Source: "dibs " + release(), Manual: "dibs manual"}, os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// literal keeps the lines of a description that are indented as they are. Markdown needs four spaces for that.
func literal(command *cobra.Command) {
	command.Long = strings.ReplaceAll(command.Long, "\n  ", "\n    ")
	for _, child := range command.Commands() {
		literal(child)
	}
}
