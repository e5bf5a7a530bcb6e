package ledger

import (
	"iter"
	"maps"
	"slices"
)

// CreatedAt returns when the ledger began, which tells one cluster from another.
func (l *Ledger) CreatedAt() int64 { return l.createdAt }

// Awaits reports whether a node has yet to send ConfirmDrained.
func (l *Ledger) Awaits(node string) bool { return slices.Contains(l.awaited, node) }

// AwaitsAny reports whether any node has.
func (l *Ledger) AwaitsAny() bool { return len(l.awaited) > 0 }

// TokenAt returns the token of a grant made by the entry at a Raft index.
func (l *Ledger) TokenAt(index uint64) int64 {
	return l.createdAt + l.tokenOffset + int64(index)
}

// Lookup returns the current outcome of an attempt.
func (l *Ledger) Lookup(t Ticket) Outcome {
	own := l.find(t.Key, t.Txn)
	switch {
	case own == nil || own.Attempt != t.Attempt:
		return Outcome{Verdict: Dropped}
	case own.Token == 0:
		return Outcome{Verdict: Queued, Holder: l.queues[t.Key][0].Txn}
	case !l.IsGranted(*own):
		return Outcome{Verdict: First, Token: own.Token, Since: own.Since}
	default:
		return Outcome{Verdict: Granted, Token: l.tokenOf(*own), WaitFor: l.after(t.Key)}
	}
}

// Queues yields each held key with its claims, the holder's first. The slices
// are valid until the next Apply.
func (l *Ledger) Queues() iter.Seq2[string, []Claim] { return maps.All(l.queues) }

// Queue returns a copy of one key's claims.
func (l *Ledger) Queue(key string) []Claim { return slices.Clone(l.queues[key]) }

// Txns lists a node's transactions that hold a key or wait for one.
func (l *Ledger) Txns(node string) []Txn {
	var txns []Txn
	for txn := range l.txns {
		if txn.Node == node {
			txns = append(txns, txn)
		}
	}
	return txns
}
