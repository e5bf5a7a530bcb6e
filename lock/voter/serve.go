package voter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"satchel/internal/model/change"
	"satchel/internal/model/failover"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

var errNotLeader = errors.New("that node does not lead")

// currentTerm fails if this node is not the leader.
func (s *Server) currentTerm() (*leaderTerm, error) {
	node := s.node.Load()
	if node == nil {
		return nil, errNotLeader
	}
	t := node.leading.Load()
	if t == nil {
		return nil, errNotLeader
	}
	return t, nil
}

// Serve answers a client's request, or fails if this node is not the leader.
func (s *Server) Serve(ctx context.Context, req quorum.Request) (quorum.Reply, error) {
	t, err := s.currentTerm()
	if err != nil {
		return quorum.Reply{}, err
	}
	if req.For != nil {
		if successor := s.successorOf(t, req.For.Node, req.For.Database, req.Servers); successor != "" {
			return quorum.Reply{Refusal: fencedRefusal(req.For.Database, successor)}, nil
		}
	}
	switch {
	case req.ClusterID != 0 && req.ClusterID != t.node.fsm.clusterID():
		return quorum.Reply{Refusal: "the voters have begun anew since they asked"}, nil
	case req.Claim != nil:
		return s.claim(ctx, t, req)
	case req.Command != nil:
		_, err := t.apply(ctx, *req.Command)
		return quorum.Reply{}, err
	case req.Report != nil:
		return s.report(ctx, t, *req.Report, req.Servers)
	case req.Forget != "":
		return s.forget(ctx, t, req.Forget)
	case req.Revoke != nil:
		return quorum.Reply{}, s.revoke(ctx, t, *req.Revoke)
	default:
		return t.list(ctx, req.Inspect)
	}
}

// claim looks for a failover again after the wait. The client withdraws a claim that is refused.
func (s *Server) claim(ctx context.Context, t *leaderTerm, req quorum.Request) (quorum.Reply, error) {
	if refusal := s.refuseClaim(t, req); refusal != "" {
		return quorum.Reply{Refusal: refusal}, nil
	}
	outcome, err := t.claim(ctx, *req.Claim)
	if refusal := s.refuseClaim(t, req); refusal != "" {
		return quorum.Reply{Refusal: refusal}, nil
	}
	return quorum.Reply{Outcome: outcome}, err
}

// refuseClaim says why no key may be granted to the sender, or returns nothing.
func (s *Server) refuseClaim(t *leaderTerm, req quorum.Request) string {
	if refusal := t.problems.Load().otherCluster; refusal != "" {
		return refusal
	}
	txn := req.Claim.Txn
	if successor := s.successorOf(t, txn.Node, txn.Database, req.Servers); successor != "" {
		return fencedRefusal(txn.Database, successor)
	}
	return ""
}

// report compacts the positions that a node's replicas have acknowledged, and returns
// the node's part of the ledger.
func (s *Server) report(ctx context.Context, t *leaderTerm, req quorum.ReportRequest, servers map[string]failover.Server) (reply quorum.Reply, err error) {
	acknowledged, predecessors := maps.Clone(req.Acknowledged), maps.Clone(req.Predecessors)
	dropSuperseded := func() {
		for database := range servers {
			if s.successorOf(t, req.Node, database, servers) != "" {
				delete(acknowledged, database)
				delete(predecessors, database)
			}
		}
	}
	dropSuperseded()
	t.primaries.keepOnly(req.Node, servers, maps.Clone(predecessors))
	var canCompact bool
	t.node.fsm.read(func(l *ledger.Ledger) { canCompact = l.CanCompact(acknowledged) })
	if canCompact {
		_, err = t.apply(ctx, ledger.Command{CompactPositions: maps.Clone(acknowledged)})
	}
	if err == nil {
		err = t.handOver(ctx, req.Node, predecessors)
	}
	var inherited []ledger.Txn
	t.node.fsm.read(func(l *ledger.Ledger) {
		reply.ClusterID = l.CreatedAt()
		reply.Txns = l.Txns(req.Node)
		inherited = l.InheritedTxns(predecessors)
		reply.Awaited = l.Awaits(req.Node)
		reply.Latest = ledger.Positions{}
		for database := range acknowledged {
			reply.Latest[database] = l.LatestPosition(database)
		}
		if s.issuer == nil {
			describeHomes(l, req, &reply.NodeState)
		}
		if reply.Awaited {
			reply.Confirmed = l.Databases()
		}
	})
	// A successor is noted before its first claim enters the ledger, so this finds any whose claims were just read.
	dropSuperseded()
	maps.DeleteFunc(reply.Latest, func(database string, _ change.Position) bool {
		_, isKept := acknowledged[database]
		return !isKept
	})
	reply.Txns = append(reply.Txns, slices.DeleteFunc(inherited, func(txn ledger.Txn) bool { return predecessors[txn.Database] == nil })...)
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
	if refusal, err := s.prepareToForget(ctx, t, name); refusal != "" || err != nil {
		return quorum.Reply{Refusal: refusal}, err
	}
	t.primaries.keepOnly(name, nil, nil)
	wasHome, err := s.revokeFrom(ctx, t, name)
	if err != nil {
		return quorum.Reply{}, err
	}
	var reply quorum.Reply
	t.node.fsm.read(func(l *ledger.Ledger) { reply.Known = wasHome || len(l.Txns(name)) > 0 || l.Awaits(name) })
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
