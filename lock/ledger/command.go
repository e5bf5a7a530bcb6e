// Package ledger is the state that the voters agree on: each key's holder, its
// queue, and how far earlier holders wrote. It has no clock and does no I/O.
//
// A command whose outcome was lost is sent again, and the first copy may still
// arrive later. So no command that a node repeats can take a key from a
// transaction that was told it holds it, however late or often it is applied.
package ledger

import (
	"fmt"
	"time"

	"satchel/internal/model/change"
)

// The formats of commands and snapshots. Only what concerns homes is written in the second,
// so that voters of the first release can stay until a key has a home.
const (
	FirstFormat  = 1
	LatestFormat = 2
)

// MaxKeysPerTxn bounds what one transaction can make every voter remember.
const MaxKeysPerTxn = 10_000

// Txn identifies one top-level transaction. The ID alone would not do, as
// PostgreSQL hands it out again after a crash.
type Txn struct {
	Node     string `json:"node"`
	Database string `json:"db"`
	XID      uint64 `json:"xid"`
	PID      int32  `json:"pid"`
	// Began is the transaction's start by its server's clock, in Unix microseconds.
	Began int64 `json:"began"`
}

func (t Txn) String() string {
	if t.PID == 0 {
		return fmt.Sprintf("the prepared transaction %d of database %s at node %s", t.XID, t.Database, t.Node)
	}
	return fmt.Sprintf("transaction %d (pid %d) of database %s at node %s", t.XID, t.PID, t.Database, t.Node)
}

// Ticket identifies one attempt of a transaction to take a key. A transaction's
// later attempts have larger numbers.
type Ticket struct {
	Txn     Txn    `json:"txn"`
	Key     string `json:"key"`
	Attempt uint64 `json:"attempt"`
}

// Command is one Raft entry. At most one field is set; an empty one changes nothing.
type Command struct {
	BeginTerm      *BeginTerm      `json:"open,omitempty"`
	ConfirmDrained *ConfirmDrained `json:"vouch,omitempty"`
	Acquire        *Acquire        `json:"acquire,omitempty"`
	Withdraw       *Withdraw       `json:"withdraw,omitempty"`
	Release        *Release        `json:"release,omitempty"`
	// CompactPositions says how far all replicas of each database have acknowledged.
	CompactPositions Positions `json:"settle,omitempty"`
	Break            *Break    `json:"break,omitempty"`
	// Forget names a node whose claims and positions are dropped.
	Forget string `json:"forget,omitempty"`
	// RaiseTokens makes every later token larger than this.
	RaiseTokens int64        `json:"raise_tokens,omitempty"`
	Homes       *HomeCommand `json:"homes,omitempty"`
	// Adopt, Issue and Close are for a home's ledger. After Close it grants nothing.
	Adopt *Adopt `json:"adopt,omitempty"`
	Issue *Issue `json:"issue,omitempty"`
	Close bool   `json:"close,omitempty"`
}

// Format is the earliest that has the command.
func (c Command) Format() byte {
	if c.RaiseTokens != 0 || c.Homes != nil || c.Adopt != nil || c.Issue != nil || c.Close {
		return LatestFormat
	}
	return FirstFormat
}

// BeginTerm begins a leader's term. The first one ever creates the ledger.
type BeginTerm struct {
	// Awaited is set when the ledger replaces one that was lost. No key is granted
	// until each of these nodes has sent ConfirmDrained or been forgotten.
	Awaited []string `json:"awaited,omitempty"`
}

// ConfirmDrained says that no transaction at a node holds a key of a lost ledger any
// more, and that all they wrote lies within Written. Without a node, it only has every holder wait for Written.
type ConfirmDrained struct {
	Node    string    `json:"node"`
	Written Positions `json:"written"`
}

// Positions has one position for each origin database.
type Positions map[string]change.Position

// OpenedPrefix marks a number among Positions. A replica waits only for the origins that it replicates from, and may
// not have heard that one of its tables has moved to another. So the ledger also says how many terms each database had opened when
// it last released a key. It keeps that number as the epoch of an origin whose name no database can have, and every grant returns it.
const OpenedPrefix = "opened:"

// Only returns one position of an origin, with that origin's number of terms.
func (p Positions) Only(origin string, at change.Position) Positions {
	return Positions{origin: at, OpenedPrefix + origin: p[OpenedPrefix+origin]}
}

// Acquire takes a key, or joins its queue unless Try is set.
type Acquire struct {
	Ticket
	Try bool `json:"try,omitempty"`
	// Waited is how long the call has waited in its home's database. It keeps its place in the queue.
	Waited time.Duration `json:"waited,omitempty"`
}

// Withdraw undoes an attempt whose transaction was never told that it holds the key.
type Withdraw struct {
	Ticket
	// Term, if set, voids the command in any other Raft term. A leader knows which
	// grants were reported to their clients only for as long as it leads.
	Term uint64 `json:"term,omitempty"`
}

// Release frees every key of a transaction that has ended.
type Release struct {
	Txn Txn `json:"txn"`
	// At is at or after its commit, or zero if there is nothing to wait for.
	At change.Position `json:"at,omitzero"`
}

// Break takes a key from a site that cannot answer.
type Break struct {
	Key string `json:"key"`
	// Token is that of the holder that the operator saw. With any other, all claims stay.
	Token int64 `json:"token"`
	// Silent lists the nodes whose claims on the key are dropped, and whose
	// writes its next holders no longer wait for.
	Silent []string `json:"silent"`
}

// EntryInfo is what Raft says about an entry.
type EntryInfo struct {
	Index, Term uint64
	Time        time.Time
}

// Verdict is the state of an attempt.
type Verdict string

// The verdicts.
const (
	Granted Verdict = "granted"
	Queued  Verdict = "queued"
	// Busy answers a Try for a key that another transaction holds.
	Busy     Verdict = "busy"
	Deadlock Verdict = "deadlock"
	TooMany  Verdict = "too many"
	// Recovering means that some nodes have yet to send ConfirmDrained, or some databases Confirm.
	Recovering Verdict = "recovering"
	// Elsewhere means that another ledger grants the key.
	Elsewhere Verdict = "elsewhere"
	// First means that the attempt is the first in a home's queue, and awaits Issue. No client is told this.
	First Verdict = "first"
	// Dropped means that the attempt was withdrawn, or replaced by a later one.
	Dropped Verdict = "gone"
)

// Outcome is a verdict with its details.
type Outcome struct {
	Verdict Verdict `json:"verdict"`
	// Token and WaitFor are set when Granted. The new holder must not read before
	// its replicas have reached WaitFor.
	Token   int64     `json:"token,omitempty"`
	WaitFor Positions `json:"after,omitempty"`
	// Holder is set when Queued, Busy or Deadlock.
	Holder Txn `json:"holder,omitzero"`
	// Awaited is set when Recovering. It has databases if Home names the key's former home, and otherwise nodes.
	Awaited []string `json:"awaited,omitempty"`
	Home    string   `json:"home,omitempty"`
	// Since is when the attempt arrived. It is set when First, and Token then numbers the turn.
	Since time.Time `json:"-"`
}

// HasClaim reports whether the attempt is in its key's queue, as the holder or not.
func (o Outcome) HasClaim() bool {
	return o.Verdict == Granted || o.Verdict == Queued || o.Verdict == First
}
