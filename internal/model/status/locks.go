package status

import (
	"strings"
	"time"
)

// Locks is the held keys, as far as their ledgers answered.
type Locks struct {
	Held []Lock `json:"held"`
	// Unlisted has a sentence for the voters, and for each home, that did not.
	Unlisted []string `json:"unlisted,omitempty"`
}

// Gaps says what Held lacks, or is empty.
func (l Locks) Gaps() string { return strings.Join(l.Unlisted, "; ") }

// Lock is one held key.
type Lock struct {
	Key string `json:"key"`
	// Home is the database that grants the key, or is empty if the voters do.
	Home    string    `json:"home,omitempty"`
	Token   int64     `json:"token"`
	Holder  Claimer   `json:"holder"`
	Waiters []Claimer `json:"waiters"`
}

// Claimer is a transaction that holds a key or waits for it.
type Claimer struct {
	Node     string    `json:"node"`
	Database string    `json:"database"`
	XID      uint64    `json:"xid"`
	PID      int32     `json:"pid"`
	Since    time.Time `json:"since"`
}

// Break is what freeing a key took.
type Break struct {
	// Silent names the nodes whose holders and writes were given up. Without any, no guarantee is lost.
	Silent []string `json:"silent,omitempty"`
	// Home is set if the key has left that home for the voters. Sites that answer have kept their holders.
	Home string `json:"home,omitempty"`
}

// Home is a database with lock keys of its own.
type Home struct {
	Database string `json:"database"`
	// Node is empty until the database has been given its keys.
	Node  string    `json:"node"`
	Keys  []string  `json:"keys"`
	State HomeState `json:"state"`
	// Error says why the keys cannot be taken as the files say, and the remedy. Problems has it too.
	Error string `json:"error,omitempty"`
}

// HomeState says who grants a home's keys.
type HomeState string

// The states of a home.
const (
	Granting HomeState = "granting"
	// HomeOffline means that its node is silent. It may well be granting to its own database.
	HomeOffline HomeState = "offline"
	// HomePending means that the files give it keys which it has not taken up.
	HomePending HomeState = "pending"
	// Leaving means that it grants its keys until it can give them back.
	Leaving HomeState = "leaving"
	// Recovering means that nobody grants them until every database has confirmed its holders.
	Recovering HomeState = "recovering"
)
