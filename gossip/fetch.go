package gossip

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"satchel/internal/platform/peer"
)

const (
	infoPath   = "/gossip/card"
	retryEvery = time.Second
	// A NodeInfo may queue behind table data on a slow link. Dead links fail sooner.
	fetchTimeout = 30 * time.Second
	// saveEvery keeps last-seen times about right after a crash.
	saveEvery = 10 * time.Minute
)

// greeting is what two nodes exchange about themselves, as request and as reply. Only a reply has Info.
type greeting struct {
	Run    runID    `json:"instance"`
	Digest string   `json:"digest"`
	Info   NodeInfo `json:"card,omitzero"`
	// The first release sends none of the rest. Known has the runs that the sender
	// has accepted, and Accepted says in a reply that the caller is one of them.
	Claim    *claim  `json:"claim,omitempty"`
	Fences   fences  `json:"fences,omitempty"`
	Known    []claim `json:"known,omitempty"`
	Accepted bool    `json:"welcome,omitempty"`
}

// addrState is what is known of one address.
type addrState struct {
	fetching        bool
	due             bool // to be fetched from, even if all seems well
	fetched         bool
	rejectsUs       bool  // its node has not accepted this one
	supportsFencing bool  // its node is of a release that can turn a run away
	responder       runID // who answered last
	lastErr         error // of the last fetch
}

func (c *Cluster) addrState(address string) *addrState {
	if c.addrs[address] == nil {
		c.addrs[address] = &addrState{}
	}
	return c.addrs[address]
}

// fetchLoop fetches the NodeInfo of every node that is missing or whose NodeInfo is out of date, and saves
// what has changed.
func (c *Cluster) fetchLoop() {
	retry := time.NewTicker(retryEvery)
	refresh := time.NewTicker(saveEvery)
	defer retry.Stop()
	defer refresh.Stop()
	for {
		for _, address := range c.takeDueAddresses() {
			c.tasks.Go(func() { c.fetchInfo(address) })
		}
		c.saveOrLog()
		select {
		case <-c.ctx.Done():
			return
		case <-c.wake:
		case <-retry.C:
		case <-refresh.C:
			c.mu.Lock()
			c.unsaved = true
			c.mu.Unlock()
		}
	}
}

// takeDueAddresses returns the addresses to fetch from now, and marks them as being fetched. It forgets
// the addresses that are no longer of interest.
func (c *Cluster) takeDueAddresses() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	pending := slices.Clone(c.join)
	for _, member := range c.roster.members {
		if !member.Alive {
			pending = append(pending, member.Address)
		}
	}
	pending = slices.DeleteFunc(pending, func(address string) bool { return c.roster.isConfirmed(c.addrState(address).responder) })
	for address, d := range c.addrs {
		isLivePeer := d.responder != c.self && c.roster.isConfirmed(d.responder)
		// A node that is kept out goes on greeting its peers. That shows them that it
		// is running, and tells it when it may come in.
		keptOut := d.rejectsUs || c.registry.isFenced(c.registry.own)
		if isLivePeer && keptOut {
			pending = append(pending, address)
		}
	}
	for _, address := range append(pending, c.roster.needInfo()...) {
		c.addrState(address).due = true
	}
	var due []string
	for address, d := range c.addrs {
		if d.fetching {
			continue
		}
		switch {
		case d.due:
			d.fetching = true
			d.due = false
			due = append(due, address)
		case !c.roster.isConfirmed(d.responder) && len(c.startupPending) == 0:
			delete(c.addrs, address)
		}
	}
	return due
}

// serveGreeting answers a peer's greeting. It schedules a fetch from that peer if memberlist has not
// brought its latest digest, as when a firewall drops UDP.
func (c *Cluster) serveGreeting(ctx context.Context, caller greeting) (greeting, error) {
	if caller.Claim != nil && c.ctx.Err() == nil {
		c.handleGreeting(ctx, caller)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return greeting{}, errors.New("the node is stopping")
	}
	if caller.Run != "" && !c.roster.hasDigest(caller.Run, caller.Digest) {
		c.addrState(caller.Run.address()).due = true
	}
	reply := c.ownGreeting()
	reply.Info = c.roster.info
	reply.Accepted = c.registry.admitted[caller.Run] && !c.registry.isFenced(c.registry.own)
	return reply, nil
}

// ownGreeting returns this node's greeting. The caller holds mu.
func (c *Cluster) ownGreeting() greeting {
	return greeting{
		Run:    c.self,
		Digest: c.digest,
		Claim:  new(c.registry.own),
		Fences: c.registry.fences,
		Known:  c.registry.acceptedRuns(),
	}
}

func (c *Cluster) sendGreeting(ctx context.Context, address string) (greeting, error) {
	c.mu.Lock()
	hello := c.ownGreeting()
	c.mu.Unlock()
	return peer.Call[greeting, greeting](ctx, c.port, address, infoPath, hello)
}

// fetchInfo fetches the NodeInfo of the node at an address, and brings it into gossip.
func (c *Cluster) fetchInfo(address string) {
	ctx, cancel := context.WithTimeout(c.ctx, fetchTimeout)
	defer cancel()
	reply, err := c.sendGreeting(ctx, address)
	if err == nil {
		c.handleGreeting(ctx, reply)
	}
	c.mu.Lock()
	needsJoin := err == nil && !c.roster.hasDigest(reply.Run, reply.Digest)
	c.mu.Unlock()
	if needsJoin {
		// A node that memberlist has declared dead learns so in one join, and refutes it in the next fetch's.
		_, err = c.list.Join([]string{string(anyoneAt(address)) + "/" + placeholder})
	}
	if c.ctx.Err() != nil {
		return
	}
	c.updateRoster(func(r *roster) bool {
		d := c.addrState(address)
		if err != nil && (d.lastErr == nil || misconfigured(err) != misconfigured(d.lastErr)) {
			c.log.Warn("cannot reach a peer; retrying", "address", address, "error", err)
		}
		d.fetching = false
		d.responder = reply.Run
		d.lastErr = err
		d.fetched = true
		d.supportsFencing = reply.Claim != nil
		d.rejectsUs = d.supportsFencing && !reply.Accepted
		endsStartup := c.startupPending[address] && len(c.startupPending) == 1
		delete(c.startupPending, address)
		c.noteAccepted()
		if reply.Run != "" {
			r.dropOthersAt(address, reply.Run)
		}
		news := c.registry.admitted[reply.Run] && r.setInfo(reply.Run, reply.Info, reply.Digest)
		return news || endsStartup
	})
}

// misconfigured tells a peer that is set up wrongly from one that is merely away.
func misconfigured(err error) bool {
	return errors.Is(err, peer.ErrSecret) || errors.Is(err, peer.ErrVersion)
}

func (c *Cluster) misconfiguredPeers() []string {
	var problems []string
	for address, d := range c.addrs {
		for _, reason := range []error{peer.ErrSecret, peer.ErrVersion} {
			if errors.Is(d.lastErr, reason) {
				problems = append(problems, fmt.Sprintf("cannot join %s: %v", address, reason))
			}
		}
	}
	return problems
}
