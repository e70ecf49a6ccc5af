package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// section is a file, or a part of one, as viper takes it. Left to read a file by itself, viper would drop some settings without a word.
type section = map[string]any

func decodeYAML(file io.Reader) (keys section, err error) {
	for documents := yaml.NewDecoder(file); ; {
		next, err := decodeDocument(documents)
		switch {
		case errors.Is(err, io.EOF):
			return keys, nil
		case err != nil:
			return nil, errors.New(yamlWords.Replace(err.Error()))
		case len(keys) == 0:
			keys = next
		case len(next) > 0:
			return nil, errors.New("it has settings on both sides of a line of ---; remove that line")
		}
	}
}

func decodeDocument(documents *yaml.Decoder) (keys section, err error) {
	var document yaml.Node
	if err := documents.Decode(&document); err != nil {
		return nil, err
	}
	if top := document.Content[0]; top.Kind != yaml.MappingNode && top.Tag != "!!null" {
		return nil, fmt.Errorf("line %d: each setting is written as key: value, with a space after the colon", top.Line)
	}
	if err := tidy(&document); err != nil {
		return nil, err
	}
	err = document.Decode(&keys)
	return keys, err
}

var padded = regexp.MustCompile(`^0\d+$`)

// tidy keeps YAML from reading 010 as 8, and refuses a key that is not text.
func tidy(node *yaml.Node) (err error) {
	if node.Kind == yaml.ScalarNode && padded.MatchString(node.Value) {
		node.Tag = "!!str"
	}
	for i, inner := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && inner.Kind != yaml.ScalarNode {
			return fmt.Errorf("line %d: a key must be a word; put a value that begins with { in quotes", inner.Line)
		}
		err = cmp.Or(err, tidy(inner))
	}
	return err
}

// otherSpace is a space other than the plain one, as pasted from a page or a chat.
const otherSpace = `([\x{a0}\x{2000}-\x{200b}\x{202f}\x{2060}\x{3000}])`

var (
	// oddSpace matches one outside a comment. It may be why a setting is refused.
	oddSpace = regexp.MustCompile(`^[^#]*?` + otherSpace)
	// spoiledComment matches one outside quotes that makes a comment part of a value.
	spoiledComment = regexp.MustCompile(`^[^#"']*[^\s#"'] *` + otherSpace + `#`)
)

// checkSpaces names the first line that has such a space.
func checkSpaces(pattern *regexp.Regexp, text string) error {
	for i, line := range strings.Split(text, "\n") {
		if parts := pattern.FindStringSubmatch(line); parts != nil {
			return fmt.Errorf("line %d has a no-break space or the like (%U), as pasted text often does; replace it with a plain space", i+1, []rune(parts[1])[0])
		}
	}
	return nil
}

var yamlWords = strings.NewReplacer("yaml: unmarshal errors:\n  ", "", "yaml: ", "", "\n  ", "; ",
	"found character that cannot start any token", "it has a tab, or a character such as ` or @, where none may be; indent with spaces, and put odd values in quotes")

func decodeTOML(file io.Reader) (keys section, err error) {
	err = toml.NewDecoder(file).Decode(&keys)
	if mistake, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := mistake.Position()
		err = fmt.Errorf("line %d: %s", line, strings.TrimPrefix(err.Error(), "toml: "))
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
