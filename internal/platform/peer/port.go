// Package peer owns the one TCP port between nodes: mutual TLS derived from the
// cluster secret, the protocols that share it, and requests over HTTP/2.
package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// handshakeTimeout covers the name's look-up too, so it outlasts a dead first name server.
const handshakeTimeout = 10 * time.Second

// Port accepts and makes the connections of one node.
type Port struct {
	log        *slog.Logger
	socket     net.Listener
	addr       netip.AddrPort
	tlsConfig  *tls.Config
	dialer     net.Dialer
	mux        *http.ServeMux
	server     *http.Server
	client     *http.Transport
	handshakes handshakeSet
	refusals   throttle
	guard      atomic.Pointer[guard]
	// exempt has the paths that need not pass the gate.
	exempt sync.Map

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu        sync.Mutex
	listeners map[Protocol]*listener
	conns     map[*conn]bool
}

// Listen opens the port and serves it until Close.
func Listen(listen string, secret []byte, log *slog.Logger) (*Port, error) {
	config, err := newTLSConfig(secret)
	if err != nil {
		return nil, err
	}
	socket, err := new(net.ListenConfig).Listen(context.Background(), "tcp", listen)
	if err != nil {
		return nil, ListenError("listen", listen, err)
	}
	p := &Port{
		log:       log,
		socket:    socket,
		addr:      AddrPort(socket.Addr()),
		tlsConfig: config,
		listeners: map[Protocol]*listener{},
		conns:     map[*conn]bool{},
	}
	p.installGuard()
	if ip := p.addr.Addr(); !ip.IsUnspecified() {
		p.dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 0))
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.startHTTP()
	serving := serverTLSConfig(config)
	p.tasks.Go(func() { p.accept(serving) })
	return p, nil
}

// ListenError explains why the address in a setting could not be opened.
func ListenError(setting, address string, err error) error {
	remedy := "use an address of this machine"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		remedy = "stop the program that has the port (another Satchel node?), or choose another port"
	case errors.Is(err, syscall.EACCES):
		remedy = "choose a port above 1023"
	}
	return fmt.Errorf("%s = %q: %w; %s", setting, address, err, remedy)
}

// AddrPort returns a TCP connection's or listener's address in comparable form.
func AddrPort(addr net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(addr.String()) // the zero value for other networks
	return parsed
}

// Addr is the address that the port is bound to, which may be a wildcard.
func (p *Port) Addr() netip.AddrPort { return p.addr }

// Self is an address at which this node reaches itself.
func (p *Port) Self() string {
	if p.addr.Addr().IsUnspecified() {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), p.addr.Port()).String()
	}
	return p.addr.String()
}

// Close ends every connection and waits for the handlers to return.
func (p *Port) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	_ = p.socket.Close()
	_ = p.server.Close()
	p.client.CloseIdleConnections()
	p.tasks.Wait()
}

// Dial connects to the node at address. The context limits only the connecting.
func (p *Port) Dial(ctx context.Context, protocol Protocol, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	if p.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	if err := p.checkConnection(ctx, protocol, ""); err != nil {
		return nil, err
	}
	raw, err := p.dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	secured := tls.Client(raw, withProtocols(p.tlsConfig, protocol))
	if err := handshake(ctx, secured); err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("handshake with %s: %w", address, err)
	}
	return p.track(secured), nil
}

func handshake(ctx context.Context, secured *tls.Conn) error {
	if err := secured.HandshakeContext(ctx); err != nil {
		return err
	}
	if secured.ConnectionState().NegotiatedProtocol == "" {
		return ErrVersion
	}
	return nil
}

// conn is an authenticated connection that ends with its port. It also hides
// the TLS from net/http, which would want "h2" as the protocol's name.
type conn struct {
	net.Conn
	raw net.Conn
	// run names the other end, or is empty.
	run     string
	release func()
}

// track registers a connection, so that Drop and Close can end it.
func (p *Port) track(secured *tls.Conn) *conn {
	raw := secured.NetConn()
	c := &conn{Conn: secured, raw: raw, run: secured.ConnectionState().PeerCertificates[0].Subject.CommonName}
	unbind := context.AfterFunc(p.ctx, func() { _ = raw.Close() })
	c.release = func() {
		unbind()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, c)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[c] = true
	return c
}

// Close skips TLS's close_notify alert, which can block on a dead link. Every protocol
// here frames its messages, so a cut is never taken for an end.
func (c *conn) Close() error {
	c.release()
	return c.raw.Close()
}

// EndWith closes conn when ctx ends, so that a silent peer cannot delay a stop.
func EndWith(ctx context.Context, conn net.Conn) net.Conn {
	return boundConn{conn, context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}
