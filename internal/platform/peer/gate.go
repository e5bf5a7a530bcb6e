package peer

import (
	"context"
	"crypto/tls"
)

// The secret proves only that the other end belongs
// to the cluster, as a clone does too, so each end also names its run in its
// certificate. A peer of the first release names none, and is not asked for one.

// Gate returns nil if a run may take part in the cluster. It may wait for that to be decided.
type Gate func(ctx context.Context, run Run) error

type guard struct {
	run         Run
	certificate tls.Certificate
	gate        Gate
}

// Guard names this node's run to its peers, and installs the gate. From then on, requests and Raft
// connections in either direction work only while the gate admits this run. Incoming ones also need it to
// admit the caller's run, if that is a member. Links, gossip and ungated paths are not checked.
func (p *Port) Guard(run Run, gate Gate) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	certificate, err := certificateFor(p.guard.Load().certificate, run)
	if err != nil {
		return err
	}
	p.guard.Store(&guard{run: run, certificate: certificate, gate: gate})
	p.reconcileDialers()
	return nil
}

// Run is this node's, or empty before Guard.
func (p *Port) Run() Run { return p.guard.Load().run }

// Drop ends the connections with a member's run, or all connections if it is this node's own. Links
// stay, as a node that is kept out must still be asked whether it runs.
func (p *Port) Drop(run Run) {
	all := run == p.Run()
	p.mu.Lock()
	var dropped []*conn
	for c := range p.conns {
		if c.protocol != linkProtocol && (all || c.run == run && c.guest == nil) {
			dropped = append(dropped, c)
		}
	}
	p.mu.Unlock()
	for _, c := range dropped {
		_ = c.Close() // its user sees the cut
	}
}

// installGuard makes both ends of a handshake show the current guard's certificate.
func (p *Port) installGuard() {
	p.guard.Store(&guard{certificate: p.tlsConfig.Certificates[0], gate: func(context.Context, Run) error { return nil }})
	p.tlsConfig.Certificates = nil
	p.tlsConfig.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return &p.guard.Load().certificate, nil
	}
	p.tlsConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &p.guard.Load().certificate, nil
	}
}

// checkGate asks the gate about this run and, if it has a name, about the other end's.
func (p *Port) checkGate(ctx context.Context, caller Run) error {
	g := p.guard.Load()
	if err := g.gate(ctx, g.run); err != nil || caller == "" {
		return err
	}
	return g.gate(ctx, caller)
}

// admittedRoutes lists the routes to a target, without those to a stand-in that the gate keeps out: a link
// may lead to a clone, at the address that its original advertises. It fails if that leaves none.
func (p *Port) admittedRoutes(ctx context.Context, target Run, rule Rule) (admitted []route, refusal error) {
	verdicts := map[Run]error{target: nil}
	for _, r := range p.routesTo(target) {
		if _, asked := verdicts[r.to]; !asked && !rule.Ungated {
			verdicts[r.to] = p.checkGate(ctx, r.to)
		}
		if err := verdicts[r.to]; err != nil {
			refusal = err
			continue
		}
		admitted = append(admitted, r)
	}
	if len(admitted) == 0 {
		return nil, refusal
	}
	return admitted, nil
}

func (p *Port) checkRequest(ctx context.Context, path string, caller Run) error {
	if Paths[path].Ungated {
		return nil
	}
	return p.checkGate(ctx, caller)
}

// checkConnection applies the gate to Raft connections. HTTP is checked for each request instead, and
// gossip not at all.
func (p *Port) checkConnection(ctx context.Context, protocol Protocol, caller Run) error {
	if protocol != Raft {
		return nil
	}
	return p.checkGate(ctx, caller)
}
