package install

import (
	"encoding/json"
	"slices"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/hook"
)

// record is the content of config.InstallsFile.
type record struct {
	Projects []project `json:"projects"`
}

type project struct {
	Folder    string         `json:"folder"`
	Harnesses []hook.Harness `json:"agents"`
	// Found is what uninstall must leave although it looks like install's work, such as a file that was empty before.
	Found []finding `json:"found,omitempty"`
}

// place is a folder, a file, or the value at a JSON pointer in a file.
type place struct {
	Path    string `json:"path"`
	Pointer string `json:"pointer,omitempty"`
}

type finding struct {
	place
	// Text is the white space that the file or the brackets held.
	Text string `json:"text,omitempty"`
}

func (r *record) project(folder string) *project {
	for i, p := range r.Projects {
		if p.Folder == folder {
			return &r.Projects[i]
		}
	}
	r.Projects = append(r.Projects, project{Folder: folder})
	return &r.Projects[len(r.Projects)-1]
}

func (r *record) writeTo(d *draft) error {
	r.Projects = slices.DeleteFunc(r.Projects, func(p project) bool { return len(p.Harnesses) == 0 })
	text, err := json.MarshalIndent(r, "", "  ")
	d.text = string(text) + "\n"
	d.gone = len(r.Projects) == 0
	return err
}

func (p *project) note(at place, text string) {
	p.take(at)
	p.Found = append(p.Found, finding{at, text})
}

// take returns what was found at a place, and forgets it.
func (p *project) take(at place) (text string, found bool) {
	for i, f := range p.Found {
		if f.place == at {
			p.Found = slices.Delete(p.Found, i, i+1)
			return f.Text, true
		}
	}
	return "", false
}

func (p *project) found(at place) bool {
	return slices.ContainsFunc(p.Found, func(f finding) bool { return f.place == at })
}
