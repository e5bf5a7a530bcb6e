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
	cardPath   = "/gossip/card"
	retryEvery = time.Second
	// A card may queue behind table data on a slow link. Dead links fail sooner.
	visitTimeout = 30 * time.Second
	// saveEvery keeps last-seen times about right after a crash.
	saveEvery = 10 * time.Minute
)

// greeting is a visitor's introduction and, with the card, its answer.
type greeting struct {
	Instance instance `json:"instance"`
	Digest   string   `json:"digest"`
	Card     Card     `json:"card,omitzero"`
	// The first release sends none of the rest. Known has the runs that the sender
	// has accepted, and Welcome says in an answer that the visitor is one of them.
	Claim   *claim  `json:"claim,omitempty"`
	Fences  fences  `json:"fences,omitempty"`
	Known   []claim `json:"known,omitempty"`
	Welcome bool    `json:"welcome,omitempty"`
}

// door is what is known of one address.
type door struct {
	busy     bool
	due      bool // to be visited even if all seems well
	visited  bool
	wary     bool     // its node has not accepted this one
	judges   bool     // its node is of a release that can turn a run away
	resident instance // who answered last
	trouble  error    // of the last visit
}

func (c *Cluster) door(address string) *door {
	if c.doors[address] == nil {
		c.doors[address] = &door{}
	}
	return c.doors[address]
}

// tend visits whoever is missing or in doubt, and saves what has changed.
func (c *Cluster) tend() {
	retry := time.NewTicker(retryEvery)
	refresh := time.NewTicker(saveEvery)
	defer retry.Stop()
	defer refresh.Stop()
	for {
		for _, address := range c.claimVisits() {
			c.tasks.Go(func() { c.visit(address) })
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

// claimVisits returns the addresses to visit now, and marks them busy.
func (c *Cluster) claimVisits() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	sought := slices.Clone(c.join)
	for _, member := range c.roster.members {
		if !member.Alive {
			sought = append(sought, member.Address)
		}
	}
	sought = slices.DeleteFunc(sought, func(address string) bool { return c.roster.counts(c.door(address).resident) })
	for address, d := range c.doors {
		// This is also how a fenced node shows that it runs, and hears when it may come in.
		if d.resident != c.self && c.roster.counts(d.resident) && (d.wary || c.register.isFenced(c.register.own)) {
			sought = append(sought, address)
		}
	}
	for _, address := range append(sought, c.roster.doubts()...) {
		c.door(address).due = true
	}
	var visits []string
	for address, d := range c.doors {
		switch {
		case d.busy:
		case d.due:
			d.busy = true
			d.due = false
			visits = append(visits, address)
		case !c.roster.counts(d.resident) && len(c.unasked) == 0:
			delete(c.doors, address)
		}
	}
	return visits
}

// greet answers a visitor, and visits back if gossip has not brought its news,
// as when a firewall drops UDP.
func (c *Cluster) greet(ctx context.Context, visitor greeting) (greeting, error) {
	if visitor.Claim != nil && c.ctx.Err() == nil {
		c.meet(ctx, visitor)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return greeting{}, errors.New("the node is stopping")
	}
	if visitor.Instance != "" && !c.roster.agrees(visitor.Instance, visitor.Digest) {
		c.door(visitor.Instance.address()).due = true
	}
	reply := c.introduction()
	reply.Card = c.roster.card
	reply.Welcome = c.register.admitted[visitor.Instance] && !c.register.isFenced(c.register.own)
	return reply, nil
}

// introduction needs the lock.
func (c *Cluster) introduction() greeting {
	return greeting{Instance: c.self, Digest: c.digest, Claim: new(c.register.own), Fences: c.register.fences, Known: c.register.known()}
}

func (c *Cluster) ask(ctx context.Context, address string) (greeting, error) {
	c.mu.Lock()
	hello := c.introduction()
	c.mu.Unlock()
	return peer.Call[greeting, greeting](ctx, c.port, address, cardPath, hello)
}

// visit fetches the card of the node at an address, and brings it into gossip.
func (c *Cluster) visit(address string) {
	ctx, cancel := context.WithTimeout(c.ctx, visitTimeout)
	defer cancel()
	reply, err := c.ask(ctx, address)
	if err == nil {
		c.meet(ctx, reply)
	}
	c.mu.Lock()
	stranger := err == nil && !c.roster.agrees(reply.Instance, reply.Digest)
	c.mu.Unlock()
	if stranger {
		// A node held to be dead learns of it in one exchange and refutes it in the next visit's.
		_, err = c.list.Join([]string{string(anyoneAt(address)) + "/" + placeholder})
	}
	if c.ctx.Err() != nil {
		return
	}
	c.update(func(r *roster) bool {
		d := c.door(address)
		if err != nil && (d.trouble == nil || refused(err) != refused(d.trouble)) {
			c.log.Warn("cannot reach a peer; retrying", "address", address, "error", err)
		}
		d.busy = false
		d.resident = reply.Instance
		d.trouble = err
		d.visited = true
		d.judges = reply.Claim != nil
		d.wary = d.judges && !reply.Welcome
		opens := c.unasked[address] && len(c.unasked) == 1
		delete(c.unasked, address)
		c.noteWelcome()
		if reply.Instance != "" {
			r.absent(address, reply.Instance)
		}
		news := c.register.admitted[reply.Instance] && r.answered(reply.Instance, reply.Card, reply.Digest)
		return news || opens
	})
}

// refused tells a peer that is set up wrongly from one that is merely away.
func refused(err error) bool {
	return errors.Is(err, peer.ErrSecret) || errors.Is(err, peer.ErrVersion)
}

func (c *Cluster) refusals() []string {
	var problems []string
	for address, d := range c.doors {
		for _, reason := range []error{peer.ErrSecret, peer.ErrVersion} {
			if errors.Is(d.trouble, reason) {
				problems = append(problems, fmt.Sprintf("cannot join %s: %v", address, reason))
			}
		}
	}
	return problems
}
