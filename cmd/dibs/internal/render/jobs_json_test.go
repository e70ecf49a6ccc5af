package render_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func TestJobsOneAtATimeAreTheSameJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		page := protocol.Jobs{Jobs: []protocol.Job{}, More: rapid.Bool().Draw(t, "more"), Notice: rapid.String().Draw(t, "notice")}
		page.Stamp()
		var whole, pieces strings.Builder
		list := render.NewJobsJSON(&pieces)
		for _, note := range rapid.SliceOfN(rapid.String(), 0, 3).Draw(t, "notes") {
			job := protocol.Job{Note: note}
			page.Jobs = append(page.Jobs, job)
			if err := list.Add(job); err != nil {
				t.Fatal(err)
			}
		}
		if list.End(page) != nil || render.JSON(&whole, page) != nil || whole.String() != pieces.String() {
			t.Fatalf("got %s, want %s", &pieces, &whole)
		}
	})
}
