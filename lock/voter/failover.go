package voter

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"satchel/internal/model/failover"
	"satchel/lock/ledger"
)

// A former primary's node that was cut off may reach the leader before it hears of the failover. It would take its
// successor's transactions for its own to judge, and its successor's positions for a sign of a restore.

// primaries is what the nodes have told the leader, in this term, of the databases that they serve.
type primaries struct {
	mu sync.Mutex
	// servers is by database and then by node, and predecessors has each node's from its last report.
	servers      map[string]map[string]failover.Server
	predecessors map[string]map[string][]string
}

// note keeps a node's server of one database, and returns the node that has a later timeline, if there is one.
// The others are what gossip knows.
func (p *primaries) note(node, database string, server failover.Server, others []failover.Named) (successor string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.servers == nil {
		p.servers = map[string]map[string]failover.Server{}
	}
	if p.servers[database] == nil {
		p.servers[database] = map[string]failover.Server{}
	}
	p.servers[database][node] = server
	for name, told := range p.servers[database] {
		others = append(others, failover.Named{Name: name, Server: told})
	}
	others = slices.DeleteFunc(others, func(other failover.Named) bool { return other.Name == node })
	latest, _ := failover.Latest(failover.Named{Server: server}, nil, others)
	return latest.New.Name
}

// keepOnly drops what a node has told of other databases than those that it serves now.
func (p *primaries) keepOnly(node string, served map[string]failover.Server, predecessors map[string][]string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for database, servers := range p.servers {
		if _, isServed := served[database]; !isServed {
			delete(servers, node)
		}
	}
	if p.predecessors == nil {
		p.predecessors = map[string]map[string][]string{}
	}
	p.predecessors[node] = predecessors
}

func (p *primaries) allPredecessors() map[string]map[string][]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.predecessors)
}

// successorOf returns the node that has taken a database over from the one that asks, or "".
func (s *Server) successorOf(t *leaderTerm, node, database string, servers map[string]failover.Server) string {
	server := servers[database]
	if !server.IsKnown() {
		return ""
	}
	return t.primaries.note(node, database, server, s.peers.Servers(database))
}

func fencedRefusal(database, successor string) string {
	return fmt.Sprintf("this server is a former primary of %s, and is fenced; connect to the one beside node %s", database, successor)
}

// handOver files a node's databases under its name in the ledger, unless they are already.
func (t *leaderTerm) handOver(ctx context.Context, node string, predecessors map[string][]string) error {
	var command *ledger.ConfirmDrained
	t.node.fsm.read(func(l *ledger.Ledger) { command = l.HandOver(node, predecessors) })
	if command == nil {
		return nil
	}
	_, err := t.apply(ctx, ledger.Command{ConfirmDrained: command})
	return err
}

// prepareToForget keeps the forgetting of a node from costing its successors anything. It returns a refusal
// while one of them has yet to free its keys. Each such release files the database under the old name again.
func (s *Server) prepareToForget(ctx context.Context, t *leaderTerm, name string) (refusal string, _ error) {
	heirs := t.primaries.allPredecessors()
	delete(heirs, name)
	survivors := map[string]ledger.Txn{}
	t.node.fsm.read(func(l *ledger.Ledger) {
		if txn, successor := l.Survivor(name); successor != "" {
			survivors[successor] = txn
		}
		for successor, predecessors := range heirs {
			for _, txn := range l.InheritedTxns(predecessors) {
				if txn.Node == name {
					survivors[successor] = txn
				}
			}
		}
	})
	for successor, txn := range survivors {
		if len(s.peers.Silent(ctx, []string{successor})) == 0 {
			return fmt.Sprintf("%s has a lock, and may have survived the failover to node %s as a prepared transaction; "+
				"finish it there, or wait a moment until that node has freed its keys", txn, successor), nil
		}
	}
	for successor, predecessors := range heirs {
		if err := t.handOver(ctx, successor, predecessors); err != nil {
			return "", err
		}
	}
	return "", nil
}
