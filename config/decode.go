package config

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// section is a file, or a part of one, as viper takes it. Left to read a file by itself, viper would drop some settings without a word.
type section = map[string]any

func decodeYAML(file io.Reader) (keys section, err error) {
	for documents := yaml.NewDecoder(file); ; {
		var next section
		switch err := documents.Decode(&next); {
		case errors.Is(err, io.EOF):
			return keys, nil
		case err != nil:
			return nil, err
		case len(keys) == 0:
			keys = next
		case len(next) > 0:
			return nil, errors.New("it has settings on both sides of a line of ---; remove that line")
		}
	}
}

func decodeTOML(file io.Reader) (keys section, err error) {
	err = toml.NewDecoder(file).Decode(&keys)
	if mistake, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := mistake.Position()
		err = fmt.Errorf("line %d: %w", line, err)
	}
	return keys, err
}

// checkSpellings refuses a key that is given twice: in other capitals, or once with a dot and once in its section.
func checkSpellings(keys section, prefix string, seen map[string]bool) error {
	for name, value := range keys {
		key := prefix + strings.ToLower(name)
		if seen[key] {
			return fmt.Errorf("it has the key %q twice, in two spellings; keep one", key)
		}
		seen[key] = true
		var err error
		switch value := value.(type) {
		case section:
			err = checkSpellings(value, key+".", seen)
		case []any:
			for i, item := range value {
				record, _ := item.(section)
				err = errors.Join(err, checkSpellings(record, fmt.Sprintf("%s.%d.", key, i+1), seen))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
