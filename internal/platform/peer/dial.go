package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

// connectTimeout is how long an address that a link has just reached may take to answer. It allows for two lost packets.
const connectTimeout = 4 * time.Second

// mostRoutes bounds those that one dial tries. Every member offers to relay for a node that has only just died.
const mostRoutes = 6

// Dial connects to a member, by the best route that works. The context limits only the connecting.
func (p *Port) Dial(ctx context.Context, protocol Protocol, target Run) (net.Conn, error) {
	return p.dial(ctx, protocol, target, Rule{Ungated: protocol != Raft})
}

func (p *Port) dial(ctx context.Context, protocol Protocol, target Run, rule Rule) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	if p.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	if err := p.checkConnection(ctx, protocol, ""); err != nil {
		return nil, err
	}
	var failure error
	if !settled(p.routesTo(target), time.Now()) {
		c, err := p.dialUnlinked(ctx, protocol, target)
		if err == nil {
			return p.noteRoute(c, route{way: Direct, to: c.run}), nil
		}
		failure = err
	}
	routes, err := p.admittedRoutes(ctx, target, rule)
	if err != nil {
		return nil, err
	}
	for _, r := range routes[:min(len(routes), mostRoutes)] {
		c, err := p.dialRoute(ctx, protocol, r, rule.Traffic)
		if err == nil {
			return p.noteRoute(c, r), nil
		}
		failure = err
		if ctx.Err() != nil {
			break
		}
	}
	return nil, cmp.Or(failure, ErrNoLink)
}

func (p *Port) noteRoute(c *conn, r route) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.route = &r
	return c
}

// dialUnlinked tries the target's address, until a route to it is found.
func (p *Port) dialUnlinked(ctx context.Context, protocol Protocol, target Run) (*conn, error) {
	// That refusal comes after the handshake, where a request may see no more than a reset.
	if err := p.LinkError(target.Address()); errors.Is(err, ErrOwnSecret) {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { // ends with ctx
		defer cancel()
		for ctx.Err() == nil {
			changed := p.Changed()
			if settled(p.routesTo(target), time.Now()) {
				return
			}
			select {
			case <-changed:
			case <-time.After(directFirst / 4):
			case <-ctx.Done():
			}
		}
	}()
	c, err := p.dialAddress(ctx, dialTarget{address: target.Address()}, protocol)
	if err != nil {
		return nil, err
	}
	return requireName(c, target)
}

// requireName closes a connection that has led to another node. A node of the first release cannot be told from any other.
func requireName(c *conn, target Run) (*conn, error) {
	if target.Name() == "" || c.run == "" || c.run.Name() == target.Name() {
		return c, nil
	}
	_ = c.Close()
	return nil, fmt.Errorf("%s is %q and not %q: %w", target.Address(), c.run.Name(), target.Name(), ErrOtherNode)
}

func (p *Port) dialRoute(ctx context.Context, protocol Protocol, r route, traffic Traffic) (*conn, error) {
	var raw net.Conn
	var err error
	if r.way == Relayed {
		raw, err = p.openRelay(ctx, r, traffic)
	} else {
		raw, err = p.openOver(ctx, r.link)
	}
	if err != nil {
		return nil, err
	}
	c, err := p.secure(ctx, raw, nil, protocol)
	if err != nil && r.way == Relayed {
		return nil, fmt.Errorf("handshake with %q through %q: %w", r.to.Name(), r.relay().Name(), err)
	}
	if err != nil {
		return nil, fmt.Errorf("handshake with %q: %w", r.to.Name(), err)
	}
	if c.run != r.to { // the gate was asked about that very run, and a clone has its name
		_ = c.Close()
		return nil, fmt.Errorf("another run has answered for %q: %w", r.to.Name(), ErrOtherNode)
	}
	return c, nil
}

// openOver returns a new connection with the other end of a link, on which that awaits a handshake.
func (p *Port) openOver(ctx context.Context, l *link) (net.Conn, error) {
	if l.address == "" {
		return p.requestCallback(ctx, l)
	}
	return p.connectBeside(ctx, l)
}

// connectBeside dials a link's address once more. If that fails it ends the link: a firewall may let old
// connections be and refuse new ones, and the link would go on promising a route.
func (p *Port) connectBeside(ctx context.Context, l *link) (net.Conn, error) {
	connecting, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	defer context.AfterFunc(l.conn.ctx, cancel)()
	raw, err := p.dialer.DialContext(connecting, "tcp", l.conn.RemoteAddr().String()) // looking a name up may take longer
	if err != nil && ctx.Err() == nil {
		l.conn.cut()
	}
	return raw, err
}

// dialAddress connects to an address, where the target's guest must answer, or else a member.
func (p *Port) dialAddress(ctx context.Context, target dialTarget, protocols ...Protocol) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	raw, err := p.dialer.DialContext(ctx, "tcp", target.address)
	if err != nil {
		return nil, err
	}
	c, err := p.secure(ctx, raw, target.guest, protocols...)
	if err != nil {
		return nil, fmt.Errorf("handshake with %s: %w", target.address, err)
	}
	return c, nil
}

// secure does the client's side of the handshake with a guest, or with a member if that is nil. It closes raw if it fails.
func (p *Port) secure(ctx context.Context, raw net.Conn, guest *guestState, protocols ...Protocol) (*conn, error) {
	secured := tls.Client(raw, withProtocols(p.tlsConfig, protocols...))
	c, err := p.handshake(ctx, secured, true)
	if err == nil && c.guest != guest {
		_ = c.Close()
		err = ErrSecret
	}
	if errors.Is(err, ErrSecret) && guest != nil {
		return nil, ErrNotGuest
	}
	return c, err
}

// handshake closes the connection if it fails.
func (p *Port) handshake(ctx context.Context, secured *tls.Conn, dialed bool) (c *conn, err error) {
	// If the secret changes meanwhile, the handshake may show a later key. The connection then only ends earlier than it need.
	p.mu.Lock()
	shownKey := p.key
	p.mu.Unlock()
	err = secured.HandshakeContext(ctx)
	if err == nil && secured.ConnectionState().NegotiatedProtocol == "" {
		err = ErrVersion
	}
	if err == nil {
		c, err = p.track(secured, dialed, shownKey)
	}
	if err != nil {
		_ = secured.NetConn().Close()
	}
	return c, err
}
