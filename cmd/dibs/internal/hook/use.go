package hook

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const allCards = math.MaxInt

// use is the finding that a command needs a GPU.
type use struct {
	// what is a program or a script, and why completes a sentence about it.
	what, why string
	// cards is zero if the command does not say.
	cards int
	// warnings are about what the corrected command cannot mend.
	warnings []string
}

func gpuProgram(name string) *use { return &use{what: name, why: "runs on a GPU"} }

// and adds another command of the same line. u may be nil.
func (u *use) and(other *use) *use {
	if u == nil {
		return other
	}
	u.cards = max(u.cards, other.cards)
	for _, warning := range other.warnings {
		u.warn(warning)
	}
	return u
}

func (u *use) warn(warning string) {
	if !slices.Contains(u.warnings, warning) {
		u.warnings = append(u.warnings, warning)
	}
}

func ownChoice(where string) string {
	return "First stop " + where + " from setting CUDA_VISIBLE_DEVICES: dibs sets it to the cards that you are granted."
}

// jobName is the start of an id that needs no quotes.
func (u *use) jobName() string {
	const longest = 24
	name := strings.TrimSuffix(filepath.Base(u.what), ".py")
	name = strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(name))
	return cmp.Or(strings.Trim(name[:min(len(name), longest)], "-"), "job")
}

// cardsAskedFor reads the number of cards from a launcher's or a server's flags. It is zero if they do not say.
func cardsAskedFor(args []string) int {
	count := flagValue(args, "--nproc-per-node --num-gpus --num-processes --gpus")
	if oneOf(count, "gpu auto all") {
		return allCards
	}
	if ids := cmp.Or(flagValue(args, "--gpu-ids"), flagValue(args, "--include")); strings.Contains(ids, ",") {
		return strings.Count(ids, ",") + 1
	}
	if n := number(count); n > 0 {
		return n
	}
	tensor := number(flagValue(args, "--tensor-parallel-size --tp-size --tp -tp"))
	pipeline := number(flagValue(args, "--pipeline-parallel-size --pp-size -pp"))
	data := number(flagValue(args, "--data-parallel-size --dp-size -dp"))
	if tensor+pipeline+data == 0 {
		return 0
	}
	return max(tensor, 1) * max(pipeline, 1) * max(data, 1)
}

// number is zero for anything but a small positive number.
func number(text string) int {
	n, err := strconv.ParseUint(text, 10, 10)
	if err != nil {
		return 0
	}
	return int(n)
}
