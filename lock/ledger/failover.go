package ledger

import (
	"maps"
	"slices"

	"satchel/internal/model/change"
)

// InheritedTxns lists the transactions of some nodes, which are given by database.
func (l *Ledger) InheritedTxns(predecessors map[string][]string) (txns []Txn) {
	for txn := range l.txns {
		if slices.Contains(predecessors[txn.Database], txn.Node) {
			txns = append(txns, txn)
		}
	}
	return txns
}

// HandOver returns the command that files a node's databases under its name, where they are still under
// a predecessor's, or nil. Forgetting that one would otherwise drop the positions that holders must wait for.
// The command is one that voters of every release apply alike.
func (l *Ledger) HandOver(node string, predecessors map[string][]string) *ConfirmDrained {
	databases := Positions{}
	for database, nodes := range predecessors {
		if o := l.origins[database]; o == nil || slices.Contains(nodes, o.Node) {
			databases[database] = change.Position{}
		}
	}
	if len(databases) == 0 || l.Awaits(node) {
		return nil
	}
	return &ConfirmDrained{Node: node, Written: databases}
}

// Survivor returns one of a node's transactions whose database has gone to another node, and that node, if there is any.
func (l *Ledger) Survivor(node string) (txn Txn, successor string) {
	for _, txn := range l.Txns(node) {
		if o := l.origins[txn.Database]; o != nil && o.Node != node {
			return txn, o.Node
		}
	}
	return Txn{}, ""
}

// Databases lists those that any node has confirmed, handed over or written under a key.
func (l *Ledger) Databases() []string { return slices.Collect(maps.Keys(l.origins)) }
