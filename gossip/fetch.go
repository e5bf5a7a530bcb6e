package gossip

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"satchel/internal/platform/peer"
)

const (
	infoPath   = "/gossip/card"
	retryEvery = time.Second
	// linkRounds is how many changes of links in a burst are each answered at once.
	linkRounds = 8
	// A NodeInfo may queue behind table data on a slow link. Dead links fail sooner.
	fetchTimeout = 30 * time.Second
	// saveEvery keeps last-seen times about right after a crash.
	saveEvery = 10 * time.Minute
)

// greeting is what two nodes exchange about themselves, as request and as reply. Only a reply has Info.
type greeting struct {
	Run    peer.Run `json:"instance"`
	Digest string   `json:"digest"`
	Info   NodeInfo `json:"card,omitzero"`
	// The first release sends none of the rest. Known has the runs that the sender
	// has accepted, and Accepted says in a reply that the caller is one of them.
	Claim    *claim  `json:"claim,omitempty"`
	Fences   fences  `json:"fences,omitempty"`
	Known    []claim `json:"known,omitempty"`
	Accepted bool    `json:"welcome,omitempty"`
}

// contact is what is known of one target: a run, a member that is away, or an address.
type contact struct {
	fetching        bool
	due             bool // to be fetched from, even if all seems well
	fetched         bool
	rejectsUs       bool     // its node has not accepted this one
	supportsFencing bool     // its node is of a release that can turn a run away
	responder       peer.Run // who answered last
	lastErr         error    // of the last fetch
}

func (c *Cluster) contact(target peer.Run) *contact {
	if c.contacts[target] == nil {
		c.contacts[target] = &contact{}
	}
	return c.contacts[target]
}

// fetchLoop fetches the NodeInfo of every node that is missing or whose NodeInfo is out of date, and saves
// what has changed.
func (c *Cluster) fetchLoop() {
	retry := time.NewTicker(retryEvery)
	refresh := time.NewTicker(saveEvery)
	defer retry.Stop()
	defer refresh.Stop()
	linksChanged := c.port.Changed()
	// Each round tries every missing peer again. While links come and go, that would keep a busy cluster from settling.
	rounds := rate.NewLimiter(rate.Every(retryEvery), linkRounds)
	for {
		c.port.SetPeers(c.peerAddresses())
		for _, target := range c.takeDueTargets() {
			c.tasks.Go(func() { c.fetchInfo(target) })
		}
		c.saveOrLog()
		select {
		case <-c.ctx.Done():
			return
		case <-c.wake:
		case <-linksChanged:
			linksChanged = nil
			if rounds.Allow() {
				linksChanged = c.port.Changed()
			}
			c.changed.Fire()
		case <-retry.C:
			if linksChanged == nil {
				linksChanged = c.port.Changed()
				c.changed.Fire()
			}
		case <-refresh.C:
			c.mu.Lock()
			c.unsaved = true
			c.mu.Unlock()
		}
	}
}

// peerAddresses lists where links are to lead.
func (c *Cluster) peerAddresses() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Concat(c.join, c.roster.addresses())
}

// takeDueTargets returns the targets to fetch from now, and marks them as being fetched. It forgets
// the targets that are no longer of interest.
func (c *Cluster) takeDueTargets() []peer.Run {
	c.mu.Lock()
	defer c.mu.Unlock()
	var pending []peer.Run
	for _, address := range c.join {
		pending = append(pending, peer.At(address))
	}
	for _, member := range c.roster.members {
		if !member.Alive {
			pending = append(pending, member.Peer())
		}
	}
	pending = slices.DeleteFunc(pending, func(target peer.Run) bool { return c.roster.isConfirmed(c.contact(target).responder) })
	for target, d := range c.contacts {
		isLivePeer := d.responder != c.self && c.roster.isConfirmed(d.responder)
		// A node that is kept out goes on greeting its peers. That shows them that it
		// is running, and tells it when it may come in.
		keptOut := d.rejectsUs || c.registry.isFenced(c.registry.own)
		if isLivePeer && keptOut {
			pending = append(pending, target)
		}
	}
	for _, target := range append(pending, c.roster.needInfo()...) {
		c.contact(target).due = true
	}
	var due []peer.Run
	for target, d := range c.contacts {
		if d.fetching {
			continue
		}
		switch {
		case d.due:
			d.fetching = true
			d.due = false
			due = append(due, target)
		case !c.roster.isConfirmed(d.responder) && len(c.startupPending) == 0:
			delete(c.contacts, target)
		}
	}
	return due
}

