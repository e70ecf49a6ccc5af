package config

import (
	"fmt"
	"os"
	"path/filepath"
)

// Agents are the settings for coding agents that share a user.
type Agents struct {
	// Guard keeps a lane from acting on another lane's work, unless it forces that.
	Guard bool
	// GPUCommands are patterns of the commands that the hook refuses outside a hold, beside those that it knows.
	GPUCommands []string
}

func (a *Agents) settings() []setting {
	return []setting{
		{key: "lanes.guard", optional: true, parse: into(&a.Guard, parseSwitch)},
		{key: "agents.gpu_commands", list: true, parse: into(&a.GPUCommands, parseList)},
	}
}

// InstallsFile lists the agents that dibs agent install has set up. While it exists, lanes.guard defaults to on.
// The key is not written into the config instead, because an older dibs that shares the home folder would refuse it.
func InstallsFile(home string) (string, error) {
	const name = "agents.json"
	if home != "" {
		return filepath.Join(home, name), nil
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("cannot find your config folder: %w", err)
	}
	return filepath.Join(dir, "dibs", name), nil
}

func anyInstalled(home string) bool {
	path, err := InstallsFile(home)
	if err == nil {
		_, err = os.Stat(path)
	}
	return err == nil
}
