package config

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Lab has the settings of a box that shares its store with others.
type Lab struct {
	External External
	// SnapshotEvery is zero for no scheduled backups.
	SnapshotEvery time.Duration
	SnapshotKeep  int
	CertLifetime  time.Duration
}

// External is an etcd that somebody else runs. Without Endpoints, dibs runs its own.
type External struct {
	Endpoints []string `json:"endpoints"`
	CAFile    string   `json:"ca_file,omitempty"`
	CertFile  string   `json:"cert_file,omitempty"`
	KeyFile   string   `json:"key_file,omitempty"`
	// Prefix goes before every key.
	Prefix string `json:"prefix,omitempty"`
}

func (l *Lab) settings() []setting {
	e := &l.External
	return []setting{
		{key: "store.snapshot_every", fallback: "6h", coordinator: true, parse: into(&l.SnapshotEvery, ParseDuration)},
		{key: "store.snapshot_keep", fallback: "8", coordinator: true, parse: into(&l.SnapshotKeep, between(1, 10_000))},
		{key: "store.ca_file", verbatim: true, coordinator: true, parse: into(&e.CAFile, parseAbsolute)},
		{key: "store.cert_file", verbatim: true, coordinator: true, parse: into(&e.CertFile, parseAbsolute)},
		{key: "store.key_file", verbatim: true, coordinator: true, parse: into(&e.KeyFile, parseAbsolute)},
		{key: "store.prefix", verbatim: true, coordinator: true, parse: into(&e.Prefix, parsePrefix)},
		{key: "store.endpoints", list: true, coordinator: true, parse: e.parseEndpoints},
		{key: "lab.cert_lifetime", fallback: "90d", coordinator: true, parse: into(&l.CertLifetime, durationBetween(3*time.Second, LongestDuration))},
	}
}

func parseAbsolute(text string) (string, error) {
	if text != "" && !filepath.IsAbs(text) {
		return "", fmt.Errorf("%q is not an absolute path", text)
	}
	return text, nil
}

// parsePrefix makes /gpu and /gpu/ the same lab. Every key begins with a slash of its own.
func parsePrefix(text string) (string, error) { return strings.TrimRight(text, "/"), nil }

// parseEndpoints comes after the TLS files, which it checks against the schemes.
func (e *External) parseEndpoints(text string) error {
	e.Endpoints, _ = parseList(text)
	secure := e.CAFile != "" || e.CertFile != ""
	for i, endpoint := range e.Endpoints {
		if !strings.Contains(endpoint, "://") && secure {
			endpoint = "https://" + endpoint
		} else if !strings.Contains(endpoint, "://") {
			endpoint = "http://" + endpoint
		}
		u, err := url.Parse(endpoint)
		switch {
		case err != nil || !slices.Contains([]string{"http", "https"}, u.Scheme) || u.Hostname() == "" || u.Port() == "" || strings.Trim(u.Path, "/") != "" || u.User != nil:
			return fmt.Errorf("%q is not an address such as https://etcd1:2379", e.Endpoints[i])
		case secure && u.Scheme == "http":
			return fmt.Errorf("%s would not use the TLS files that are set: write https", endpoint)
		case (e.CertFile == "") != (e.KeyFile == ""):
			return errors.New("store.cert_file and store.key_file go together")
		}
		e.Endpoints[i] = u.Scheme + "://" + u.Host
	}
	return nil
}
