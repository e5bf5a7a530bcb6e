package peer

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
)

// Protocol is an ALPN name. Its number is the wire version.
type Protocol string

// The protocols that share the port. The first release knows the first three.
const (
	Gossip           Protocol = "satchel-gossip/1"
	Raft             Protocol = "satchel-raft/1"
	http2            Protocol = "satchel-h2/1"
	linkProtocol     Protocol = "satchel-link/1"
	callbackProtocol Protocol = "satchel-callback/1"
	relayProtocol    Protocol = "satchel-relay/1"
)

// The reasons for which a peer that answers is refused.
var (
	ErrSecret = errors.New("the peer does not hold this cluster's secret; give every node the same secret_file, " +
		"or, if it is a guest, give it a [[guests]] entry with what `satchel key` prints there, and keep its address out of join")
	// ErrOwnSecret is the refusal of a member whose own secret this node accepts, as one that has missed a change of secret may.
	ErrOwnSecret = errors.New("the peer does not accept this node's secret; give every node the same secret_file, and run `satchel reload`")
	ErrVersion   = errors.New("the peer speaks a wire version that this Satchel does not know; upgrade the older of the two")
	ErrOtherNode = errors.New("another node is at that address")
	// ErrNotHost is a guest's refusal of a member.
	ErrNotHost = errors.New("guest_of in the guest's file does not have the member's key; put in it what `satchel key` prints at a member")
	// ErrNotGuest is a member's refusal of a guest.
	ErrNotGuest = errors.New("no [[guests]] entry in the member's file has the guest's key; put in one what `satchel key` prints at the guest, and reload")
)

// MaxSecrets is how many a node may accept at once.
const MaxSecrets = 16

// Key is the public key of a secret.
type Key [ed25519.PublicKeySize]byte

// PublicKey returns the key by which others know the holder of a secret.
func PublicKey(secret []byte) (Key, error) {
	private, err := privateKey(secret)
	if err != nil {
		return Key{}, err
	}
	return Key(private.Public().(ed25519.PublicKey)), nil
}

// ParseKey reads what String gives.
func ParseKey(text string) (Key, error) {
	encoded, hasPrefix := strings.CutPrefix(text, keyPrefix)
	decoded, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	if !hasPrefix || err != nil || len(decoded) != len(Key{}) {
		return Key{}, errors.New("it is not a key as `satchel key` prints it")
	}
	return Key(decoded), nil
}

// keyPrefix keeps a secret, which is as long, from being taken for a key.
const keyPrefix = "ed25519:"

func (k Key) String() string { return keyPrefix + base64.RawURLEncoding.EncodeToString(k[:]) }

// DeriveKey returns a 32-byte key that is of no use for any other purpose.
func DeriveKey(secret []byte, purpose string) ([]byte, error) {
	if len(secret) == 0 {
		return nil, errors.New("the cluster secret is empty")
	}
	return hkdf.Key(sha256.New, secret, nil, "satchel "+purpose, 32)
}

func privateKey(secret []byte) (ed25519.PrivateKey, error) {
	seed, err := DeriveKey(secret, "tls")
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

// newTLSConfig returns the TLS settings for both ends. The certificate only carries the secret's key and
// the run's name, so neither host names nor clocks matter. Verify decides on the other end's key.
func newTLSConfig(secret []byte, verify func(Key) error) (*tls.Config, error) {
	private, err := privateKey(secret)
	if err != nil {
		return nil, err
	}
	certificate, err := certificateFor(tls.Certificate{PrivateKey: private}, "")
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{certificate},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, //nolint:gosec // VerifyConnection pins the key instead
		VerifyConnection: func(state tls.ConnectionState) error {
			key, ok := keyOf(state)
			if !ok {
				return ErrSecret
			}
			return verify(key)
		},
	}, nil
}

func keyOf(state tls.ConnectionState) (Key, bool) {
	if len(state.PeerCertificates) == 0 {
		return Key{}, false
	}
	key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	if !ok {
		return Key{}, false
	}
	return Key(key), true
}

// certificateFor returns a certificate for the same key that names a run.
func certificateFor(old tls.Certificate, run Run) (tls.Certificate, error) {
	private := old.PrivateKey.(ed25519.PrivateKey)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: string(run)}}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make the node's certificate: %w", err)
	}
	return tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: private}, nil
}

func withProtocols(base *tls.Config, protocols ...Protocol) *tls.Config {
	config := base.Clone()
	for _, protocol := range protocols {
		config.NextProtos = append(config.NextProtos, string(protocol))
	}
	return config
}

// serverTLSConfig lets a handshake with no protocol in common finish, so that both
// ends can tell another version from another secret.
func serverTLSConfig(base *tls.Config) *tls.Config {
	config := withProtocols(base, linkProtocol, callbackProtocol, relayProtocol, Gossip, Raft, http2)
	known := func(name string) bool { return slices.Contains(config.NextProtos, name) }
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.ContainsFunc(hello.SupportedProtos, known) {
			return config, nil
		}
		return base, nil
	}
	return config
}
