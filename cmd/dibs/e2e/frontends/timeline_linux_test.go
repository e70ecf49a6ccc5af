package frontends

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/client"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// plantMany writes many records to a transaction.
func plantMany[Record any](b *harness.Box, records []Record, key func(Record) string) {
	b.T.Helper()
	etcd := b.Etcd(b.Credentials())
	for chunk := range slices.Chunk(records, 32) {
		var puts []clientv3.Op
		for _, record := range chunk {
			value, err := json.Marshal(record)
			harness.Must(b.T, err)
			puts = append(puts, clientv3.OpPut(key(record), string(value)))
		}
		_, err := etcd.Txn(b.T.Context()).Then(puts...).Commit()
		harness.Must(b.T, err)
	}
}

func historyKey(e lease.Ending) string {
	return fmt.Sprintf("/dibs/history/%020d-%s", e.At.UnixNano(), e.Hold.ID)
}

func sheetKey(s lease.Sheet) string {
	box, _, _ := strings.Cut(s.Cards[0].Card, "/")
	return fmt.Sprintf("/dibs/sheet/%012d-%s", s.From.Unix(), box)
}

// steadySheet has an hour that began so long ago, with the same figures throughout.
func steadySheet(ago time.Duration, utilization, memory byte, cards ...string) lease.Sheet {
	marks := func(percent byte) []byte {
		return bytes.Repeat([]byte{percent}, int(lease.SheetLength/lease.MarkLength))
	}
	sheet := lease.Sheet{From: time.Now().Add(-ago).Truncate(lease.MarkLength)}
	for _, card := range cards {
		sheet.Cards = append(sheet.Cards, lease.CardMarks{Card: card, Utilization: marks(utilization), Memory: marks(memory)})
	}
	return sheet
}

func TestLoadOfAHeldCardReachesTheLabAndOutlastsARestart(t *testing.T) {
	atlas := harness.NewProbedBox(t, harness.LabTTL).Sibling("atlas").Found()
	borg := atlas.Sibling("borg").Join(atlas)
	atlas.Utilizes(0, 85)
	plantMany(atlas, []lease.Sheet{steadySheet(9*24*time.Hour, 1, 1, "gone/0")}, sheetKey)
	// measured lists the utilisation of each card in the last of so many days.
	measured := func(days time.Duration) string {
		query := protocol.ChartQuery{Since: time.Now().Add(-days * 24 * time.Hour), Detail: 10, LoadSteps: 1}
		chart, err := client.New(client.Options{Home: atlas.Home}).Chart(t.Context(), query)
		harness.Must(t, err)
		var cards []string
		for _, card := range chart.Cards {
			if len(card.Load) > 0 && card.Load[0].Utilization != nil {
				cards = append(cards, fmt.Sprint(card.Card, "=", *card.Load[0].Utilization))
			}
		}
		return strings.Join(cards, " ")
	}
	atlas.Status()
	harness.Equal(t, "the load of an idle lab", measured(10), "gone/0=1")

	borg.Reserve("--gpu", "0", "--for", "1h")
	atlas.Await("the load has been saved, and the old one deleted", func() bool { return measured(10) == "borg/0=0 borg/1=85" })
	borg.Crash()
	atlas.Dibs(0, "stop")
	atlas.Serve()
	harness.Equal(t, "the load after a restart", measured(1), "borg/0=0 borg/1=85")
}
