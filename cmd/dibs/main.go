// Command dibs shares GPUs between people and coding agents.
package main

import "github.com/dibs-gpu/dibs/cmd/dibs/internal/commands"

// version is set by the release command.
var version string

func main() { commands.Main(version) }
