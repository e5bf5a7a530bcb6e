package peer

import (
	"context"
	"crypto/tls"
	"net"
)

// A run is one start of one node. The secret proves only that the other end belongs
// to the cluster, as a clone does too, so each end also names its run in its
// certificate. A peer of the first release names none, and is not asked for one.

// Gate returns nil if a run may take part in the cluster. It may wait for that to be decided.
type Gate func(ctx context.Context, run string) error

type guard struct {
	run         string
	certificate tls.Certificate
	gate        Gate
}

// Guard names this node's run to its peers, and installs the gate. From then on, requests and Raft
// connections in either direction work only while the gate admits this run. Incoming ones also need it to
// admit the caller's run. Gossip and exempt paths are not checked.
func (p *Port) Guard(run string, gate Gate) error {
	certificate, err := certificateFor(p.guard.Load().certificate, run)
	if err != nil {
		return err
	}
	p.guard.Store(&guard{run: run, certificate: certificate, gate: gate})
	return nil
}

// Exempt lets a path be called and served without the gate. It is for questions that change nothing.
func (p *Port) Exempt(path string) { p.exempt.Store(path, true) }

// Drop ends the connections with a run, or all connections if it is this node's own.
func (p *Port) Drop(run string) {
	all := run == p.guard.Load().run
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		if all || c.run == run {
			_ = c.raw.Close() // its user sees the cut
		}
	}
}

// installGuard makes both ends of a handshake show the current guard's certificate.
func (p *Port) installGuard() {
	p.guard.Store(&guard{certificate: p.tlsConfig.Certificates[0], gate: func(context.Context, string) error { return nil }})
	p.tlsConfig.Certificates = nil
	p.tlsConfig.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return &p.guard.Load().certificate, nil
	}
	p.tlsConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &p.guard.Load().certificate, nil
	}
}

// checkGate asks the gate about this run and, if it has a name, about the caller's.
func (p *Port) checkGate(ctx context.Context, caller string) error {
	g := p.guard.Load()
	if err := g.gate(ctx, g.run); err != nil || caller == "" {
		return err
	}
	return g.gate(ctx, caller)
}

func (p *Port) checkRequest(ctx context.Context, path, caller string) error {
	if _, exempt := p.exempt.Load(path); exempt {
		return nil
	}
	return p.checkGate(ctx, caller)
}

// checkConnection applies the gate to Raft connections. HTTP is checked for each request instead, and
// gossip not at all.
func (p *Port) checkConnection(ctx context.Context, protocol Protocol, caller string) error {
	if protocol != Raft {
		return nil
	}
	return p.checkGate(ctx, caller)
}

type callerKey struct{}

func withCaller(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, callerKey{}, c.(*conn).run)
}

func callerOf(ctx context.Context) string {
	run, _ := ctx.Value(callerKey{}).(string)
	return run
}
