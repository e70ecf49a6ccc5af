// Package trust has a lab's keys, certificates and tokens.
//
// Every box has the authority's key, so it renews its certificate with no help and no quorum. A certificate
// therefore admits nobody by itself: the key in it must also be on the lab's roster.
package trust

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"github.com/dibs-gpu/dibs/lease/store"
)

// Service is the TLS server name under which a box offers something on its one port.
type Service string

// The names are the same on every box, so no certificate depends on an address.
const (
	LabService   Service = "lab.dibs.invalid"
	StoreService Service = "store.dibs.invalid"
	RaftService  Service = "raft.dibs.invalid"
)

// Seed is a private key.
type Seed [ed25519.SeedSize]byte

// NewSeed returns a random key.
func NewSeed() (seed Seed) {
	_, _ = rand.Read(seed[:]) // never fails
	return seed
}

// MarshalText writes the seed in hexadecimal.
func (s Seed) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (s *Seed) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(s)) {
		return errors.New("a key has the wrong length")
	}
	_, err := hex.Decode(s[:], text)
	return err
}

func (s Seed) key() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(s[:]) }

// Fingerprint names the public half.
func (s Seed) Fingerprint() store.Fingerprint {
	public, _ := x509.MarshalPKIXPublicKey(s.key().Public()) // it knows Ed25519
	return fingerprint(public)
}

// FingerprintOf names the key in a certificate.
func FingerprintOf(certificate *x509.Certificate) store.Fingerprint {
	return fingerprint(certificate.RawSubjectPublicKeyInfo)
}

func fingerprint(public []byte) store.Fingerprint {
	sum := sha256.Sum256(public)
	return store.Fingerprint(hex.EncodeToString(sum[:]))
}

// Authority is a lab's CA.
type Authority struct {
	Certificate []byte `json:"certificate"`
	Key         Seed   `json:"key"`
}

// backdate allows for a box whose clock is behind.
const backdate = 30 * 24 * time.Hour

// NewAuthority makes a CA that outlasts the lab.
func NewAuthority(now time.Time) (a Authority, err error) {
	a.Key = NewSeed()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "dibs lab"}, NotBefore: time.Unix(0, 0), NotAfter: now.AddDate(100, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	a.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, a.Key.key().Public(), a.Key.key())
	return a, err
}

// Issue signs a certificate for a box.
func (a Authority) Issue(box Seed, name string, now time.Time, lifetime time.Duration) (*tls.Certificate, error) {
	parent, err := x509.ParseCertificate(a.Certificate)
	if err != nil {
		return nil, fmt.Errorf("cannot read the lab's CA: %w", err)
	}
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{string(LabService), string(StoreService), string(RaftService)},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, parent, box.key().Public(), a.Key.key())
	if err != nil {
		return nil, fmt.Errorf("cannot sign this box's certificate: %w", err)
	}
	certificate := &tls.Certificate{Certificate: [][]byte{leaf, a.Certificate}, PrivateKey: box.key()}
	certificate.Leaf, err = x509.ParseCertificate(leaf)
	return certificate, err
}

// Due reports whether a certificate has used a third of its lifetime, or the clock has been set back since it was signed.
func Due(certificate *tls.Certificate, now time.Time) bool {
	signed := certificate.Leaf.NotBefore.Add(backdate)
	return now.Before(signed) || now.Sub(signed) > certificate.Leaf.NotAfter.Sub(signed)/3
}

// Verify fails unless this authority signed the certificate, and it is in date.
func (a Authority) Verify(certificate *x509.Certificate) error {
	root, err := x509.ParseCertificate(a.Certificate)
	if err != nil {
		return fmt.Errorf("cannot read the lab's CA: %w", err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(root)
	_, err = certificate.Verify(x509.VerifyOptions{Roots: roots})
	return err
}

// PEM returns the files that etcd reads: the CA, and a box's certificate with its key.
func PEM(certificate *tls.Certificate) (authority, box []byte, err error) {
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	block := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	return block("CERTIFICATE", certificate.Certificate[1]), append(block("CERTIFICATE", certificate.Certificate[0]), block("PRIVATE KEY", key)...), err
}

// Calling is how one member connects to another, which must prove that it has this key.
func (a Authority) Calling(service Service, own *tls.Certificate, key store.Fingerprint) *tls.Config {
	return calling(service, own, func(chain []*x509.Certificate) error { return cmp.Or(hasKey(chain[0], key), a.Verify(chain[0])) })
}

// Pinning is Calling between boxes that share no authority.
func Pinning(service Service, own *tls.Certificate, key store.Fingerprint) *tls.Config {
	return calling(service, own, func(chain []*x509.Certificate) error { return hasKey(chain[0], key) })
}

func hasKey(certificate *x509.Certificate, key store.Fingerprint) error {
	if FingerprintOf(certificate) != key {
		return errors.New("another box answers at its address")
	}
	return nil
}

func calling(service Service, own *tls.Certificate, verify func(chain []*x509.Certificate) error) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: string(service), Certificates: []tls.Certificate{*own},
		// verify takes the place of the usual check. In TLS 1.3 it runs before the client says who it is.
		InsecureSkipVerify: true,
		VerifyConnection:   func(state tls.ConnectionState) error { return verify(state.PeerCertificates) },
	}
}
