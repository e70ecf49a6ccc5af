package render

import (
	"bufio"
	"cmp"
	"io"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// JobsJSON writes what JSON would of a protocol.Jobs, one job at a time.
type JobsJSON struct {
	out   *bufio.Writer
	begun bool
}

// NewJobsJSON writes nothing yet.
func NewJobsJSON(w io.Writer) *JobsJSON { return &JobsJSON{out: bufio.NewWriterSize(w, 64<<10)} }

// around returns what comes before and after the jobs of a page.
func around(page protocol.Jobs) (before, after string) {
	var text strings.Builder
	page.Jobs = []protocol.Job{}
	page.Stamp()
	_ = JSON(&text, page) // it has only plain fields
	before, after, _ = strings.Cut(text.String(), "[")
	return before + "[", after
}

// Add writes the next job.
func (l *JobsJSON) Add(job protocol.Job) error {
	var text strings.Builder
	separator := ","
	if !l.begun {
		separator, _ = around(protocol.Jobs{})
		l.begun = true
	}
	if err := JSON(&text, job); err != nil {
		return err
	}
	_, err := l.out.WriteString(separator + strings.TrimSuffix(text.String(), "\n"))
	return err
}

// End writes the page's other fields.
func (l *JobsJSON) End(page protocol.Jobs) error {
	before, after := around(page)
	if l.begun {
		before = ""
	}
	_, err := l.out.WriteString(before + after)
	return cmp.Or(err, l.out.Flush())
}
