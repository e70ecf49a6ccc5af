package lab

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/lease/store"
)

// An archive is gzipped lines of JSON: a header, and then records. gzip's checksum shows damage, and a file that was cut short.
type header struct {
	Kind        archiveKind      `json:"dibs"`
	Format      int              `json:"format"`
	StoreFormat int              `json:"store_format"`
	Taken       time.Time        `json:"taken"`
	Box         folders.Identity `json:"box"`
	// Membership has the box's keys, so that a backup can rebuild a box whose data folder is lost.
	Membership membership `json:"membership,omitzero"`
}

type archiveKind string

const (
	backupKind    archiveKind = "backup"
	lastKnownKind archiveKind = "last known state"

	archiveFormat = 1
	longestRecord = 4 << 20
)

var (
	errNotArchive = errors.New("it is not a backup that dibs made")
	errCutShort   = errors.New("it is damaged or cut short")
)

func writeArchive(path string, h header, records store.Records) error {
	h.Format, h.StoreFormat = archiveFormat, store.Format
	return folders.Replace(path, func(file io.Writer) error {
		zipped, _ := gzip.NewWriterLevel(file, gzip.BestSpeed) // the level is valid
		encoder := json.NewEncoder(zipped)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(h); err != nil {
			return err
		}
		for record, err := range records {
			if err != nil {
				return err
			}
			if err := encoder.Encode(record); err != nil {
				return err
			}
		}
		return zipped.Close()
	})
}

// archive is an open file, whose records can be read more than once.
type archive struct {
	header
	file *os.File
	size int64
}

func openArchive(path string, kind archiveKind) (*archive, error) {
	// To open a FIFO would hang.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errNotArchive
	}
	a := &archive{size: info.Size()}
	if a.file, err = os.Open(path); err != nil {
		return nil, err
	}
	lines, err := a.lines()
	switch {
	case errors.Is(err, errCutShort):
	case err != nil || json.Unmarshal(lines.Bytes(), &a.header) != nil || a.Kind != kind:
		err = errNotArchive
	case a.Format != archiveFormat || a.StoreFormat != store.Format || a.Membership.Format > membershipFormat:
		err = fmt.Errorf("%w: use the newer dibs that wrote it", store.ErrFormat)
	default:
		return a, nil
	}
	return nil, errors.Join(err, a.file.Close())
}

// lines returns a scanner that is at the header.
func (a *archive) lines() (*bufio.Scanner, error) {
	zipped, err := gzip.NewReader(io.NewSectionReader(a.file, 0, a.size))
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(zipped)
	lines.Buffer(nil, longestRecord)
	if !lines.Scan() || errors.Is(lines.Err(), io.ErrUnexpectedEOF) && !json.Valid(lines.Bytes()) {
		return nil, fmt.Errorf("%w: %w", errCutShort, cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
	}
	return lines, nil
}

func (a *archive) records(yield func(store.Record, error) bool) {
	lines, err := a.lines()
	for err == nil && lines.Scan() {
		var record store.Record
		if err = json.Unmarshal(lines.Bytes(), &record); err == nil && !yield(record, nil) {
			return
		}
	}
	if err == nil {
		err = lines.Err()
	}
	if err != nil {
		yield(store.Record{}, fmt.Errorf("%w: %w", errCutShort, err))
	}
}

func (l *Link) lastKnownFile() string { return l.path("last-known.gz") }

// Remember keeps a copy of the state, for a start without a quorum.
func (l *Link) Remember(records store.Records, heard time.Time) error {
	return writeArchive(l.lastKnownFile(), header{Kind: lastKnownKind, Taken: heard}, records)
}

// LastKnown returns that copy, and when it was current. With none, the state is empty and the time zero.
func (l *Link) LastKnown() (*store.State, time.Time) {
	if a, err := openArchive(l.lastKnownFile(), lastKnownKind); err == nil {
		defer a.file.Close()
		if state, err := store.Recall(a.records); err == nil {
			return state, a.Taken
		}
	}
	state, _ := store.Recall(noRecords)
	return state, time.Time{}
}
