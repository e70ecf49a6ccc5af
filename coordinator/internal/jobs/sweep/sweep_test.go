package sweep_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/internal/jobs/sweep"
)

func TestLedgerAgreesWithOneThatIsReadAfresh(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		size := 1 + random.IntN(30)
		data := make([]byte, size*sweep.MarkSize)
		ledger := sweep.NewLedger(data)
		for range random.IntN(2 * size) {
			ledger.Set(random.IntN(size), sweep.Mark{Stage: sweep.Issued + sweep.Stage(random.IntN(int(sweep.Lost)))})
			fresh := sweep.NewLedger(slices.Clone(data))
			got := fmt.Sprint(ledger.Counts(), ledger.Issued(), ledger.Next(), slices.Collect(ledger.Pending()))
			if want := fmt.Sprint(fresh.Counts(), fresh.Issued(), fresh.Next(), slices.Collect(fresh.Pending())); got != want || ledger.Counts().Total() != size {
				t.Fatalf("the ledger has %s, and its bytes %s", got, want)
			}
		}

		// A retry never repeats a success, and gives a new attempt only to a task that has had one.
		bytes, count := ledger.Renewed(func(int) bool { return true }, true)
		renewed := sweep.NewLedger(bytes)
		for index := range size {
			want := ledger.At(index)
			switch want.Stage {
			case sweep.Issued, sweep.Succeeded:
			case sweep.Pending, sweep.Skipped:
				want.Stage, count = sweep.Pending, count-1
			default:
				want.Stage, want.Serial, count = sweep.Pending, 1, count-1
			}
			if renewed.At(index) != want {
				t.Fatalf("a retry made %v of %v, want %v", renewed.At(index), ledger.At(index), want)
			}
		}
		if count != 0 {
			t.Fatalf("the count of renewed tasks is off by %d", count)
		}
	}
}

func TestAnyEntriesComeBackAndAShortFileIsDamaged(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 300 {
		lines := make([]string, 1+random.IntN(20))
		for i := range lines {
			lines[i] = fmt.Sprintln(random.IntN(1 << random.IntN(30)))
		}
		packed := sweep.PackEntries([]byte(strings.Join(lines, "")))
		read := func(at, size int64) ([]byte, error) {
			end := min(at+size, int64(len(packed)))
			return packed[min(at, end):end], nil
		}
		from := random.IntN(len(lines))
		count := 1 + random.IntN(len(lines)-from)
		if got, err := sweep.ReadEntries(read, from, count); err != nil || string(got) != strings.Join(lines[from:from+count], "") {
			t.Fatalf("%d lines from %d of %q are %q, %v", count, from, lines, got, err)
		}
		packed = packed[:random.IntN(len(packed))]
		if _, err := sweep.ReadEntries(read, 0, len(lines)); !errors.Is(err, sweep.ErrDamaged) {
			t.Fatalf("a short file gave %v", err)
		}
	}
}
