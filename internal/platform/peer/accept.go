package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"
)

// maxHandshakes bounds the connections that have not yet proved the secret.
const maxHandshakes = 256

func (p *Port) accept() {
	for p.ctx.Err() == nil {
		raw, err := p.socket.Accept()
		if err == nil {
			p.handshakes.add(raw)
			p.tasks.Go(func() { p.authenticate(raw) })
			continue
		}
		select {
		case <-p.ctx.Done():
		case <-time.After(100 * time.Millisecond): // out of descriptors, most likely
			if p.refusals.allow(netip.Addr{}, time.Now()) {
				p.log.Warn("cannot accept peers", "error", err)
			}
		}
	}
}

// authenticate does a connection's handshake, and serves it or hands it on.
func (p *Port) authenticate(raw net.Conn) {
	ctx, cancel := context.WithTimeout(p.ctx, handshakeTimeout)
	defer cancel()
	c, err := p.handshake(ctx, tls.Server(raw, p.serving), false)
	p.handshakes.remove(raw)
	if err != nil {
		p.noteMismatch(raw.RemoteAddr(), err)
		p.logRefusal(raw.RemoteAddr(), err)
		return
	}
	if !p.dispatch(ctx, c) {
		_ = c.Close()
	}
}

// dispatch reports whether the connection is now another's to close. A guest is served only links and
// requests, and itself serves only links and the callbacks that it has asked for.
func (p *Port) dispatch(ctx context.Context, c *conn) bool {
	switch {
	case c.protocol == linkProtocol:
		if c.run != "" {
			_ = p.serveLink(c, "", func() {}) // the end that dialled reports why it failed
		}
		return false
	case c.guest != nil:
		return c.protocol == http2 && p.guestConns.offer(ctx, c)
	case c.protocol == callbackProtocol:
		return p.acceptCallback(ctx, c)
	case p.isGuest:
		return false
	case c.protocol == relayProtocol:
		p.relay(ctx, c)
		return false
	}
	p.mu.Lock()
	l := p.listeners[c.protocol]
	p.mu.Unlock()
	return l != nil && p.checkConnection(ctx, c.protocol, c.run) == nil && l.offer(ctx, c)
}

func (p *Port) logRefusal(from net.Addr, err error) {
	for _, harmless := range []error{io.EOF, net.ErrClosed, context.Canceled, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, harmless) {
			return // a port probe, or a peer that gave up
		}
	}
	// A node with another secret sees our key first, and sends an alert.
	if isAlert(err) {
		err = ErrSecret
		if p.isGuest {
			err = ErrNotGuest
		}
	}
	if p.refusals.allow(AddrPort(from).Addr(), time.Now()) {
		p.log.Warn("refused a connection", "from", from.String(), "error", err)
	}
}

// handshakeSet has the connections that are in their handshake. When it is full the oldest is closed, so
// that idle connections from outside the cluster cannot keep peers out.
type handshakeSet struct {
	mu      sync.Mutex
	waiting []net.Conn
}

func (l *handshakeSet) add(c net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == maxHandshakes {
		_ = l.waiting[0].Close()
		l.waiting = slices.Delete(l.waiting, 0, 1)
	}
	l.waiting = append(l.waiting, c)
}

func (l *handshakeSet) remove(c net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.waiting, c); i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
}

// throttle allows a log line a minute for each of a few hosts.
type throttle struct {
	mu    sync.Mutex
	since time.Time
	hosts []netip.Addr
}

func (t *throttle) allow(host netip.Addr, now time.Time) bool {
	const maxHosts = 16
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.since) >= time.Minute {
		t.since = now
		t.hosts = nil
	}
	if len(t.hosts) == maxHosts || slices.Contains(t.hosts, host) {
		return false
	}
	t.hosts = append(t.hosts, host)
	return true
}

// Listener yields the authenticated connections of one protocol. Closing it
// leaves the port open, and a later call starts afresh. While a protocol has no
// listener, its connections are dropped.
func (p *Port) Listener(protocol Protocol) net.Listener {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.listeners[protocol]
	if l == nil || l.ctx.Err() != nil {
		l = p.newListener()
		p.listeners[protocol] = l
	}
	return l
}

func (p *Port) newListener() *listener {
	l := &listener{addr: p.socket.Addr(), conns: make(chan net.Conn)}
	l.ctx, l.cancel = context.WithCancel(p.ctx)
	return l
}

type listener struct {
	addr   net.Addr
	conns  chan net.Conn
	ctx    context.Context
	cancel context.CancelFunc
}

func (l *listener) offer(ctx context.Context, c net.Conn) bool {
	select {
	case l.conns <- c:
		return true
	case <-l.ctx.Done():
	case <-ctx.Done():
	}
	return false
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.cancel()
	return nil
}

func (l *listener) Addr() net.Addr { return l.addr }
