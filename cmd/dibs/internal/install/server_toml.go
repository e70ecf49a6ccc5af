package install

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

var tomlMarkers = markers{begin: "# dibs: begin", end: "# dibs: end"}

type codexConfig[Entry any] struct {
	Servers struct {
		Dibs *Entry `toml:"dibs"`
	} `toml:"mcp_servers"`
}

func (s *setup) serverIsTOML() bool { return filepath.Ext(s.layout.serverFile) == ".toml" }

func hasTOMLServer(text string) (bool, error) {
	var config codexConfig[struct{}]
	err := toml.Unmarshal([]byte(text), &config)
	if mistake, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := mistake.Position()
		err = fmt.Errorf("line %d: %w", line, err)
	}
	return config.Servers.Dibs != nil, err
}

// tomlServerIn finds the block. own says that the file has an entry that a person or Codex has written, or added to.
func tomlServerIn(text string) (b block, own bool, err error) {
	present, err := hasTOMLServer(text)
	if err != nil {
		return b, false, fmt.Errorf("it is not valid TOML: %w", err)
	}
	b, err = tomlMarkers.split(text)
	if err != nil || b.own == "" {
		return b, present, err
	}
	// Keys that follow the block belong to its table, up to the next header.
	keys, _, _ := strings.Cut("\n"+b.after, "\n[")
	var config codexConfig[server]
	mismatch := toml.NewDecoder(strings.NewReader(b.own + keys)).DisallowUnknownFields().Decode(&config)
	if mismatch != nil || config.Servers.Dibs == nil || !slices.Equal(config.Servers.Dibs.Args, serverArgs) {
		return b, true, nil
	}
	elsewhere, mismatch := hasTOMLServer(b.without())
	return b, elsewhere || mismatch != nil, nil
}

func (s *setup) addTOMLServer(d *draft) error {
	b, own, err := tomlServerIn(d.text)
	if err != nil {
		return err
	}
	if own {
		s.sayServerIsKept(d)
		return nil
	}
	keys, err := toml.Marshal(s.Launch.server())
	if err != nil {
		return err
	}
	s.putBlock(d, b, tomlMarkers.begin+"\n[mcp_servers.dibs]\n"+string(keys)+tomlMarkers.end+"\n", serverPart)
	// That fails if mcp_servers is an inline table.
	if _, err := hasTOMLServer(d.text); err != nil {
		return fmt.Errorf("a table [mcp_servers.dibs] cannot be added to it: %w", err)
	}
	return nil
}

func (s *setup) removeTOMLServer(d *draft) error {
	b, own, err := tomlServerIn(d.text)
	switch {
	case err != nil:
		return err
	case own:
		s.say("the dibs server in %s is your own, and stays", d.path)
	case b.own != "":
		s.removeBlock(d, b, serverPart)
	}
	return nil
}
