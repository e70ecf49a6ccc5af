package spool

import (
	"errors"
	"io"
	"os"

	"github.com/dibs-gpu/dibs/lease"
)

// Part is a file of an array's. It is kept for as long as logs are. Package sweep has the formats.
type Part string

// The parts.
const (
	Ledger  Part = ".tasks"
	Entries Part = ".entries"
)

// Content is a part, with all that it has.
type Content struct {
	Part Part
	Data []byte
}

// Patch is some of the bytes of a part.
type Patch struct {
	At   int64
	Data []byte
}

// ReadPart returns so many bytes, or fewer where the part ends.
func (s Spool) ReadPart(id lease.HoldID, part Part, at, size int64) ([]byte, error) {
	file, err := os.Open(s.kept(id, string(part)))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	data := make([]byte, max(0, min(size, end-at)))
	_, err = file.ReadAt(data, at)
	return data, err
}

// PatchLedger returns once the patches are durable.
func (s Spool) PatchLedger(id lease.HoldID, patches []Patch) error {
	file, err := os.OpenFile(s.kept(id, string(Ledger)), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	for i := 0; i < len(patches) && err == nil; i++ {
		_, err = file.WriteAt(patches[i].Data, patches[i].At)
	}
	return errors.Join(err, file.Sync(), file.Close())
}
