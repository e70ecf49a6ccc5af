package install

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// document edits one part of a JSON file, which may have comments.
type document struct {
	*draft
	project *project
	part    string
}

// step is a member on the way from the root, with the brackets that its value must have.
type step struct{ name, brackets string }

const object, array = "{}", "[]"

func (d document) placeOf(path []step) place {
	pointer := "#"
	for _, s := range path {
		pointer += "/" + s.name
	}
	return place{d.path, pointer}
}

// find follows a path as far as the file has it. depth is the number of steps that it took.
func (d document) find(path []step) (c container, depth int, err error) {
	// The parser wants a line comment to end in a line's end.
	root, err := hujson.Parse([]byte(d.text + "\n"))
	if err != nil {
		return c, 0, fmt.Errorf("it is not valid JSON: %s", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	if root.Value.Kind() != '{' {
		return c, 0, fmt.Errorf("it does not have the form %s", object)
	}
	c = containerOf(d.text, root)
	for _, s := range path {
		i, err := c.member(s.name)
		if i < 0 || err != nil {
			return c, depth, err
		}
		if value := c.items[i].value; byte(value.Value.Kind()) != s.brackets[0] {
			return c, depth, fmt.Errorf("its %q does not have the form %s", s.name, s.brackets)
		}
		c = containerOf(d.text, c.items[i].value)
		depth++
	}
	return c, depth, nil
}

// member returns an index, or -1.
func (c container) member(name string) (int, error) {
	named := func(it item) bool { return it.name == name }
	i := slices.IndexFunc(c.items, named)
	if slices.ContainsFunc(c.items[i+1:], named) {
		return i, fmt.Errorf("it has %q twice", name)
	}
	return i, nil
}

// lookUp returns the container at a path. It has no items if there is none.
func (d document) lookUp(path []step) (container, error) {
	if isBlank(d.text) {
		return container{}, nil
	}
	c, depth, err := d.find(path)
	if depth < len(path) {
		return container{}, err
	}
	return c, err
}

// add puts an item into the container at a path, and makes what is missing on the way.
func (d document) add(path []step, name string, value json.RawMessage) error {
	fresh := isBlank(d.text)
	if fresh {
		if d.existed {
			d.project.note(place{Path: d.path}, d.text)
		}
		d.text = object + lineEndOf(d.text)
	}
	c, depth, err := d.find(path)
	if err != nil {
		return err
	}
	if len(c.items) == 0 && !fresh {
		d.project.note(d.placeOf(path[:depth]), c.inside())
	}
	for _, s := range slices.Backward(path[depth:]) {
		var label string
		if name != "" {
			label = `"` + name + `":`
		}
		name, value = s.name, json.RawMessage(s.brackets[:1]+label+string(value)+s.brackets[1:])
	}
	d.set(c.with(name, value), d.part)
	return nil
}

// remove takes out item i of the container at a path, and then whatever was made only to hold it.
func (d document) remove(path []step, i int) error {
	c, _, err := d.find(path)
	if err != nil {
		return err
	}
	d.set(c.without(i), d.part)
	c, _, err = d.find(path)
	if err != nil || len(c.items) > 0 {
		return err
	}

	inside, found := d.project.take(d.placeOf(path))
	switch {
	case !isBlank(c.inside()):
		return nil
	case found && isBlank(inside):
		d.text = c.withInside(inside)
		return nil
	case len(path) > 0:
		return d.removeMember(path[:len(path)-1], path[len(path)-1].name)
	case isBlank(d.text[:c.open] + d.text[c.shut+1:]):
		d.text, found = d.project.take(place{Path: d.path})
		d.gone = !found
	}
	return nil
}

func (d document) removeMember(path []step, name string) error {
	c, err := d.lookUp(path)
	if err != nil {
		return err
	}
	i, err := c.member(name)
	if i < 0 || err != nil {
		return err
	}
	return d.remove(path, i)
}

// decodeExactly fails on a field that T does not have.
func decodeExactly[T any](v hujson.Value) (result T, err error) {
	v = v.Clone()
	v.Standardize()
	decoder := json.NewDecoder(bytes.NewReader(v.Pack()))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&result)
	return result, err
}
