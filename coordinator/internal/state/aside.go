package state

import (
	"fmt"
	"maps"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// A record that cannot be reconciled, granted or ended is set aside, so that it harms only itself.
// It is left alone for a moment and then tried again. It stays aside for as long as that fails.
const asideRest, asideShown = 2 * time.Second, 5 * time.Second

type aside struct {
	cause  error
	failed time.Time
}

// SetAside notes why a request, a hold or a job could not be dealt with.
func (tx *Tx) SetAside(id lease.HoldID, cause error) {
	if tx.Aside(id) == nil {
		tx.box.Log.Error("setting a record aside", "id", id, "error", cause)
	}
	tx.asides[id] = aside{cause: fmt.Errorf("it is set aside: %w", cause), failed: time.Now()}
}

// Retry has the next pass try a record again, because somebody has acted on it.
func (tx *Tx) Retry(id lease.HoldID) { delete(tx.asides, id) }

// ForgetAsides drops those that have not failed again.
func (tx *Tx) ForgetAsides() {
	maps.DeleteFunc(tx.asides, func(id lease.HoldID, _ aside) bool { return tx.Aside(id) == nil })
}

// Aside says why a record is set aside, or is nil.
func (v *View) Aside(id lease.HoldID) error {
	if a, found := v.asides[id]; found && time.Since(a.failed) < asideShown {
		return a.cause
	}
	return nil
}

// Resting reports whether a record is set aside, and not due for another try.
func (v *View) Resting(id lease.HoldID) bool {
	a, found := v.asides[id]
	return found && time.Since(a.failed) < asideRest
}

// Asides lists the records that are set aside.
func (v *View) Asides() (ids []lease.HoldID) {
	for id := range InOrder(v.asides) {
		if v.Aside(id) != nil {
			ids = append(ids, id)
		}
	}
	return ids
}
