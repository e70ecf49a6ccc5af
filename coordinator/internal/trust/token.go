package trust

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/dibs-gpu/dibs/lease/store"
)

// Token lets one box join. Its secret is a private key, which the joiner proves that it has and never sends.
type Token struct {
	// Address is the inviter's, and Pin covers its key and the lab's CA.
	Address string
	Pin     [sha256.Size]byte
	Secret  Seed
}

// ErrNotPinned means that whatever answers at a token's address is not the box that made it.
var ErrNotPinned = errors.New("its CA or its key is not the one that the token pins")

const tokenPrefix = "dibs1"

var tokenEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// NewToken makes an invitation from the box that has this key and address.
func NewToken(authority Authority, inviter store.Fingerprint, address string) Token {
	return Token{Address: address, Pin: pin(authority.Certificate, inviter), Secret: NewSeed()}
}

func pin(authority []byte, inviter store.Fingerprint) [sha256.Size]byte {
	return sha256.Sum256(append([]byte(inviter), authority...))
}

// Text is one word, which a double click selects and no shell alters.
func (t Token) Text() string {
	data := slices.Concat(t.Pin[:], t.Secret[:], []byte(t.Address))
	return tokenPrefix + tokenEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

// ParseToken allows for the line breaks that a terminal or a mail puts into a long word.
func ParseToken(text string) (t Token, err error) {
	text, ok := strings.CutPrefix(strings.ToLower(strings.Join(strings.Fields(text), "")), tokenPrefix)
	if !ok {
		return t, errors.New("that is not a token: one begins with " + tokenPrefix)
	}
	data, err := tokenEncoding.DecodeString(text)
	end := len(data) - crc32.Size
	if err != nil || end <= len(t.Pin)+len(t.Secret) || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return t, errors.New("the token is cut short or mistyped")
	}
	data = data[copy(t.Pin[:], data):end]
	t.Address = string(data[copy(t.Secret[:], data):])
	return t, nil
}

// Calling is how a joiner connects to its inviter.
func (t Token) Calling() (*tls.Config, error) {
	template, key := &x509.Certificate{}, t.Secret.key()
	leaf, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return calling(LabService, &tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: key}, func(chain []*x509.Certificate) error {
		if len(chain) != 2 || pin(chain[1].Raw, FingerprintOf(chain[0])) != t.Pin {
			return ErrNotPinned
		}
		return Authority{Certificate: chain[1].Raw}.Verify(chain[0])
	}), err
}
