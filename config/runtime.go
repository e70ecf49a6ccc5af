package config

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"
)

// Runtime describes a model runtime that lanes share, such as Ollama.
type Runtime struct {
	// Ollama is its URL. Command prints the loaded models of any other runtime, one a line.
	Ollama, Command string
	// Programs are its processes, which do not make a card busy, and Cards the cards that it uses, or none for all.
	Programs, Cards []string
	// Unload has its models unloaded between holders, by Ollama's API or by UnloadCommand.
	Unload        bool
	UnloadCommand string
}

// Configured reports whether there is a runtime to ask.
func (r Runtime) Configured() bool { return r.Ollama != "" || r.Command != "" }

// Uses reports whether the runtime uses a card, given the test for that card's names.
func (r Runtime) Uses(answersTo func(name string) bool) bool {
	return r.Configured() && (len(r.Cards) == 0 || slices.ContainsFunc(r.Cards, answersTo))
}

func (r *Runtime) settings() []setting {
	return []setting{
		{key: "runtime.ollama", verbatim: true, coordinator: true, parse: into(&r.Ollama, parseURL)},
		{key: "runtime.command", verbatim: true, coordinator: true, parse: into(&r.Command, verbatim)},
		{key: "runtime.programs", list: true, coordinator: true, parse: r.parsePrograms},
		{key: "runtime.gpu", list: true, coordinator: true, parse: into(&r.Cards, ParseCards)},
		{key: "runtime.unload_command", verbatim: true, coordinator: true, parse: into(&r.UnloadCommand, verbatim)},
		{key: "runtime.unload", fallback: "false", coordinator: true, parse: r.parseUnload},
	}
}

func (r *Runtime) parsePrograms(text string) (err error) {
	if r.Ollama != "" {
		text = cmp.Or(text, "ollama*")
	}
	if r.Programs, err = parseList(text); len(r.Programs) > 0 && !r.Configured() {
		return errors.New("it needs runtime.ollama or runtime.command")
	}
	return err
}

func (r *Runtime) parseUnload(text string) (err error) {
	if r.Unload, err = parseSwitch(text); r.Unload && (!r.Configured() || r.Command != "" && r.UnloadCommand == "") {
		return errors.New("it needs runtime.ollama, or both runtime.command and runtime.unload_command")
	}
	return err
}

func parseURL(text string) (string, error) {
	if u, err := url.Parse(text); text != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil) {
		return "", errors.New("it is not a URL such as http://127.0.0.1:11434, with no password")
	}
	return strings.TrimRight(text, "/"), nil
}
