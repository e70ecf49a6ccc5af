package install

import (
	"encoding/json"
	"slices"
)

const serverPart = "MCP server"

// server is a harness's entry for an MCP server.
type server struct {
	Command string      `json:"command"      toml:"command"`
	Args    []string    `json:"args"         toml:"args"`
	Env     Environment `json:"env,omitzero" toml:"env,inline,omitempty"`
}

var (
	serverArgs = []string{"mcp", "--brief"}
	serverPath = []step{{"mcpServers", object}}
)

func (l Launch) server() server { return server{Command: l.Program, Args: serverArgs, Env: l.Env} }

func (s server) same(other server) bool {
	return s.Command == other.Command && s.Env == other.Env && slices.Equal(s.Args, other.Args)
}

func (s *setup) sayServerIsKept(d *draft) {
	s.say("the dibs server in %s is your own, and stays as it is; the arguments for short results are: mcp --brief", d.path)
}

// serverIn finds the entry. i is -1 if there is none, and ours is nil unless it is as install writes it.
func (s *setup) serverIn(d document) (c container, i int, ours *server, err error) {
	c, err = d.lookUp(serverPath)
	if err != nil {
		return c, -1, nil, err
	}
	i, err = c.member("dibs")
	if i < 0 || err != nil {
		return c, i, nil, err
	}
	entry, mismatch := decodeExactly[server](c.items[i].value)
	if mismatch == nil && slices.Equal(entry.Args, serverArgs) && !s.project.found(serverPlace(d.draft)) {
		ours = &entry
	}
	return c, i, ours, nil
}

func serverPlace(d *draft) place { return place{d.path, "#/mcpServers/dibs"} }

func (s *setup) addServer(file *draft) error {
	if s.serverIsTOML() {
		return s.addTOMLServer(file)
	}
	d := document{file, s.project, serverPart}
	entry, err := json.Marshal(s.Launch.server())
	if err != nil {
		return err
	}
	c, i, ours, err := s.serverIn(d)
	switch {
	case err != nil:
		return err
	case i < 0:
		s.project.take(serverPlace(file))
		return d.add(serverPath, "dibs", entry)
	case ours == nil || !s.again:
		s.project.note(serverPlace(file), "")
		s.sayServerIsKept(file)
	case !ours.same(s.Launch.server()):
		d.set(c.replacing(i, entry), serverPart)
	}
	return nil
}

func (s *setup) removeServer(file *draft) error {
	if s.serverIsTOML() {
		return s.removeTOMLServer(file)
	}
	d := document{file, s.project, serverPart}
	_, i, ours, err := s.serverIn(d)
	s.project.take(serverPlace(file))
	switch {
	case err != nil || i < 0:
		return err
	case ours == nil || !s.again:
		s.say("the dibs server in %s is your own, and stays", file.path)
		return nil
	}
	return d.remove(serverPath, i)
}
