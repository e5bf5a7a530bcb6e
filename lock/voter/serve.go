package voter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

var errNotLeader = errors.New("that node does not lead")

// Serve answers a client's request, or fails if this node is not the leader.
func (s *Server) Serve(ctx context.Context, req quorum.Request) (quorum.Reply, error) {
	node := s.node.Load()
	if node == nil {
		return quorum.Reply{}, errNotLeader
	}
	t := node.leading.Load()
	if t == nil {
		return quorum.Reply{}, errNotLeader
	}
	switch {
	case req.Claim != nil:
		if refusal := t.problems.Load().otherCluster; refusal != "" {
			return quorum.Reply{Refusal: refusal}, nil
		}
		outcome, err := t.claim(ctx, *req.Claim)
		return quorum.Reply{Outcome: outcome}, err
	case req.Command != nil:
		_, err := t.apply(ctx, *req.Command)
		return quorum.Reply{}, err
	case req.Report != nil:
		return t.report(ctx, *req.Report)
	case req.Forget != "":
		return s.forget(ctx, t, req.Forget)
	default:
		return t.list(ctx, req.Inspect)
	}
}

// report compacts the positions that a node's replicas have acknowledged, and returns
// the node's part of the ledger.
func (t *leaderTerm) report(ctx context.Context, req quorum.ReportRequest) (reply quorum.Reply, err error) {
	var canCompact bool
	t.node.fsm.read(func(l *ledger.Ledger) { canCompact = l.CanCompact(req.Acknowledged) })
	if canCompact {
		_, err = t.apply(ctx, ledger.Command{CompactPositions: req.Acknowledged})
	}
	var handOver *ledger.ConfirmDrained
	t.node.fsm.read(func(l *ledger.Ledger) { handOver = l.HandOver(req.Node, req.Predecessors) })
	if handOver != nil && err == nil {
		_, err = t.apply(ctx, ledger.Command{ConfirmDrained: handOver})
	}
	t.node.fsm.read(func(l *ledger.Ledger) {
		reply.Txns = append(l.Txns(req.Node), l.InheritedTxns(req.Predecessors)...)
		reply.Awaited = l.Awaits(req.Node)
		reply.Latest = ledger.Positions{}
		for database := range req.Acknowledged {
			reply.Latest[database] = l.LatestPosition(database)
		}
	})
	return reply, err
}

// list reads one key, or all of them if only is nil.
func (t *leaderTerm) list(ctx context.Context, only *string) (quorum.Reply, error) {
	// Committing an empty command shows that no other leader has a newer state.
	if _, err := t.apply(ctx, ledger.Command{}); err != nil {
		return quorum.Reply{}, err
	}
	reply := quorum.Reply{Queues: map[string][]ledger.Claim{}}
	t.node.fsm.read(func(l *ledger.Ledger) {
		if only != nil {
			reply.Queues[*only] = l.Queue(*only)
			reply.Writers = l.Writers(*only)
			return
		}
		for key, queue := range l.Queues() {
			reply.Queues[key] = slices.Clone(queue)
		}
	})
	return reply, nil
}

// forget removes a node from the ledger, and then from Raft's configuration.
func (s *Server) forget(ctx context.Context, t *leaderTerm, name string) (quorum.Reply, error) {
	if len(s.peers.Silent(ctx, []string{name})) == 0 {
		return quorum.Reply{Refusal: fmt.Sprintf("node %s is running, and its transactions may hold locks; stop it for good first", name)}, nil
	}
	var reply quorum.Reply
	var survivor ledger.Txn
	var successor string
	t.node.fsm.read(func(l *ledger.Ledger) {
		reply.Known = len(l.Txns(name)) > 0 || l.Awaits(name)
		survivor, successor = l.Survivor(name)
	})
	if successor != "" && len(s.peers.Silent(ctx, []string{successor})) == 0 {
		return quorum.Reply{Refusal: fmt.Sprintf("%s has a lock, and may have survived the failover to node %s as a prepared transaction; "+
			"finish it there, or wait a moment until that node has freed its keys", survivor, successor)}, nil
	}
	if _, err := t.apply(ctx, ledger.Command{Forget: name}); err != nil {
		return quorum.Reply{}, err
	}
	for _, member := range servers(t.node.raft) {
		if nameOf(member.ID) != name {
			continue
		}
		reply.Known = true
		removal := configChange{removeServer, member.ID}
		if err := removal.apply(t.node.raft); err != nil {
			return quorum.Reply{}, err
		}
	}
	return reply, nil
}