// serveGreeting answers a peer's greeting. It schedules a fetch from that peer if memberlist has not
// brought its latest digest.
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
		c.contact(caller.Run).due = true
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

func (c *Cluster) sendGreeting(ctx context.Context, target peer.Run) (greeting, error) {
	c.mu.Lock()
	hello := c.ownGreeting()
	c.mu.Unlock()
	return peer.Call[greeting, greeting](ctx, c.port, target, infoPath, hello)
}

// fetchInfo fetches the NodeInfo of a target, and brings it into gossip.
func (c *Cluster) fetchInfo(target peer.Run) {
	ctx, cancel := context.WithTimeout(c.ctx, fetchTimeout)
	defer cancel()
	reply, err := c.sendGreeting(ctx, target)
	if err == nil {
		c.handleGreeting(ctx, reply)
	}
	c.mu.Lock()
	needsJoin := err == nil && !c.roster.hasDigest(reply.Run, reply.Digest)
	c.mu.Unlock()
	if needsJoin {
		// A node that memberlist has declared dead learns so in one join, and refutes it in the next fetch's.
		_, err = c.list.Join([]string{string(target) + "/" + placeholder})
	}
	if c.ctx.Err() != nil {
		return
	}
	c.updateRoster(func(r *roster) bool {
		d := c.contact(target)
		if err != nil && (d.lastErr == nil || misconfigured(err) != misconfigured(d.lastErr)) {
			c.log.Warn("cannot reach a peer; retrying", "address", target.Address(), "error", err)
		}
		d.fetching = false
		// A greeting may have news of servers or fences, which nothing else would bring to a run that stays alive.
		d.due = d.due || err != nil && r.liveRuns[target] != nil
		d.responder = reply.Run
		d.lastErr = err
		d.fetched = true
		d.supportsFencing = reply.Claim != nil
		d.rejectsUs = d.supportsFencing && !reply.Accepted
		endsStartup := c.startupPending[target] && len(c.startupPending) == 1
		delete(c.startupPending, target)
		c.noteAccepted()
		if reply.Run != "" {
			r.dropReplaced(target, reply.Run, c.port.Reaches)
		}
		// Whoever has taken the address over may know of no other node.
		if errors.Is(err, peer.ErrOtherNode) {
			r.dropReplaced(target, "", c.port.Reaches)
			if successor := c.contact(peer.At(target.Address())); !r.isConfirmed(successor.responder) {
				successor.due = true
			}
		}
		news := c.registry.admitted[reply.Run] && r.setInfo(reply.Run, reply.Info, reply.Digest)
		return news || endsStartup
	})
}

var misconfigurations = []error{peer.ErrSecret, peer.ErrOwnSecret, peer.ErrVersion}

// misconfigured tells a peer that is set up wrongly from one that is merely away.
func misconfigured(err error) bool {
	return slices.ContainsFunc(misconfigurations, func(reason error) bool { return errors.Is(err, reason) })
}

func (c *Cluster) misconfiguredPeers() []string {
	var problems []string
	for target, d := range c.contacts {
		for _, reason := range misconfigurations {
			if errors.Is(d.lastErr, reason) {
				problems = append(problems, fmt.Sprintf("cannot join %s: %v", target.Address(), reason))
			}
		}
	}
	return problems
}
