package gossip

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
)

const (
	// openingTimeout is how long a node that starts waits for silent peers before it takes part.
	openingTimeout = 2 * time.Second
	// lookTimeout is how long a run has to answer before another may have its name.
	lookTimeout = 3 * time.Second
	// admitTimeout is how long a request waits for its run to be judged.
	admitTimeout = openingTimeout + lookTimeout
)

// Standing returns nil while this node may take part in the cluster. A *status.Fault
// means that it is fenced, and any other error that it has only just started.
// Changed announces when that changes.
func (c *Cluster) Standing() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.standing()
}

func (c *Cluster) standing() error {
	if f, fenced := c.register.fences.binding(c.register.own); fenced {
		return f.explain(c.register.own)
	}
	if len(c.unasked) > 0 || c.register.outdated {
		return errUndecided
	}
	return nil
}

// AwaitStanding is Standing, but waits a moment for a node that has just started.
func (c *Cluster) AwaitStanding(ctx context.Context) error { return c.admit(ctx, string(c.self)) }

// Outdated reports whether another run has held this node's name since data_dir was
// last written, because it was restored or copied. The node then stays out of the
// cluster until Renew says that the promises stored there will not be acted on.
func (c *Cluster) Outdated() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.register.outdated && !c.register.isFenced(c.register.own)
}

// Renew ends what Outdated reports.
func (c *Cluster) Renew() {
	c.update(func(*roster) bool {
		c.register.renew()
		return true
	})
	c.saveOrLog()
}

// Fenced lists the fenced nodes that are running, this one included.
func (c *Cluster) Fenced() (fenced []status.Fenced) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, run := range c.register.fenced(time.Now()) {
		f, _ := c.register.fences.binding(run)
		fenced = append(fenced, status.Fenced{Name: run.name(), Address: run.address(), Error: f.explain(run).Error()})
	}
	return fenced
}

// admit is the port's gate.
func (c *Cluster) admit(ctx context.Context, run string) error {
	var timeout <-chan time.Time
	for {
		changed, err := c.verdict(instance(run))
		if !errors.Is(err, errUndecided) {
			return err
		}
		if timeout == nil {
			timeout = time.After(admitTimeout)
		}
		select {
		case <-changed:
		case <-timeout:
			return err
		case <-ctx.Done():
			return err
		}
	}
}

func (c *Cluster) verdict(who instance) (changed <-chan struct{}, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if who == c.self {
		return c.changed.Next(), c.standing()
	}
	if err = c.register.verdict(who); errors.Is(err, errUndecided) {
		c.door(who.address()).due = true
	}
	return c.changed.Next(), err
}

// meet takes in what a peer has said, and decides whether its run may take part.
func (c *Cluster) meet(ctx context.Context, g greeting) {
	c.hear(g)
	if g.Instance == c.self {
		return
	}
	for found := (findings{}); ctx.Err() == nil; {
		var sought []instance
		c.revise(func(r *register) {
			sought = r.judge(c.claimOf(g), found, time.Now())
			// The runs that a clone has accepted may be other clones, which say nothing about data_dir.
			if r.admitted[g.Instance] {
				r.compare(g.Known)
			}
		})
		if len(sought) == 0 {
			return
		}
		for _, who := range sought {
			found[who] = c.look(ctx, who)
		}
	}
}

func (c *Cluster) hear(g greeting) {
	c.revise(func(r *register) {
		r.learn(g.Fences)
		r.follow(g.Known)
		for _, other := range g.Known {
			if len(c.unasked) > 0 && other.conflicts(r.own) && !r.own.descendsFrom(other) {
				c.askBeforeOpening(other.address())
			}
		}
	})
}

// claimOf makes up a claim for a node of the first release, which sends none. It needs the lock.
func (c *Cluster) claimOf(g greeting) claim {
	if g.Claim != nil {
		return *g.Claim
	}
	made := claim{Instance: g.Instance, Databases: g.Card.Databases}
	if holder := c.register.holders[made.name()]; holder.address() == made.address() {
		made.Welcomed = longAgo
	}
	return made
}

