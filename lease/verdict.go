package lease

import (
	"fmt"
	"slices"
	"strings"
)

// Verdict answers whether a holder still lives.
type Verdict int

// Undecidable is the zero value, so a forgotten assignment blocks a card and never frees one.
const (
	Undecidable Verdict = iota
	Alive
	Dead
)

var verdictNames = []string{"undecidable", "alive", "dead"}

func (v Verdict) String() string {
	if v != Alive && v != Dead {
		v = Undecidable
	}
	return verdictNames[v]
}

// MarshalText writes the verdict's name.
func (v Verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads a verdict's name. A name that it does not know is undecidable.
func (v *Verdict) UnmarshalText(text []byte) error {
	*v = Verdict(max(0, slices.Index(verdictNames, string(text))))
	return nil
}

// Judgement is a verdict with the evidence for it.
type Judgement struct {
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
}

// Because returns the verdict with a formatted reason. The reason is made valid
// UTF-8, so that it reads back from the store as it was written.
func (v Verdict) Because(format string, args ...any) Judgement {
	return Judgement{Verdict: v, Reason: strings.ToValidUTF8(fmt.Sprintf(format, args...), "?")}
}
