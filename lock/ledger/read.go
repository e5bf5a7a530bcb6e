package ledger

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
)

// Founded returns when the ledger began, which tells one cluster from another.
func (l *Ledger) Founded() int64 { return l.founded }

// Awaits reports whether a node has yet to vouch.
func (l *Ledger) Awaits(node string) bool { return slices.Contains(l.awaited, node) }

// TokenAt returns the token of a grant made by the entry at a Raft index.
func (l *Ledger) TokenAt(index uint64) int64 {
	return l.founded + int64(index)
}

// Look says where an attempt stands.
func (l *Ledger) Look(t Ticket) Outcome {
	switch own := l.find(t.Key, t.Txn); {
	case own == nil || own.Attempt != t.Attempt:
		return Outcome{Verdict: Gone}
	case own.Token == 0:
		return Outcome{Verdict: Queued, Holder: l.queues[t.Key][0].Txn}
	default:
		return Outcome{Verdict: Granted, Token: own.Token, After: l.after(t.Key)}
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
	for txn := range l.parties {
		if txn.Node == node {
			txns = append(txns, txn)
		}
	}
	return txns
}

type snapshot struct {
	Version int                `json:"version"`
	Founded int64              `json:"founded"`
	Awaited []string           `json:"awaited,omitempty"`
	Queues  map[string][]Claim `json:"queues"`
	Origins map[string]*origin `json:"origins"`
}

// Save encodes the ledger. Equal ledgers give equal bytes.
func (l *Ledger) Save() ([]byte, error) {
	return json.Marshal(snapshot{Version: Version, Founded: l.founded, Awaited: l.awaited, Queues: l.queues, Origins: l.origins})
}

// Load reads what Save wrote.
func Load(r io.Reader) (*Ledger, error) {
	l := New()
	saved := snapshot{Queues: l.queues, Origins: l.origins}
	err := json.NewDecoder(r).Decode(&saved)
	if saved.Version > Version {
		return nil, NewerError(saved.Version)
	}
	if err != nil {
		return nil, fmt.Errorf("reading a snapshot of the locks: %w", err)
	}
	l.founded, l.awaited = saved.Founded, saved.Awaited
	for key, queue := range l.queues {
		for i, c := range queue {
			l.index(key, c.Txn, i == 0)
		}
	}
	return l, nil
}

// NewerError is the version of state that this build cannot read.
type NewerError int

func (e NewerError) Error() string {
	return fmt.Sprintf("the lock state has format %d and this build reads format %d; upgrade Satchel on this node", int(e), Version)
}