var longAgo = time.Unix(0, 0)

// look finds out who is at a run's address now. It does not introduce this node,
// or the other would look for this one's rivals in turn.
func (c *Cluster) look(ctx context.Context, who instance) finding {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	reply, err := peer.Call[greeting, greeting](ctx, c.port, who.address(), cardPath, greeting{})
	if err == nil {
		c.hear(reply)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		return finding{resident: new(c.claimOf(reply))}
	}
	vacant := errors.Is(err, syscall.ECONNREFUSED) || refused(err)
	return finding{doubtful: !vacant && c.roster.sightings[who] != nil}
}

// revise changes the register, and brings the roster, the connections, the peers and data_dir in line with it.
func (c *Cluster) revise(change func(*register)) {
	var dropped []instance
	var hasNewFences bool
	c.update(func(roster *roster) bool {
		r := c.register
		fencesBefore := r.fences
		admittedBefore := maps.Clone(r.admitted)
		outdatedBefore := r.outdated
		wasFenced := r.isFenced(r.own)
		change(r)
		for who := range admittedBefore {
			if !r.admitted[who] {
				roster.discredit(who)
				dropped = append(dropped, who)
			}
		}
		if !wasFenced && r.isFenced(r.own) {
			dropped = append(dropped, c.self)
		}
		_, hasNewFences = fencesBefore.merge(r.fences)
		if hasNewFences {
			c.announce(fencesBefore)
		}
		return hasNewFences || r.outdated != outdatedBefore || !maps.Equal(admittedBefore, r.admitted)
	})
	if hasNewFences {
		c.saveOrLog() // before anyone is told, so that no restart can undo it
		wake.Nudge(c.wake)
	}
	for _, who := range dropped {
		c.port.Drop(string(who))
	}
}

// announce logs the fences that have changed, and has every peer told. It needs the lock.
func (c *Cluster) announce(before fences) {
	for _, f := range c.register.fences {
		if slices.ContainsFunc(before, func(old fence) bool { return old.sameRuns(f) && old.Revision == f.Revision }) {
			continue
		}
		if f.lifted() {
			c.log.Info("a fence was lifted", "peer", f.Later.name(), "address", f.Later.address())
			continue
		}
		c.log.Error("a node was fenced", "error", f.explain(f.Later))
		if c.register.isFenced(f.Later) {
			c.roster.reinstate(f.First, f.Later, f.Seen)
		}
	}
	for who := range c.roster.sightings {
		c.door(who.address()).due = true
	}
}

// askBeforeOpening keeps this node out of the cluster until an address has been visited. It needs the lock.
func (c *Cluster) askBeforeOpening(address string) {
	if d := c.door(address); !d.visited {
		d.due = !d.busy
		c.unasked[address] = true
		wake.Nudge(c.wake)
	}
}

// open gives up on the peers that have not answered since the start. Each of them
// still judges this node for itself before it takes a request from it.
func (c *Cluster) open() {
	if wake.After(c.ctx, openingTimeout) {
		c.update(func(*roster) bool {
			waiting := len(c.unasked) > 0
			clear(c.unasked)
			c.noteWelcome()
			return waiting
		})
	}
}

// noteWelcome records when this run first has both a peer's consent and no doubts of its own. It needs the lock.
func (c *Cluster) noteWelcome() {
	r := c.register
	if !r.own.Welcomed.IsZero() || len(c.unasked) > 0 || r.isFenced(r.own) {
		return
	}
	for _, d := range c.doors {
		// A peer of the first release accepts anyone, even a clone of a node that it knows to be running.
		if d.resident != "" && d.resident != c.self && !d.wary && (d.judges || c.hasJudgedEveryRun()) {
			r.welcome(time.Now().Round(0))
			c.unsaved = true
			return
		}
	}
}

// hasJudgedEveryRun reports whether each run that gossip holds to be alive is admitted or fenced. It needs the lock.
func (c *Cluster) hasJudgedEveryRun() bool {
	for who := range c.roster.sightings {
		if errors.Is(c.register.verdict(who), errUndecided) {
			return false
		}
	}
	return true
}
