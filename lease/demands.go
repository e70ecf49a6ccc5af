package lease

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Demands are what a request asks for beyond a number of cards. The zero value asks for nothing more.
type Demands struct {
	// Model lists models, with commas between them. A card's name must have every word of one.
	Model string `json:"model,omitempty"`
	// MinMemory is the least size that a card may be sold as.
	MinMemory MiB `json:"min_memory_mib,omitempty"`
	// Linked asks for cards that NVLink joins into one group.
	Linked bool `json:"linked,omitempty"`
	// All asks for every card of the box that is in service, and that the other demands allow. The grant's Count says how many those were.
	All bool `json:"all_gpus,omitempty"`
	Resources
}

// Demanding reports whether there is any demand.
func (d Demands) Demanding() bool { return d != Demands{} }

// Choosy reports whether there is one that some cards may not meet.
func (d Demands) Choosy() bool { return d.Model != "" || d.MinMemory > 0 || d.Linked }

// Words says what is demanded, as in "model A100, at least 40 GiB, NVLink, 8 cores".
func (d Demands) Words() string {
	var words []string
	add := func(demanded bool, word string) {
		if demanded {
			words = append(words, word)
		}
	}
	add(d.All, "all cards")
	add(d.Model != "", "model "+strings.ReplaceAll(d.Model, ",", " or "))
	add(d.MinMemory > 0, "at least "+d.MinMemory.Round())
	add(d.Linked, "NVLink")
	add(d.Resources != Resources{}, d.Amounts())
	return strings.Join(words, ", ")
}

// Round writes an amount in GiB, if it is a whole number of them.
func (m MiB) Round() string {
	if m%1024 == 0 && m > 0 {
		return fmt.Sprintf("%d GiB", int64(m/1024))
	}
	return m.String()
}

// ModelWords splits a card's name, or a model, at whatever is no letter or digit.
func ModelWords(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.In(r, unicode.Letter, unicode.Number) })
}

func (d Demands) allowsName(name []string) bool {
	for model := range strings.SplitSeq(d.Model, ",") {
		if !slices.ContainsFunc(ModelWords(model), func(word string) bool { return !slices.Contains(name, word) }) {
			return true
		}
	}
	return false
}

// Size is what the card is sold as, or zero if that is not known. A card reports a little less.
// Where error correction takes a sixteenth of its memory, as on an A10 or an L40S, it reports that much less again.
func (r Reading) Size() MiB {
	const step, largestCorrected MiB = 4 << 10, 48 << 10
	total := orZero(r.Total)
	uncorrected := total * 16 / 15
	if sold := (uncorrected + step/2) / step * step; sold <= largestCorrected && uncorrected > sold*98/100 && uncorrected <= sold {
		return sold
	}
	return (total + 1023) / 1024 * 1024
}

// kind is the same for cards that would do equally well for a job.
type kind struct {
	name string
	size MiB
}

func (s Slot) kind() kind { return kind{s.Card.Name, s.Reading.Size()} }

// Kinds counts cards by model and size, as in "2 NVIDIA A10 (24 GiB), 1 NVIDIA L40S (48 GiB)".
func Kinds(slots []Slot) string {
	var kinds []kind
	counts := map[kind]int{}
	for _, s := range slots {
		counts[s.kind()]++
		if counts[s.kind()] == 1 {
			kinds = append(kinds, s.kind())
		}
	}
	var parts []string
	for _, k := range kinds {
		name, size := k.name, "size unknown"
		if name == "" {
			name = "of unknown model"
		}
		if k.size > 0 {
			size = k.size.Round()
		}
		parts = append(parts, fmt.Sprintf("%d %s (%s)", counts[k], name, size))
	}
	if parts == nil {
		return "no card"
	}
	return strings.Join(parts, ", ")
}
