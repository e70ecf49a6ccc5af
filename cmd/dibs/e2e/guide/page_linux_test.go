package guide

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

var codeBlock = regexp.MustCompile("(?ms)^```\\w*\n(.*?)^```$")

// standIn plays python and jupyter. It prints how it was called, and on which cards.
const standIn = `#!/bin/sh
echo "${0##*/} $* on [$CUDA_VISIBLE_DEVICES]"
`

func readPage(t testing.TB) string {
	t.Helper()
	page, err := os.ReadFile("../../../../docs/guide.md")
	harness.Must(t, err)
	return string(page)
}

// section hands out the code blocks under one heading, in their order.
type section struct {
	t      *testing.T
	blocks []string
}

// newSection fails the test if it ends without having taken every block.
func newSection(t *testing.T, heading string) *section {
	t.Helper()
	_, text, _ := strings.Cut(readPage(t), "\n## "+heading+"\n")
	text, _, _ = strings.Cut(text, "\n## ")
	s := &section{t: t}
	for _, match := range codeBlock.FindAllStringSubmatch(text, -1) {
		s.blocks = append(s.blocks, match[1])
	}
	t.Cleanup(func() {
		if len(s.blocks) > 0 && !t.Failed() && !t.Skipped() {
			t.Errorf("no test runs these blocks of %q:\n%s", heading, strings.Join(s.blocks, "\n"))
		}
	})
	return s
}

// next returns the next block. Each pair of fillIns is a placeholder and its value.
func (s *section) next(fillIns ...string) string {
	s.t.Helper()
	if len(s.blocks) == 0 {
		s.t.Fatal("the section has no further code block")
	}
	block := s.blocks[0]
	s.blocks = s.blocks[1:]
	return strings.NewReplacer(fillIns...).Replace(block)
}

// newBox makes a box with two cards, and the programs that the guide calls.
func newBox(t *testing.T) *harness.Box {
	t.Helper()
	b := harness.NewBox(t, "DIBS_CARDS=2")
	b.Write("bin/python", standIn)
	b.Write("bin/jupyter", standIn)
	// What needs root would change this machine, so it is only parsed.
	b.Write("bin/sudo", "#!/bin/sh\nexec \"$@\" --help\n")
	return b.With("HOME="+b.Dir, "PATH="+b.Path("bin")+":"+b.Variable("PATH"))
}
