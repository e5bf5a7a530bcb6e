package peer

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"satchel/internal/platform/wake"
)

const (
	// A link is dialled again after shortestRedial at first, and then at most longestRedial after each failure.
	shortestRedial = 100 * time.Millisecond
	longestRedial  = 2 * time.Second
	// moveAfter is for how many checks, a second apart, a connection must be outdated before it is ended. So
	// short requests finish, and a link that comes and goes moves nothing.
	moveAfter = 3
)

// dialTarget is an address to keep a link with, and the guest that is expected there, or nil for a member.
type dialTarget struct {
	address string
	guest   *guestState
}

// dialer keeps one link up.
type dialer struct {
	stop context.CancelFunc
	wake chan struct{}
	// err is why the link is down. The port's mutex guards it.
	err error
}

// SetPeers replaces the addresses of members that this node keeps dialling until it has a link with each.
func (p *Port) SetPeers(addresses []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.peers = addresses
	p.reconcileDialers()
}

// LinkError says why there is no link to a member's address, or returns nil.
func (p *Port) LinkError(address string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if d := p.dialers[dialTarget{address: address}]; d != nil {
		return d.err
	}
	return nil
}

// reconcileDialers expects the mutex. A link needs the run's name, so none is made before Guard.
func (p *Port) reconcileDialers() {
	if p.ctx.Err() != nil || p.Run() == "" {
		return
	}
	wanted := map[dialTarget]bool{}
	for _, address := range p.peers {
		wanted[dialTarget{address: address}] = true
	}
	for _, guest := range p.guests {
		if guest.Address != "" {
			wanted[dialTarget{guest.Address, guest}] = true
		}
	}
	for target, d := range p.dialers {
		if !wanted[target] {
			d.stop()
			delete(p.dialers, target)
		}
	}
	for target := range wanted {
		if p.dialers[target] == nil {
			ctx, stop := context.WithCancel(p.ctx)
			d := &dialer{stop: stop, wake: make(chan struct{}, 1)}
			p.dialers[target] = d
			p.tasks.Go(func() { p.keepLink(ctx, target, d) })
		}
	}
}

// dialNow ends the wait before the next try at an address whose node has shown up. The caller holds mu.
func (p *Port) dialNow(address string) {
	if d := p.dialers[dialTarget{address: address}]; d != nil {
		wake.Nudge(d.wake)
	}
}

func (p *Port) keepLink(ctx context.Context, target dialTarget, d *dialer) {
	setErr := func(err error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		d.err = err
	}
	delays := backoff.ExponentialBackOff{InitialInterval: shortestRedial, MaxInterval: longestRedial, Multiplier: 2, RandomizationFactor: 0.2}
	for {
		began := time.Now()
		wasUp := false
		setErr(p.dialLink(ctx, target, func() {
			wasUp = true
			setErr(nil)
		}))
		if wasUp && time.Since(began) > longestRedial {
			delays.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-d.wake:
		case <-time.After(delays.NextBackOff()):
		}
	}
}

var errNoLinks = errors.New("that node is starting, or runs a release that has neither links nor guests")

// dialLink returns when the link has failed.
func (p *Port) dialLink(ctx context.Context, target dialTarget, up func()) error {
	// A node of the first release takes the second protocol. If it found none, it would log a refusal.
	c, err := p.dialAddress(ctx, target, linkProtocol, http2)
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	if c.protocol != linkProtocol || c.run == "" {
		return errNoLinks
	}
	if c.run == p.Run() && c.guest == nil {
		return nil
	}
	defer context.AfterFunc(ctx, c.cut)()
	return p.serveLink(c, target.address, up)
}

// moveConnections ends the connections whose route is outdated. Their users dial again, by the best one.
func (p *Port) moveConnections() {
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-wake.Beat(linkPing):
		}
		p.mu.Lock()
		for c := range p.conns {
			if c.route == nil || !isOutdated(*c.route, routesToRun(c.run, p.links)) {
				c.outdated = 0
				continue
			}
			c.outdated++
			if c.outdated > moveAfter {
				c.cut()
			}
		}
		p.mu.Unlock()
	}
}
