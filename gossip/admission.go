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
	// startupTimeout is how long a node that starts waits for silent peers before it takes part.
	startupTimeout = 2 * time.Second
	// lookupTimeout is how long a run has to answer before another may have its name.
	lookupTimeout = 3 * time.Second
	// admitTimeout is how long a request waits for the decision on its run.
	admitTimeout = startupTimeout + lookupTimeout
)

// Admission returns nil while this node may take part in the cluster. A *status.Fault
// means that it is fenced, and any other error that it has only just started.
// Changed announces when that changes.
func (c *Cluster) Admission() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ownAdmission()
}

func (c *Cluster) ownAdmission() error {
	if f, fenced := c.registry.fences.against(c.registry.own); fenced {
		return f.explain(c.registry.own)
	}
	if len(c.startupPending) > 0 || c.registry.stale {
		return errUndecided
	}
	return nil
}

// AwaitAdmission is like Admission, but waits a moment for a node that has just started.
func (c *Cluster) AwaitAdmission(ctx context.Context) error { return c.gate(ctx, c.self) }

// DataDirStale reports whether another run has used this node's name since data_dir was last written,
// which means that data_dir was restored or copied. The node then stays out of the cluster until
// ClearStale is called.
func (c *Cluster) DataDirStale() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.registry.stale && !c.registry.isFenced(c.registry.own)
}

// ClearStale lets the node take part again. The caller must first make sure that the stale state in
// data_dir, such as Raft votes, will not be acted on.
func (c *Cluster) ClearStale() {
	c.updateRoster(func(*roster) bool {
		c.registry.clearStale()
		return true
	})
	c.saveOrLog()
}

// Fenced lists the fenced nodes that are running, this one included.
func (c *Cluster) Fenced() (fenced []status.Fenced) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, run := range c.registry.fenced(time.Now()) {
		f, _ := c.registry.fences.against(run)
		fenced = append(fenced, status.Fenced{Name: run.Name(), Address: run.Address(), Error: f.explain(run).Error()})
	}
	return fenced
}

