package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"satchel/gossip"
	"satchel/internal/admin/config"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/lock"
)

const forgetPath = "/forget"

func (n *node) startLocks(c *config.Config) (err error) {
	n.locks, err = lock.Start(lock.Options{
		Name:        n.name,
		DataDir:     c.DataDir,
		Voters:      c.Voters,
		Databases:   n.targets(),
		Port:        n.port,
		Endpoint:    n.endpoint,
		Members:     n.lockMembers,
		Topology:    topology{n},
		Admitted:    n.membership.AwaitAdmission,
		Refusal:     n.refuseAsGuest(),
		Replication: replication{n},
		Log:         n.Log,
	})
	peer.Serve(n.port, forgetPath, func(ctx context.Context, name string) (bool, error) { return true, n.forgetHere(ctx, name) })
	return err
}

func (n *node) lockMembers() (members []lock.Member) {
	if n.cluster == nil {
		return nil
	}
	for _, m := range n.cluster.Members() {
		members = append(members, lock.Member{
			Name: m.Name, Peer: m.Peer(), Alive: m.Alive, Voters: m.Voters, Homes: m.Homes,
			Databases: slices.Concat(m.Databases, m.Waiting), Standby: m.Waiting,
		})
	}
	return members
}

// Locks implements control.Node.
func (n *node) Locks(ctx context.Context) (status.Locks, error) {
	if err := n.refuseAsGuest(); err != nil {
		return status.Locks{}, err
	}
	return n.locks.Locks(ctx)
}

// BreakLock implements control.Node.
func (n *node) BreakLock(ctx context.Context, key string) (status.Break, error) {
	if err := n.refuseAsGuest(); err != nil {
		return status.Break{}, err
	}
	return n.locks.Break(ctx, key)
}

// Forget implements control.Node.
func (n *node) Forget(ctx context.Context, name string) error {
	if err := n.refuseAsGuest(); err != nil {
		return err
	}
	// A clone that takes over the name inherits its locks, as any replacement does.
	successor, err := n.cluster.TakeOver(ctx, name)
	if err != nil || successor == name {
		return err
	}
	member, known := n.cluster.Member(name)
	if known && member.Alive {
		return n.cluster.Forget(name) // gossip refuses to forget a live node, and says why
	}
	// Freeing the queues must not depend on a quorum.
	knownToVoters, failures := n.locks.Forget(ctx, name)
	if lock.IsNoQuorum(failures) {
		failures = fmt.Errorf("its vote and its locks remain, so run this again when the voters are back: %w", failures)
	} else if failures != nil {
		return failures
	}
	for _, m := range n.cluster.Members() {
		if m.Alive && m.Name != n.name {
			if _, err := peer.Call[string, bool](ctx, n.port, m.Peer(), forgetPath, name); err != nil {
				failures = errors.Join(failures, fmt.Errorf("node %q has not forgotten it; run the command there too: %w", m.Name, err))
			}
		}
	}
	if !known && !knownToVoters && successor == "" {
		return errors.Join(failures, n.cluster.Forget(name))
	}
	return errors.Join(failures, n.forgetHere(ctx, name))
}

// forgetHere drops a node from this one's homes, gossip and queues.
func (n *node) forgetHere(ctx context.Context, name string) error {
	if err := n.locks.ForgetAtHomes(ctx, name); err != nil {
		return err
	}
	member, _ := n.cluster.Member(name)
	if err := n.cluster.Forget(name); err != nil && !errors.Is(err, gossip.ErrUnknownNode) {
		return err
	}
	for _, replica := range member.Databases {
		// Its databases may have moved to another node, or to a guest.
		if _, err := n.cluster.Host(replica); err == nil || slices.Contains(n.guestDatabases(), replica) {
			continue
		}
		for _, db := range n.databases {
			if o := db.origin.Load(); o != nil {
				o.Forget(replica)
			}
		}
	}
	return nil
}
