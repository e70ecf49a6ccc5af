package report

import (
	"encoding/json"
	"flag"
	"testing"

	"pgregory.net/rapid"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func TestSieveLosesNoJobThatASearchFinds(t *testing.T) {
	_ = flag.Set("rapid.seed", "1")
	letters := rapid.RuneFrom([]rune("aAéÉİ<&\"\\/ \u2028"))
	text := rapid.StringOfN(letters, 0, 4, -1)
	rapid.Check(t, func(t *rapid.T) {
		r := lease.Request{Kind: lease.JobKind, User: lease.User{Name: text.Draw(t, "user")}, Lane: text.Draw(t, "lane"), Note: text.Draw(t, "note")}
		card := lease.Card{BoxName: text.Draw(t, "box"), Index: "0"}
		job := lease.Job{Hold: lease.Hold{Request: r, Cards: []lease.Card{card}}, State: lease.Failed}
		search := rapid.SampledFrom([]string{r.Lane, r.Note, card.ID(), "failed " + r.User.Name}).Draw(t, "search")
		page := jobsPage{JobsQuery: protocol.JobsQuery{Words: protocol.ParseWords(search), Lane: r.Lane}}
		record, err := json.Marshal(job)
		if err != nil || !page.selects(job.State, &r, card) || !page.sieve()(record) {
			t.Fatalf("%q misses %s: %v", search, record, err)
		}
	})
}
