package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

// conn is an authenticated connection that ends with its port. It also hides
// the TLS from net/http, which would want "h2" as the protocol's name.
type conn struct {
	net.Conn
	port     *Port
	raw      net.Conn
	protocol Protocol
	// key is the other end's, and shownKey the one that this end has shown.
	key, shownKey Key
	// run names the other end, or is empty. Guest is nil if that is a member.
	run    Run
	guest  *guestState
	dialed bool
	opened time.Time
	ctx    context.Context // ends when the connection is closed
	cancel context.CancelFunc

	// The port's mutex guards the rest. Route is set for the connections that Dial returns, and
	// outdated counts the checks in a row that have found a better one.
	route    *route
	outdated int
}

var errTooManyConnections = fmt.Errorf("a guest may have %d connections", maxGuestConnections)

// track registers a connection after its handshake, so that Drop, SetAccess and Close can end it.
func (p *Port) track(secured *tls.Conn, dialed bool, shownKey Key) (*conn, error) {
	state := secured.ConnectionState()
	c := &conn{Conn: secured, port: p, raw: secured.NetConn(), protocol: Protocol(state.NegotiatedProtocol), dialed: dialed, shownKey: shownKey, opened: time.Now()}
	c.key, _ = keyOf(state) // the handshake has found one
	c.run = Run(state.PeerCertificates[0].Subject.CommonName)
	p.mu.Lock()
	defer p.mu.Unlock()
	// Access may have changed during the handshake.
	guest, err := p.identify(c.key)
	if err != nil {
		return nil, err
	}
	if !p.isOwn(shownKey) {
		return nil, net.ErrClosed
	}
	if guest != nil && len(p.connsOf(guest)) >= maxGuestConnections {
		return nil, errTooManyConnections
	}
	c.guest = guest
	c.ctx, c.cancel = context.WithCancel(p.ctx)
	context.AfterFunc(c.ctx, func() { _ = c.Close() })
	if _, isNested := c.raw.(*conn); guest != nil && !isNested {
		c.Conn = meteredConn{secured, c.ctx, guest.bytes}
	}
	p.conns[c] = true
	return c, nil
}

func (c *conn) caller() Caller {
	if c.guest == nil {
		return Caller{Run: c.run}
	}
	return Caller{Run: c.run, Guest: &c.guest.Guest}
}

// Read words the other end's refusal of this one's key. In TLS 1.3 a client learns of that only as it reads.
func (c *conn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	switch {
	case !isAlert(err):
		return n, err
	case c.port.isGuest:
		return n, ErrNotGuest
	case c.guest != nil:
		return n, ErrNotHost
	default:
		return n, ErrOwnSecret
	}
}

func isAlert(err error) bool {
	alert, ok := errors.AsType[*net.OpError](err)
	return ok && alert.Op == "remote error"
}

// cut has the connection closed in a moment. Unlike Close, it can be called with the port's mutex held.
func (c *conn) cut() { c.cancel() }

// Close skips TLS's close_notify alert, which can block on a dead link. Every protocol
// here frames its messages, so a cut is never taken for an end.
func (c *conn) Close() error {
	c.port.mu.Lock()
	delete(c.port.conns, c)
	c.port.mu.Unlock()
	err := c.raw.Close()
	c.cancel()
	return err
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
