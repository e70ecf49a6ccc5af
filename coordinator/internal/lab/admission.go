package lab

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/store"
)

func (l *Link) authorityFile() string { return l.path("ca.pem") }
func (l *Link) boxFile() string       { return l.path("box.pem") }

var errNoLab = errors.New("this box is in no lab")

func (l *Link) currentCertificate() (*tls.Certificate, error) {
	m := l.membership.Load()
	if len(m.Authority.Certificate) == 0 {
		return nil, errNoLab
	}
	certificate := l.certificate.Load()
	if certificate != nil && !trust.Due(certificate, time.Now()) {
		return certificate, nil
	}
	renewed, err := l.renew(m)
	if err != nil && certificate != nil && time.Now().Before(certificate.Leaf.NotAfter) {
		return certificate, nil
	}
	return renewed, err
}

func (l *Link) renew(m *membership) (*tls.Certificate, error) {
	certificate, err := m.Authority.Issue(m.Key, l.Identity().Name, time.Now(), l.Config.Lab.CertLifetime)
	if err != nil {
		return nil, err
	}
	authority, box, err := trust.PEM(certificate)
	if err := errors.Join(err, os.MkdirAll(l.Folders.Lab(), 0o700), replace(l.authorityFile(), authority), replace(l.boxFile(), box)); err != nil {
		return nil, err
	}
	l.certificate.Store(certificate)
	return certificate, nil
}

func replace(path string, data []byte) error {
	return folders.Replace(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func (l *Link) calling(service trust.Service, other store.Member) (*tls.Config, error) {
	certificate, err := l.currentCertificate()
	if err != nil {
		return nil, err
	}
	if l.Kind() == protocol.ExternalStore {
		return trust.Pinning(service, certificate, other.Key), nil
	}
	return l.membership.Load().Authority.Calling(service, certificate, other.Key), nil
}

// admit lets only members near etcd. The lab's own service also hears from those who were invited, or once were members, to tell them where they stand.
func (l *Link) admit(service trust.Service, peer *x509.Certificate) error {
	m, key := l.membership.Load(), trust.FingerprintOf(peer)
	if service == trust.LabService && slices.ContainsFunc(m.Roster.Invitations, func(i store.Invitation) bool { return i.Key == key }) {
		return nil
	}
	if !l.welcome(service, peer) {
		return errors.New("its key is not on the roster")
	}
	// On an external etcd each box signs for itself, and the roster there is what vouches for its key.
	if m.kind() == protocol.ExternalStore {
		return nil
	}
	return m.Authority.Verify(peer)
}

func (l *Link) welcome(service trust.Service, peer *x509.Certificate) bool {
	return service == trust.LabService && l.Kind() == protocol.EmbeddedStore || l.isMember(peer)
}

func (l *Link) isMember(peer *x509.Certificate) bool {
	key := trust.FingerprintOf(peer)
	return slices.ContainsFunc(l.membership.Load().Roster.Members, func(m store.Member) bool { return m.Key == key })
}