// gate implements peer.Gate. It waits up to admitTimeout for the decision on a run.
func (c *Cluster) gate(ctx context.Context, run peer.Run) error {
	var timeout <-chan time.Time
	for {
		changed, err := c.admissionOf(run)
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

func (c *Cluster) admissionOf(who peer.Run) (changed <-chan struct{}, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if who == c.self {
		return c.changed.Next(), c.ownAdmission()
	}
	if err = c.registry.admission(who); errors.Is(err, errUndecided) {
		c.contact(who).due = true
	}
	return c.changed.Next(), err
}

// handleGreeting merges a peer's greeting, and decides whether its run may take part.
func (c *Cluster) handleGreeting(ctx context.Context, g greeting) {
	c.mergeGreeting(g)
	if g.Run == c.self {
		return
	}
	defer c.greetAgainIfUndecided(g)
	found := lookupResults{}
	for ctx.Err() == nil {
		var pending []peer.Run
		c.updateRegistry(func(r *registry) {
			claimed := c.claimOf(g)
			seenBefore := r.owners[claimed.Name()].ServersSeen
			pending = r.decide(claimed, found, time.Now())
			// The runs that a clone has accepted may be other clones, which say nothing about data_dir.
			if r.admitted[g.Run] {
				r.detectStale(g.Known)
				r.noteAcceptedDatabases(g.Known)
				c.noteServers(claimed, g.Known, seenBefore)
			}
		})
		if len(pending) == 0 {
			return
		}
		for _, who := range pending {
			found[who] = c.lookUp(ctx, who)
		}
	}
}

// greetAgainIfUndecided is for an admitted run that has renewed its claim. As it counts as accepted, it would not ask again.
func (c *Cluster) greetAgainIfUndecided(g greeting) {
	c.mu.Lock()
	defer c.mu.Unlock()
	claimed := c.claimOf(g)
	isNewer := claimed.ServersSeen.After(c.registry.owners[claimed.Name()].ServersSeen)
	if c.registry.admitted[g.Run] && isNewer && !c.registry.isFenced(claimed) {
		c.contact(g.Run).due = true
	}
}

func (c *Cluster) mergeGreeting(g greeting) {
	c.updateRegistry(func(r *registry) {
		r.mergeFences(g.Fences)
		r.notePredecessors(g.Known)
		for _, other := range g.Known {
			if len(c.startupPending) > 0 && other.conflicts(r.own) && !r.own.descendsFrom(other) {
				c.fetchAtStartup(other.Run)
			}
		}
	})
}

// claimOf returns a greeting's claim. It makes one up for a node of the first release, which sends none.
// The caller holds mu.
func (c *Cluster) claimOf(g greeting) claim {
	if g.Claim != nil {
		return *g.Claim
	}
	made := claim{Run: g.Run, Databases: g.Info.Databases}
	if owner := c.registry.owners[made.Name()]; owner.Address() == made.Address() {
		made.MemberSince = longAgo
	}
	return made
}

var longAgo = time.Unix(0, 0)

// lookUp finds out who is in a run's place now. It sends an empty greeting, because a full one would
// make the other node look up this one's rivals in turn.
func (c *Cluster) lookUp(ctx context.Context, who peer.Run) lookupResult {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	// For a moment after a node has ended, old connections and relays still lead to it, and their failures prove nothing.
	const settleWithin, askEvery = time.Second, 100 * time.Millisecond
	began := time.Now()
	for {
		hasSettled := time.Since(began) > settleWithin
		found := c.askOnce(ctx, who)
		if !found.inconclusive || hasSettled || !wake.After(ctx, askEvery) {
			return found
		}
	}
}

func (c *Cluster) askOnce(ctx context.Context, who peer.Run) lookupResult {
	reply, err := peer.Call[greeting, greeting](ctx, c.port, who, infoPath, greeting{})
	if err == nil {
		c.mergeGreeting(reply)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		return lookupResult{responder: new(c.claimOf(reply))}
	}
	vacant := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, peer.ErrOtherNode) || misconfigured(err)
	return lookupResult{inconclusive: !vacant && c.roster.liveRuns[who] != nil}
}

// updateRegistry changes the registry, and brings the roster, the connections, the peers and data_dir in line with it.
func (c *Cluster) updateRegistry(change func(*registry)) {
	var dropped []peer.Run
	var hasNewFences bool
	c.updateRoster(func(roster *roster) bool {
		r := c.registry
		fencesBefore := r.fences
		admittedBefore := maps.Clone(r.admitted)
		staleBefore := r.stale
		wasFenced := r.isFenced(r.own)
		change(r)
		for who := range admittedBefore {
			if !r.admitted[who] {
				roster.dropInfo(who)
				dropped = append(dropped, who)
			}
		}
		if !wasFenced && r.isFenced(r.own) {
			dropped = append(dropped, c.self)
		}
		_, hasNewFences = fencesBefore.merge(r.fences)
		if hasNewFences {
			c.announceFences(fencesBefore)
		}
		return hasNewFences || r.stale != staleBefore || !maps.Equal(admittedBefore, r.admitted)
	})
	if hasNewFences {
		c.saveOrLog() // before anyone is told, so that no restart can undo it
		wake.Nudge(c.wake)
	}
	for _, who := range dropped {
		c.port.Drop(who)
	}
}

// announceFences logs the fences that have changed, and has every peer told. The caller holds mu.
func (c *Cluster) announceFences(before fences) {
	for _, f := range c.registry.fences {
		if slices.ContainsFunc(before, func(old fence) bool { return old.sameRuns(f) && old.Revision == f.Revision }) {
			continue
		}
		if f.lifted() {
			c.log.Info("a fence was lifted", "peer", f.Later.Name(), "address", f.Later.Address())
			continue
		}
		c.log.Error("a node was fenced", "error", f.explain(f.Later))
		if c.registry.isFenced(f.Later) {
			c.roster.restoreFirst(f.First, f.Later, f.Seen)
		}
	}
	for who := range c.roster.liveRuns {
		c.contact(who).due = true
	}
}

// fetchAtStartup keeps this node out of the cluster until it has tried to fetch from a target. The
// caller holds mu.
func (c *Cluster) fetchAtStartup(target peer.Run) {
	if d := c.contact(target); !d.fetched {
		d.due = !d.fetching
		c.startupPending[target] = true
		wake.Nudge(c.wake)
	}
}

// endStartupWait gives up on the peers that have not answered since the start. Each of them
// still decides on this node for itself before it takes a request from it.
func (c *Cluster) endStartupWait() {
	if wake.After(c.ctx, startupTimeout) {
		c.updateRoster(func(*roster) bool {
			waiting := len(c.startupPending) > 0
			clear(c.startupPending)
			c.noteAccepted()
			return waiting
		})
	}
}

// noteAccepted sets this run's MemberSince, once its startup checks are over and a peer has accepted it.
// The caller holds mu.
func (c *Cluster) noteAccepted() {
	r := c.registry
	if !r.own.MemberSince.IsZero() || len(c.startupPending) > 0 || r.isFenced(r.own) {
		return
	}
	for _, d := range c.contacts {
		isPeer := d.responder != "" && d.responder != c.self
		if !isPeer || d.rejectsUs {
			continue
		}
		// A peer of the first release accepts anyone, even a clone of a node that it knows to be
		// running. Its acceptance counts only once this node has checked every live run itself.
		if d.supportsFencing || c.allRunsDecided() {
			r.markAccepted(time.Now().Round(0))
			c.unsaved = true
			return
		}
	}
}

// allRunsDecided reports whether each run that memberlist reports alive is admitted or fenced. The caller
// holds mu.
func (c *Cluster) allRunsDecided() bool {
	for who := range c.roster.liveRuns {
		if errors.Is(c.registry.admission(who), errUndecided) {
			return false
		}
	}
	return true
}
