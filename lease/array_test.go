package lease_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/dibs-gpu/dibs/lease"
)

func TestEachTaskHasItsOwnNumberAndItsOwnPointOfTheGrid(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 400 {
		var array lease.Array
		var size int
		if round%2 == 0 {
			for _, hundred := range random.Perm(4)[:1+random.IntN(4)] {
				r := lease.Range{First: hundred*100 + random.IntN(50), Last: hundred*100 + 50 + random.IntN(50), Step: 1 + random.IntN(9)}
				for n := r.First; n <= r.Last; n += r.Step {
					size++
				}
				array.Ranges = append(array.Ranges, r)
			}
		} else {
			array.Entries = 1 + random.IntN(4)
			size = array.Entries
			for i := range random.IntN(4) {
				values := []string{"a", "b", "c"}[random.IntN(3):]
				array.Params, size = append(array.Params, lease.Param{Name: fmt.Sprint("p", i), Values: values}), size*len(values)
			}
		}
		points := map[string]bool{}
		for index := range array.Size() {
			task := array.Task(index, fmt.Sprint(array.Line(index)))
			if back, found := array.Index(task.Number); !found || back != index {
				t.Fatalf("in %v, task %d of index %d is at %d", array, task.Number, index, back)
			}
			points[fmt.Sprint(task.Entry, task.Values)] = true
		}
		if len(points) != size {
			t.Fatalf("%v has %d different tasks, want %d", array, len(points), size)
		}
	}
}

func TestValueIsNotSearchedForPlaceholders(t *testing.T) {
	task := lease.Task{Number: 7, Entry: "{lr}", Values: []lease.Value{{Name: "lr", Value: "{task}"}}}
	if got := fmt.Sprint(task.Fill([]string{"{entry}", "--lr={lr}", "{{task}}", "{x}"})); got != "[{lr} --lr={task} {7} {x}]" {
		t.Fatalf("the command is %s", got)
	}
}
