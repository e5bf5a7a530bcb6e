package ledger

import (
	"maps"
	"slices"

	"satchel/internal/model/change"
)

// Transfer is what a ledger must know of some keys before it may grant them. Waiters are not
// in it, as they ask again. Nor can positions be told apart by pattern, so it has those of all keys.
type Transfer struct {
	// Holders is by key.
	Holders map[string]Claim   `json:"holders,omitempty"`
	Origins map[string]*origin `json:"origins,omitempty"`
	// Barriers stand for what was written under any of the keys, where that is not known key by key.
	Barriers Barriers `json:"barriers,omitzero"`
	// Token is at or above every token that was given for the keys.
	Token int64 `json:"token,omitempty"`
}

// Barriers has a position of a node's database after all that it has committed.
type Barriers struct {
	Node    string    `json:"node"`
	Written Positions `json:"written,omitempty"`
	// Floors is what the holders of every key must wait for.
	Floors Positions `json:"floors,omitempty"`
}

// addBarriers makes the next holders of some keys wait, or those of only one.
func (l *Ledger) addBarriers(b Barriers, keys Scope, only *string) {
	l.confirmDrained(ConfirmDrained{Written: b.Floors})
	for database, at := range b.Written {
		if o := l.origin(database, b.Node); only != nil {
			o.record(slices.Values([]string{*only}), at)
		} else {
			o.recordScope(scopePosition{Scope: keys, At: at})
		}
	}
}

// export returns a transfer that shares nothing with the ledger.
func (l *Ledger) export(isWanted func(key string) bool) Transfer {
	t := Transfer{Holders: map[string]Claim{}, Origins: map[string]*origin{}, Token: l.LastToken()}
	for key, queue := range l.queues {
		if holder := queue[0]; isWanted(key) && l.tokenOf(holder) != 0 {
			t.Holders[key] = Claim{Txn: holder.Txn, Attempt: holder.Attempt, Since: holder.Since, Token: l.tokenOf(holder)}
		}
	}
	for database, o := range l.origins {
		t.Origins[database] = &origin{Node: o.Node, Keys: maps.Clone(o.Keys), Buckets: maps.Clone(o.Buckets), Scopes: slices.Clone(o.Scopes), Floor: o.Floor}
	}
	return t
}

// merge adds a transfer. A key that is held here was broken, and stays with that holder.
func (l *Ledger) merge(t Transfer) {
	l.raiseTokens(t.Token)
	for key, holder := range t.Holders {
		if len(l.queues[key]) > 0 {
			continue
		}
		holder.Irrevocable = true
		if l.isHome() {
			holder.Issued = holder.Token
		}
		l.queues[key] = []Claim{holder}
		l.index(key, holder.Txn, true)
	}
	for database, from := range t.Origins {
		o := l.origins[database]
		if o == nil || o.latest().Before(from.latest()) {
			o = l.origin(database, from.Node)
		}
		o.Floor = later(o.Floor, from.Floor)
		mergePositions(o.Keys, from.Keys)
		mergePositions(o.Buckets, from.Buckets)
		for _, s := range from.Scopes {
			o.recordScope(s)
		}
		for len(o.Keys) > maxKeyPositions {
			o.spillToBuckets()
		}
	}
}

func mergePositions(into, from map[uint64]change.Position) {
	for key, at := range from {
		into[key] = later(into[key], at)
	}
}

// raiseTokens makes every later token larger than a number.
func (l *Ledger) raiseTokens(above int64) {
	if l.isHome() {
		l.home.Token = max(l.home.Token, above)
		return
	}
	l.tokenOffset += max(above-l.TokenAt(l.entry.Index), 0)
}

// LastToken is at or above every token that the ledger knows to have been given. For the voters' ledger it holds only during Apply.
func (l *Ledger) LastToken() int64 {
	if l.isHome() {
		return l.home.Token
	}
	return l.TokenAt(l.entry.Index)
}
