package migrate

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

// stage is how far a promotion has come.
type stage string

const (
	promoting   stage = "promoting"
	promoted    stage = "promoted"
	rollingBack stage = "rolling back"
	rolledBack  stage = "rolled back"
)

const (
	promotionFormat = 1
	promotionName   = "promotion.json"
)

// promotion is dibs's record of one. It is beside the store, so that it needs no coordinator, and goes along with a copy. The zero value means that there has been none.
type promotion struct {
	Format int       `json:"format"`
	Stage  stage     `json:"stage"`
	By     string    `json:"by"`
	At     time.Time `json:"at"`
	// Helper is where dibs answers for the old helper, and HelperDigest that of the helper that it set aside.
	Helper       string `json:"helper,omitempty"`
	HelperDigest string `json:"helper_sha256,omitempty"`
	// Accepted are the paths of the blockers that the operator accepted.
	Accepted []string `json:"accepted,omitempty"`
	// Checksums is the digest of their file, once a promotion has been completed. Newer counts the archives of protocol 7 at that time.
	Checksums string `json:"checksums_sha256,omitempty"`
	Newer     int    `json:"protocol_7_archives,omitempty"`
}

func (s *Store) workName() string { return ".dibs-" + s.name }

// RecordPath is the folder in which a promotion is recorded.
func (s *Store) RecordPath() string { return filepath.Join(filepath.Dir(s.Path), s.workName()) }

func (s *Store) readPromotion() (p promotion, err error) {
	// It lists every accepted blocker.
	const largest = 256 << 20
	work, err := s.parent.enter(s.workName())
	var file *os.File
	if err == nil {
		defer work.close()
		file, _, err = work.openFile(promotionName)
	}
	if err == nil {
		defer file.Close()
		err = json.NewDecoder(io.LimitReader(file, largest)).Decode(&p)
	}
	if err == nil && p.Format != promotionFormat {
		err = fmt.Errorf("unknown format %d: use the newer dibs that wrote it", p.Format)
	}
	if err != nil && !vanished(err) {
		return p, fmt.Errorf("cannot read %s: %w", filepath.Join(s.RecordPath(), promotionName), err)
	}
	return p, nil
}

func (s *Store) writePromotion(work *folder, p promotion, reached stage) error {
	p.Format, p.Stage = promotionFormat, reached
	data, err := json.MarshalIndent(p, "", " ")
	if err != nil {
		return err
	}
	return work.replace(promotionName, append(data, '\n'), s.privateFile())
}

func (s *Store) openWork() (*folder, error) {
	return s.parent.make(s.workName(), facts{owner: s.root.owner, group: s.root.group, mode: 0o700})
}
