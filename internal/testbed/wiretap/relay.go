// Package wiretap records what one node of a test receives from another. It relays between the two on
// loopback, and holds their cluster's secret, so it needs no help from the nodes.
package wiretap

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"math/big"
	"net"
	"net/netip"
	"sync"

	"satchel/internal/platform/peer"
)

// Tap stands between a watched node and its only peer. It is safe for concurrent use.
type Tap struct {
	key       ed25519.PrivateKey
	gossipKey []byte

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu         sync.Mutex
	recordings []*recording
	cutAt      []byte
	cuts       int
}

// recording is a datagram, or one direction of a connection without its TLS.
type recording struct {
	protocol string
	data     []byte
}

const (
	datagram         = "datagram"
	linkProtocol     = "satchel-link/1"
	callbackProtocol = "satchel-callback/1"
)

// New returns a tap that relays nothing yet.
func New(secret []byte) (*Tap, error) {
	seed, err := peer.DeriveKey(secret, "tls")
	if err != nil {
		return nil, err
	}
	t := &Tap{key: ed25519.NewKeyFromSeed(seed)}
	t.gossipKey, err = peer.DeriveKey(secret, "gossip")
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t, err
}

// Close ends all connections and goroutines.
func (t *Tap) Close() {
	t.cancel()
	t.tasks.Wait()
}

// CutAt has a connection end before it carries the text from the watched node. The empty text lets all pass.
func (t *Tap) CutAt(text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cutAt = []byte(text)
	t.cuts = 0
}

// Cuts counts the connections that the last CutAt has ended.
func (t *Tap) Cuts() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cuts
}

// Forget drops the recordings. The watched node must be down, as the rest of an open connection goes unrecorded.
func (t *Tap) Forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recordings = nil
}

// Relay forwards from front, which a node advertises, to target, where it listens.
func (t *Tap) Relay(front, target netip.AddrPort, isWatched bool) error {
	if !front.Addr().IsLoopback() || !target.Addr().IsLoopback() {
		return errors.New("a tap takes loopback addresses only")
	}
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(front))
	if err != nil {
		return err
	}
	context.AfterFunc(t.ctx, func() { _ = tcp.Close() })
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(front))
	if err != nil {
		return err
	}
	context.AfterFunc(t.ctx, func() { _ = udp.Close() })
	t.tasks.Go(func() { t.relayDatagrams(udp, target, isWatched) })
	t.tasks.Go(func() {
		for {
			client, err := tcp.Accept()
			if err != nil {
				return
			}
			t.tasks.Go(func() { t.relayConnection(client, target, isWatched) })
		}
	})
	return nil
}

func (t *Tap) record(protocol string, data []byte) *recording {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &recording{protocol: protocol, data: bytes.Clone(data)}
	t.recordings = append(t.recordings, r)
	return r
}

func (t *Tap) relayDatagrams(udp *net.UDPConn, target netip.AddrPort, isWatched bool) {
	buffer := make([]byte, 64<<10)
	for {
		size, err := udp.Read(buffer)
		if err != nil {
			return
		}
		if isWatched {
			t.record(datagram, buffer[:size])
		}
		_, _ = udp.WriteToUDPAddrPort(buffer[:size], target) // datagrams may be lost
	}
}

// tlsConfig poses as a node's run, or as a nameless one.
func (t *Tap) tlsConfig(run string, protocols []string) (*tls.Config, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: run}}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, t.key.Public(), t.key)
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		Certificates:       []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: t.key}},
		NextProtos:         protocols,
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true, //nolint:gosec // the other ends are the test's own nodes
	}, err
}

// runAt asks a node for its run, which its peer must see to keep a link with it.
func (t *Tap) runAt(ctx context.Context, target netip.AddrPort) (string, error) {
	config, err := t.tlsConfig("", []string{linkProtocol})
	if err != nil {
		return "", err
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", target.String())
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName, nil
}

func (t *Tap) relayConnection(rawClient net.Conn, target netip.AddrPort, isWatched bool) {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = rawClient.Close() })
	rawServer, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(target))
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = rawServer.Close() })
	client := tls.Server(rawClient, &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			run, err := t.runAt(ctx, target)
			if err != nil {
				return nil, err
			}
			return t.tlsConfig(run, hello.SupportedProtos)
		},
	})
	if client.HandshakeContext(ctx) != nil {
		return
	}
	state := client.ConnectionState()
	if state.NegotiatedProtocol == callbackProtocol {
		return // it would hide a second TLS, and the nodes can dial each other
	}
	config, err := t.tlsConfig(state.PeerCertificates[0].Subject.CommonName, []string{state.NegotiatedProtocol})
	if err != nil {
		return
	}
	watched, other := client, tls.Client(rawServer, config)
	if isWatched {
		watched, other = other, watched
	}
	received := t.record(state.NegotiatedProtocol, nil)
	t.tasks.Go(func() {
		defer cancel()
		t.carry(other, watched, func(piece []byte) bool {
			received.data = append(received.data, piece...)
			return true
		})
	})
	t.carry(watched, other, t.lets)
}

func (t *Tap) lets(piece []byte) bool {
	if len(t.cutAt) > 0 && bytes.Contains(piece, t.cutAt) {
		t.cuts++
		return false
	}
	return true
}

// carry moves one direction until it ends or see returns false. It calls see with the lock held.
func (t *Tap) carry(from, to net.Conn, see func(piece []byte) bool) {
	buffer := make([]byte, 32<<10)
	for {
		size, readErr := from.Read(buffer)
		t.mu.Lock()
		passes := see(buffer[:size])
		t.mu.Unlock()
		if !passes {
			return
		}
		if _, err := to.Write(buffer[:size]); err != nil || readErr != nil {
			return
		}
	}
}
