package lease

import "time"

// A Sheet has a mark for each MarkLength of its SheetLength.
const (
	MarkLength  = 2 * time.Minute
	SheetLength = time.Hour
)

// NoMark stands where no probe gave a figure.
const NoMark = 255

// Sheet is what one box's probes saw of its cards from a time on.
type Sheet struct {
	From  time.Time   `json:"from"`
	Cards []CardMarks `json:"cards"`
}

// CardMarks has one byte for each mark: a mean percentage, or NoMark.
type CardMarks struct {
	Card        string `json:"card"`
	Utilization []byte `json:"utilization"`
	Memory      []byte `json:"memory"`
}
