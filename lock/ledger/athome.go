package ledger

import "slices"

// A home keeps a ledger of its own, for the calls that its database cannot answer alone. There the first claim
// of a queue is not yet granted: a transaction that the ledger does not know may hold the key in the database.
// The home's node finds out, draws a token from the database, and records it with Issue.

// homeState is what only a home's ledger has.
type homeState struct {
	// Assignment is the ID of the one that the ledger serves.
	Assignment int64 `json:"assignment"`
	Scope      Scope `json:"scope"`
	// Token is at or above every token that the home has given.
	Token    int64 `json:"token"`
	IsClosed bool  `json:"closed,omitempty"`
}

// Adopt makes a new ledger a home's.
type Adopt struct {
	Assignment Assignment `json:"assignment"`
	Transfer   Transfer   `json:"transfer"`
}

// Issue grants a key to the first claim of its queue.
type Issue struct {
	Ticket
	// Turn is from the outcome First. The command is void if another claim has been first since.
	Turn  int64 `json:"turn"`
	Token int64 `json:"token"`
	// Barriers has the home's own position after the key's last holder there.
	Barriers Barriers `json:"barriers,omitzero"`
}

func (l *Ledger) isHome() bool { return l.home.Assignment != 0 }

// Assignment returns the ID of the one that a home's ledger serves, and whether it has stopped granting.
func (l *Ledger) Assignment() (id int64, isClosed bool) { return l.home.Assignment, l.home.IsClosed }

// Export returns what a closed home gives back to the voters.
func (l *Ledger) Export() Transfer { return l.export(l.home.Scope.Contains) }

// tokenOf is the token that a claim's transaction may have been told, or 0.
func (l *Ledger) tokenOf(c Claim) int64 {
	if l.isHome() {
		return c.Issued
	}
	return c.Token
}

// IsGranted reports whether a claim's transaction may have been told that it holds the key.
func (l *Ledger) IsGranted(c Claim) bool { return l.tokenOf(c) != 0 }

// grants reports whether a key is this ledger's.
func (l *Ledger) grants(key string) bool {
	if l.isHome() {
		return !l.home.IsClosed && l.home.Scope.Contains(key)
	}
	home, _ := l.homes.HomeOf(key)
	return home == ""
}

func (l *Ledger) adopt(a Adopt) {
	if l.isHome() {
		return
	}
	l.home = homeState{Assignment: a.Assignment.ID, Scope: a.Assignment.Scope}
	l.merge(a.Transfer)
}

func (l *Ledger) issue(c Issue) {
	own := l.find(c.Key, c.Txn)
	if own == nil || own.Token != c.Turn || own.Issued != 0 {
		return
	}
	own.Issued = c.Token
	own.Since = l.entry.Time
	l.raiseTokens(c.Token)
	l.addBarriers(c.Barriers, Scope{}, &c.Key)
}

// closeHome stops granting, and sends the waiters away.
func (l *Ledger) closeHome() {
	l.home.IsClosed = true
	for key := range l.queues {
		l.removeClaims(key, func(c Claim) bool { return c.Issued == 0 })
	}
}

// enqueueByArrival puts a claim before those that arrived later and have no token. A call that has waited in the database comes late.
func (l *Ledger) enqueueByArrival(key string, c Claim) {
	queue := l.queues[key]
	place := slices.IndexFunc(queue, func(other Claim) bool { return other.Issued == 0 && other.Since.After(c.Since) })
	if place < 0 {
		place = len(queue)
	}
	l.queues[key] = slices.Insert(queue, place, c)
	if place > 0 || len(queue) == 0 {
		return
	}
	passed := &l.queues[key][1]
	claims := l.txns[passed.Txn]
	delete(claims.held, key)
	if claims.waiting {
		l.queues[key] = slices.Delete(l.queues[key], 1, 2) // its call has failed, as the transaction waits for another key
		return
	}
	passed.Token = 0
	l.index(key, passed.Txn, false)
}

// Summary is what a home's node needs to decide which keys its database may grant alone.
type Summary struct {
	// Queues is by key.
	Queues map[string][]Claim
	// Latest has each origin's latest position, and Floors what every key's next holder must wait for.
	Latest, Floors Positions
	// Positions has, for each hash that was asked for, what the next holder of such a key must wait for.
	Positions map[uint64]Positions
}

// Summarize describes the ledger, and the keys with some hashes.
func (l *Ledger) Summarize(hashes []uint64) Summary {
	s := Summary{Queues: map[string][]Claim{}, Latest: Positions{}, Floors: Positions{}, Positions: map[uint64]Positions{}}
	for key := range l.queues {
		s.Queues[key] = l.Queue(key)
	}
	for database, o := range l.origins {
		if at := o.latest(); !at.IsZero() {
			s.Latest[database] = at
			s.Floors[database] = o.Floor
		}
	}
	for _, h := range hashes {
		s.Positions[h] = l.afterHash(h, func(Scope) bool { return true })
	}
	return s
}
