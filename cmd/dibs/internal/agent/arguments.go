package agent

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// guesses has, for an argument, the names that models try in its place.
var guesses = map[string][]string{
	"command": {"cmd", "args", "argv", "program"},
	"dir":     {"cwd", "workdir", "working_dir", "directory", "folder"},
	"env":     {"environment", "variables"},
	"for":     {"duration", "time", "ttl", "minutes", "seconds", "timeout", "by"},
	"gpu":     {"card", "cards", "device", "devices", "gpu_id"},
	"gpus":    {"count", "num_gpus", "gpu_count", "n_gpus", "ngpus"},
	"hold":    {"id", "hold_id", "reservation", "reservation_id"},
	"id":      {"key", "name", "job", "job_id"},
	"job":     {"id", "job_id", "jobid", "key", "name"},
	"limit":   {"tail", "lines", "bytes", "max_bytes"},
	"mem":     {"memory", "vram", "gpu_memory"},
	"note":    {"reason", "description", "purpose", "comment"},
	"state":   {"status", "states"},
	"timeout": {"time", "time_limit", "for", "duration"},
	"wait":    {"timeout", "seconds", "timeout_s", "timeout_seconds", "max_wait"},
}

var typeWords = map[string]string{"string": "a string", "integer": "a whole number", "boolean": "true or false", "array": "a list", "object": "an object"}

// checkArguments words the mistakes that the SDK would report in the terms of JSON Schema.
func checkArguments(tool string, schema *jsonschema.Schema, raw json.RawMessage) error {
	// Any JSON value can come here, and the schema says which will do.
	var given map[string]any
	if err := json.Unmarshal(raw, &given); err != nil && len(raw) > 0 {
		return invalid("the arguments must be an object")
	}
	known := slices.Sorted(maps.Keys(schema.Properties))
	for _, name := range slices.Sorted(maps.Keys(given)) {
		property := schema.Properties[name]
		if property == nil {
			return unknownArgument(tool, name, known)
		}
		if resolved, err := property.Resolve(nil); err == nil && resolved.Validate(given[name]) != nil {
			return invalid("%s must be %s", name, expectation(property))
		}
	}
	for _, name := range schema.Required {
		if _, found := given[name]; !found {
			return invalid("%s needs %s, which is %s", tool, name, expectation(schema.Properties[name]))
		}
	}
	return nil
}

func unknownArgument(tool, name string, known []string) error {
	plain := strings.ReplaceAll(strings.ToLower(strings.TrimLeft(name, "-")), "-", "_")
	var meant []string
	for _, right := range known {
		if right == plain || right+"s" == plain || slices.Contains(guesses[right], plain) {
			meant = append(meant, right)
		}
	}
	if len(meant) > 0 {
		return invalid("%s has no argument %.40q; use %s", tool, name, strings.Join(meant, " or "))
	}
	return invalid("%s has no argument %.40q; it takes %s", tool, name, strings.Join(known, ", "))
}

func expectation(property *jsonschema.Schema) string {
	// A list may be null too, which is named first.
	text := typeWords[cmp.Or(property.Type, strings.TrimPrefix(strings.Join(property.Types, ""), "null"))]
	if items := property.Items; items != nil && items.Type != "" {
		text += " of " + items.Type + "s"
	}
	if words := cmp.Or(property.Items, property).Enum; len(words) > 0 {
		list, _ := json.Marshal(words) // they are strings
		text += " out of " + string(list)
	}
	if property.Description != "" {
		text += ": " + property.Description
	}
	return text
}
