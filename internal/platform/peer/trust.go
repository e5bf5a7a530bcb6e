package peer

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"slices"
)

// Protocol is an ALPN name. Its number is the wire version.
type Protocol string

// The protocols that share the port.
const (
	Gossip Protocol = "satchel-gossip/1"
	Raft   Protocol = "satchel-raft/1"
	http2  Protocol = "satchel-h2/1"
)

// The reasons for which a peer that answers is refused.
var (
	ErrSecret  = errors.New("the peer does not hold this cluster's secret; give every node the same secret_file")
	ErrVersion = errors.New("the peer speaks a wire version that this Satchel does not know; upgrade the older of the two")
)

// DeriveKey returns a 32-byte key that is of no use for any other purpose.
func DeriveKey(secret []byte, purpose string) ([]byte, error) {
	if len(secret) == 0 {
		return nil, errors.New("the cluster secret is empty")
	}
	return hkdf.Key(sha256.New, secret, nil, "satchel "+purpose, 32)
}

// newTLSConfig returns the TLS settings for both ends. Every node derives the same key
// pair from the secret and accepts that key alone. The certificate only carries
// the key and the run's name, so neither host names nor clocks matter.
func newTLSConfig(secret []byte) (*tls.Config, error) {
	seed, err := DeriveKey(secret, "tls")
	if err != nil {
		return nil, err
	}
	private := ed25519.NewKeyFromSeed(seed)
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
			if len(state.PeerCertificates) > 0 {
				if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); ok && key.Equal(private.Public()) {
					return nil
				}
			}
			return ErrSecret
		},
	}, nil
}

// certificateFor returns a certificate for the same key that names a run.
func certificateFor(old tls.Certificate, run string) (tls.Certificate, error) {
	private := old.PrivateKey.(ed25519.PrivateKey)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: run}}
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
	config := withProtocols(base, Gossip, Raft, http2)
	known := func(name string) bool { return slices.Contains(config.NextProtos, name) }
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.ContainsFunc(hello.SupportedProtos, known) {
			return config, nil
		}
		return base, nil
	}
	return config
}
