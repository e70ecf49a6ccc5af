package spool

import (
	"errors"
	"os"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/lease"
)

// A job that did not succeed keeps its entry and its environment, beside its logs and for as long.
const retrySuffix = ".retry"

// keepForRetry moves the entry first: a crash then leaves a job that cannot be retried, and never an unfinished one with no environment.
func (s Spool) keepForRetry(id lease.HoldID) {
	if os.Rename(s.active(id, entrySuffix), s.kept(id, retrySuffix)) == nil {
		_ = os.Rename(s.active(id, environmentSuffix), s.kept(id, environmentSuffix)) // an older dibs deleted it at the start
	}
}

// ForRetry reads those two.
func (s Spool) ForRetry(id lease.HoldID) (Entry, [][]byte, error) {
	entry, err := read(s.kept(id, retrySuffix))
	if err != nil {
		return entry, nil, err
	}
	environment, err := readEnvironment(s.kept(id, environmentSuffix))
	return entry, environment, err
}

// Retried removes them, because the next attempt has its own.
func (s Spool) Retried(id lease.HoldID) {
	_, _ = os.Remove(s.kept(id, retrySuffix)), os.Remove(s.kept(id, environmentSuffix))
}

// AmendForRetry changes every such entry. One that cannot be read is removed.
func (s Spool) AmendForRetry(amend func(*Entry)) (err error) {
	for _, id := range s.keptIDs() {
		entry, unread := read(s.kept(id, retrySuffix))
		if unread != nil {
			s.Retried(id)
			continue
		}
		amend(&entry)
		err = errors.Join(err, folders.WriteJSON(s.kept(id, retrySuffix), entry))
	}
	return err
}
