package lock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/internal/platform/endpoint"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
	"satchel/lock/release"
)

const (
	codeDeadlock = pgerrcode.DeadlockDetected
	codeLimit    = pgerrcode.ProgramLimitExceeded
	// withdrawalWait is how long a failed call waits for its claim to be withdrawn before it answers.
	withdrawalWait = 200 * time.Millisecond
	// busyChecks bounds how often one try_lock asks whether the holder has ended, and tries again.
	busyChecks = 3
)

// ifHeld is what a call does when another transaction holds its key. With any other value, it fails at once.
type ifHeld string

const (
	wait       ifHeld = "wait"
	returnNone ifHeld = "return"
)

type lockArguments struct {
	Key    string `json:"key"`
	IfHeld ifHeld `json:"if_held"`
	XID    uint64 `json:"xid"`
	PID    int32  `json:"pid"`
	Began  int64  `json:"began"`
}

// lock serves satchel.lock and try_lock. It answers with the token, or with
// nothing if a try_lock found the key held.
func (s *Service) lock(ctx context.Context, database string, a lockArguments) (string, error) {
	if s.o.Refusal != nil {
		return "", &endpoint.Error{Code: endpoint.CodeUnavailable, Message: s.o.Refusal.Error()}
	}
	d := s.databases[database]
	host := d.target.Host()
	t := d.track(ledger.Txn{Node: s.o.Name, Database: database, XID: a.XID, PID: a.PID, Began: a.Began}, false)
	select {
	case t.callSlot <- struct{}{}:
		defer func() { <-t.callSlot }()
	case <-ctx.Done():
		return "", timedOut(a.Key, "this transaction's earlier request")
	}
	var token int64
	var phaseBefore release.Phase
	d.update(func() {
		token = t.held[a.Key]
		phaseBefore = t.phase
		t.phase = t.phase.AfterClaim()
	})
	if token != 0 {
		return strconv.FormatInt(token, 10), nil
	}

	ticket, outcome, err := s.claimWithRetries(ctx, ledger.Acquire{Ticket: ledger.Ticket{Txn: t.id, Key: a.Key}, Try: a.IfHeld != wait})
	if err == nil && outcome.Verdict == ledger.Granted {
		err = s.catchUp(ctx, ticket, outcome.WaitFor)
	}
	if err == nil && d.target.Host() != host {
		err = fmt.Errorf("%s has failed over during the wait; connect to its new primary", database)
	}
	if err != nil {
		s.withdraw(ticket)
		d.pollSoon() // the error will probably end the transaction
		return "", err
	}
	if outcome.Verdict != ledger.Granted {
		d.update(func() { t.phase = t.phase.AfterRefusal(phaseBefore) })
		return "", refusal(a, outcome)
	}
	d.update(func() {
		t.held[a.Key] = outcome.Token
		t.opened = outcome.WaitFor[openedPrefix+database].Epoch
	})
	return strconv.FormatInt(outcome.Token, 10), nil
}

// claimWithRetries makes attempts until one has a final verdict. It returns the last ticket
// even with an error.
func (s *Service) claimWithRetries(ctx context.Context, a ledger.Acquire) (ledger.Ticket, ledger.Outcome, error) {
	awaited := "the voters"
	checks := 0
	for {
		a.Attempt = s.attempts.Add(1)
		outcome, err := s.client.Claim(ctx, a, func(holder ledger.Txn) { awaited = "its holder, " + holder.String() })
		if unreachable, ok := errors.AsType[*quorum.UnreachableError](err); ok {
			return a.Ticket, outcome, timedOut(a.Key, unreachable.Error())
		}
		if err != nil && ctx.Err() != nil {
			return a.Ticket, outcome, timedOut(a.Key, awaited)
		}
		if outcome.Verdict == ledger.Busy && checks < busyChecks {
			checks++
			released := s.releaseIfEnded(ctx, outcome.Holder)
			if released {
				continue
			}
		}
		if outcome.Verdict != ledger.Recovering && outcome.Verdict != ledger.Dropped {
			return a.Ticket, outcome, err
		}
		if outcome.Verdict == ledger.Recovering {
			awaited = "the nodes " + strings.Join(outcome.Awaited, ", ") + " to confirm that their earlier holders have ended, " +
				"as the voters are new or have lost their state; start those nodes and their servers, or forget any that is gone for good"
		}
		if !wake.After(ctx, 100*time.Millisecond) {
			return a.Ticket, outcome, timedOut(a.Key, awaited)
		}
	}
}

// catchUp makes the database ready for a new holder, which must see what earlier holders wrote.
func (s *Service) catchUp(ctx context.Context, ticket ledger.Ticket, after ledger.Positions) error {
	database := ticket.Txn.Database
	if err := s.ensureHistory(ctx, s.databases[database]); err != nil {
		return fmt.Errorf("the Satchel node cannot write to its database %s: %w", database, err)
	}
	// After a restore, the ledger may have a position that this database has not reached. This
	// holder's commit would sort before it, and the next holder would not wait for that commit.
	if err := s.o.Replication.AdvancePast(ctx, database, after[database]); err != nil {
		return timedOut(ticket.Key, fmt.Sprintf("its own database: %v", err))
	}
	if err := s.awaitWrites(ctx, database, after); err != nil {
		return timedOut(ticket.Key, fmt.Sprintf("an earlier holder's data: %v", err))
	}
	return nil
}

// withdraw undoes an attempt whose call failed. It cannot be left to the release, as the
// transaction may roll back to a savepoint and go on.
func (s *Service) withdraw(ticket ledger.Ticket) {
	done := make(chan struct{})
	s.spawn(func(ctx context.Context) {
		defer close(done)
		ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
		defer cancel()
		// If this fails, the leader drops the claim as abandoned, or it ends with its transaction.
		_ = s.client.Submit(ctx, ledger.Command{Withdraw: &ledger.Withdraw{Ticket: ticket}})
	})
	select {
	case <-done:
	case <-time.After(withdrawalWait):
	}
}

func timedOut(key, awaited string) error {
	return &endpoint.Error{Code: endpoint.CodeTimeout, Message: fmt.Sprintf("lock %q timed out waiting for %s", key, awaited)}
}

// refusal is the error for a claim that was not granted. For a try_lock of a held key it is nil.
func refusal(a lockArguments, outcome ledger.Outcome) error {
	switch {
	case outcome.Verdict == ledger.Deadlock:
		return &endpoint.Error{Code: codeDeadlock,
			Message: fmt.Sprintf("deadlock detected: lock %q is held by %s, which waits for this transaction", a.Key, outcome.Holder),
			Hint:    "Roll back and retry. Taking keys in the same order everywhere avoids this."}
	case outcome.Verdict == ledger.TooMany:
		return &endpoint.Error{Code: codeLimit,
			Message: fmt.Sprintf("a transaction may hold at most %d locks", ledger.MaxKeysPerTxn),
			Hint:    "Lock one coarser key, or commit more often."}
	case outcome.Verdict == ledger.Busy && a.IfHeld == returnNone:
		return nil
	}
	return timedOut(a.Key, "its holder, "+outcome.Holder.String())
}
