// Package release has the rules for releasing a transaction's keys: when the transaction
// counts as ended, which position the release carries, and when to ask PostgreSQL next.
// It has no clock and does no I/O. Package lock gathers the facts and acts on the answers.
package release

import "satchel/internal/model/change"

// Phase is how far a transaction that the node watches has come.
type Phase int

const (
	// Unclaimed means that the ledger is known to have nothing of the transaction.
	Unclaimed Phase = iota
	// Claimed means that it may hold a key or wait for one.
	Claimed
	// Ended means that its release, if it needs one, has been started. No phase follows.
	Ended
)

// AfterClaim is the phase once a claim is about to be sent, or the ledger is found to have one.
func (p Phase) AfterClaim() Phase {
	if p == Ended {
		return Ended
	}
	return Claimed
}

// AfterRefusal is the phase once the leader has refused a claim, which leaves nothing in
// the ledger. A claim that failed or timed out is not refused: it may still be committed.
func (p Phase) AfterRefusal(beforeClaim Phase) Phase {
	if p == Ended {
		return Ended
	}
	return beforeClaim
}

// Status is what pg_xact_status says of a transaction.
type Status string

// The statuses. A transaction that a crash erased counts as aborted.
const (
	InProgress Status = "in progress"
	Committed  Status = "committed"
	Aborted    Status = "aborted"
	// Forgotten means that it ended too long ago for PostgreSQL to know how.
	Forgotten Status = "forgotten"
)

// Facts is what is known of a transaction after a poll.
type Facts struct {
	Phase  Phase
	Status Status
	// FromLedger is set if the node learnt of the transaction from the ledger, and not from a
	// call. The server may have been restored or replaced since the transaction ran.
	FromLedger bool
	// XIDReused is set if another transaction has its ID now, so that Status describes that one.
	XIDReused bool
}

// Action is what to do about a transaction.
type Action string

// The actions. Each but None moves the transaction to the phase Ended.
const (
	None Action = "none"
	// Untrack stops watching a transaction that has nothing in the ledger.
	Untrack Action = "untrack"
	// WithoutPosition releases its keys, and gives the next holders nothing to wait for.
	WithoutPosition Action = "release without a position"
	// WithPosition releases its keys with a position at or after its commit.
	WithPosition Action = "release with a position"
)

// Decide says whether a transaction has ended, and what its end calls for.
func Decide(f Facts) Action {
	if f.Phase == Ended {
		return None
	}
	if f.Status == InProgress && !f.XIDReused {
		return None
	}
	if f.Phase == Unclaimed {
		return Untrack
	}
	// A transaction from the ledger may have committed on a server that this one has replaced.
	if f.Status == Aborted && !f.FromLedger {
		return WithoutPosition
	}
	return WithPosition
}

// IsOwnCommit reports whether a decoded commit with a transaction's ID is that transaction's,
// given when the transaction began, in Unix microseconds. An earlier commit is another's,
// whose ID a restored server has handed out again.
func IsOwnCommit(began int64, commit change.Position) bool {
	if commit.IsZero() {
		return false
	}
	timeUnknown := commit.Time == 0
	return timeUnknown || commit.Time >= began
}

// Source is where the position of a release comes from.
type Source string

// The sources.
const (
	// DecodedCommit is the transaction's own commit, as capture read it from the WAL.
	DecodedCommit Source = "decoded commit"
	// Barrier is a new position after everything that the database has committed.
	Barrier Source = "barrier"
)

// PositionSource chooses the position for WithPosition. The commit is zero
// if it was not decoded within DecoderWait.
func PositionSource(commit change.Position) Source {
	if commit.IsZero() {
		return Barrier
	}
	return DecodedCommit
}
