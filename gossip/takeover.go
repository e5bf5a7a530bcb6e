package gossip

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"satchel/internal/platform/peer"
)

const runningPath = "/gossip/living"

// TakeOver lifts the fences that were raised in favour of a node, if one of them keeps
// out a node that is running, and returns that one's name. It refuses if this node
// or any of its peers finds the first one alive.
func (c *Cluster) TakeOver(ctx context.Context, name string) (successor string, _ error) {
	c.mu.Lock()
	// Of several, the one that was heard last is the successor, as the others may have stopped since.
	for _, run := range c.registry.fenced(time.Now()) {
		if f, _ := c.registry.fences.against(run); f.First.Name() == name {
			successor = run.Name()
		}
	}
	c.mu.Unlock()
	if successor == "" {
		return "", nil
	}
	address, _ := c.runningAt(ctx, name) // never fails
	var mu sync.Mutex
	c.withEachPeer(ctx, func(ctx context.Context, other peer.Run) {
		// A peer that does not answer does not block the takeover.
		if found, _ := peer.Call[string, string](ctx, c.port, other, runningPath, name); found != "" {
			mu.Lock()
			defer mu.Unlock()
			address = found
		}
	})
	if err := ctx.Err(); err != nil {
		return "", fmt.Errorf("cannot find out whether node %q is running: %w", name, err)
	}
	if address != "" {
		return "", errAlive(Member{NodeInfo: NodeInfo{Name: name}, Address: address})
	}
	c.updateRegistry(func(r *registry) { r.forget(name) })
	c.withEachPeer(ctx, func(ctx context.Context, other peer.Run) {
		_, _ = c.sendGreeting(ctx, other) // one that is not told now hears of it from the successor
	})
	return successor, errors.Join(c.save(), ctx.Err())
}

// runningAt returns the address at which the unfenced node of a name is or may be running, if there is one.
func (c *Cluster) runningAt(ctx context.Context, name string) (address string, _ error) {
	c.mu.Lock()
	own := c.registry.own
	isFenced := c.registry.isFenced(own)
	owner, known := c.registry.owners[name]
	if f, fenced := c.registry.fences.against(own); fenced && !known && f.First.Name() == name {
		owner = f.First
		known = true
	}
	c.mu.Unlock()
	if own.Name() == name && !isFenced {
		return own.Address(), nil
	}
	if !known {
		return "", nil
	}
	found := c.lookUp(ctx, owner.Run)
	c.mu.Lock()
	defer c.mu.Unlock()
	answered := found.responder != nil && found.responder.Name() == name && !c.registry.isFenced(*found.responder)
	if answered || found.inconclusive {
		return owner.Address(), nil
	}
	return "", nil
}

// withEachPeer calls f, all at once, with each other run that memberlist reports alive.
func (c *Cluster) withEachPeer(ctx context.Context, f func(context.Context, peer.Run)) {
	ctx, cancel := context.WithTimeout(ctx, 2*lookupTimeout)
	defer cancel()
	c.mu.Lock()
	runs := slices.Collect(maps.Keys(c.roster.liveRuns))
	c.mu.Unlock()
	var calls sync.WaitGroup
	for _, run := range runs {
		calls.Go(func() { f(ctx, run) })
	}
	calls.Wait()
}
