package protocol

import (
	"path/filepath"
	"slices"
	"unicode/utf8"
)

// The routes for the host stores of protocol 6 that a box knows of. Each replies with HostStores.
// The coordinator keeps only their paths. A client reads a store itself, with its own rights.
const (
	RouteHostStores   Route = "/migration/list"
	RouteSetHostStore Route = "/migration/set"
)

// MostHostStores is the limit for one box.
const MostHostStores = 64

// Standing is what a box makes of a host store.
type Standing string

// While a store is StoreDraining, its box makes no new grants. Only an administrator may begin or end that.
const (
	StoreDraining  Standing = "draining"
	StoreReadable  Standing = "readable"
	StoreForgotten Standing = "forgotten"
)

// HostStore is a store's root and its standing.
type HostStore struct {
	Path     string   `json:"path"`
	Standing Standing `json:"standing"`
}

// SetHostStore gives a store a standing.
type SetHostStore struct {
	Envelope
	HostStore
}

// Validate checks the path and the standing.
func (s SetHostStore) Validate() error {
	switch {
	case !filepath.IsAbs(s.Path) || len(s.Path) > LongestPath || !utf8.ValidString(s.Path):
		return Errorf(InvalidRequest, "%.200q is not the absolute path of a store, in UTF-8", s.Path)
	case s.Standing != StoreDraining && s.Standing != StoreReadable && s.Standing != StoreForgotten:
		return Errorf(InvalidRequest, "%.100q is no standing of a store", s.Standing)
	}
	return nil
}

// HostStores lists those of this box. Where two have one job, the first counts.
type HostStores struct {
	Envelope
	Stores []HostStore `json:"stores"`
}

// Standing is that of the store at a path.
func (h HostStores) Standing(path string) Standing {
	if i := slices.IndexFunc(h.Stores, func(s HostStore) bool { return s.Path == path }); i >= 0 {
		return h.Stores[i].Standing
	}
	return StoreForgotten
}
