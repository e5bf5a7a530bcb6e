package voter

import (
	"context"
	"time"

	"satchel/lock/ledger"
)

const (
	// firstRecheck and lastRecheck bound the time between two looks at a key that is held in the home's database.
	firstRecheck = time.Millisecond
	lastRecheck  = 50 * time.Millisecond
)

// Issuer is a home's database, as its ledger sees it.
type Issuer interface {
	// Reserve keeps the database from granting a key to calls that arrived after since. It
	// returns a command without a token while a transaction holds the key there.
	Reserve(ctx context.Context, ticket ledger.Ticket, since time.Time) (ledger.Issue, error)
	// Holder returns that transaction, or nothing if it has ended.
	Holder(ctx context.Context, key string) (ledger.Txn, error)
}

// issue tries to grant a key to the first claim of a home's queue. It reports whether the ledger should be read again.
func (t *leaderTerm) issue(ctx context.Context, ticket ledger.Ticket, first ledger.Outcome) (isIssued bool, _ error) {
	command, err := t.issuer.Reserve(ctx, ticket, first.Since)
	if err != nil || command.Token == 0 {
		return false, err
	}
	command.Ticket = ticket
	command.Turn = first.Token
	_, err = t.apply(ctx, ledger.Command{Issue: &command})
	return true, err
}

// heldInDatabase is the outcome for a first claim that cannot be granted yet. A Try leaves the queue.
func (t *leaderTerm) heldInDatabase(ctx context.Context, a ledger.Acquire) (ledger.Outcome, error) {
	holder, err := t.issuer.Holder(ctx, a.Key)
	if err != nil || !a.Try {
		return ledger.Outcome{Verdict: ledger.Queued, Holder: holder}, err
	}
	_, err = t.apply(ctx, ledger.Command{Withdraw: &ledger.Withdraw{Ticket: a.Ticket}})
	if holder == (ledger.Txn{}) {
		return ledger.Outcome{Verdict: ledger.Dropped}, err // the client tries again
	}
	return ledger.Outcome{Verdict: ledger.Busy, Holder: holder}, err
}

// recheckAfter grows with the wait, which it adds little to.
func recheckAfter(since time.Time) time.Duration {
	return min(max(time.Since(since)/10, firstRecheck), lastRecheck)
}
