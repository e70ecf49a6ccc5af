package sweep

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
)

// A list is stored after the offset of each of its lines and of its end, so that any line is two reads away.
const offsetSize = 4

// ErrDamaged is a file that does not have what its array's record says.
var ErrDamaged = errors.New("a file of the array is damaged")

// PackEntries returns the stored form of some lines, each of which ends in a newline.
func PackEntries(lines []byte) []byte {
	at := (bytes.Count(lines, []byte{'\n'}) + 1) * offsetSize
	packed := slices.Grow([]byte(nil), at+len(lines))
	for line := range bytes.Lines(lines) {
		packed, at = binary.BigEndian.AppendUint32(packed, uint32(at)), at+len(line)
	}
	return append(binary.BigEndian.AppendUint32(packed, uint32(at)), lines...)
}

// ReadEntries returns so many lines from one on, with their newlines.
func ReadEntries(read func(at, size int64) ([]byte, error), from, count int) ([]byte, error) {
	offsets, err := read(int64(from*offsetSize), int64((count+1)*offsetSize))
	if err != nil {
		return nil, err
	}
	if len(offsets) != (count+1)*offsetSize {
		return nil, ErrDamaged
	}
	begin, end := int64(binary.BigEndian.Uint32(offsets)), int64(binary.BigEndian.Uint32(offsets[count*offsetSize:]))
	lines, err := read(begin, end-begin)
	if err == nil && bytes.Count(lines, []byte{'\n'}) != count {
		return nil, ErrDamaged
	}
	return lines, err
}
