package lock

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/internal/platform/endpoint"
	"satchel/lock/ledger"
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
	// HeldAtHome counts the keys that the transaction has from its own database, and Waited is the seconds that this call has spent there.
	HeldAtHome int     `json:"held_at_home"`
	Waited     float64 `json:"waited"`
}

// call is one of satchel.lock or try_lock.
type call struct {
	lockArguments
	d *database
	t *transaction
	// host is the server that the database's connections led to when the call began.
	host string
	wait waiting
	// The rest is of the latest attempt. Awaited says what that waits for.
	confirmations int
	route         route
	ticket        ledger.Ticket
	awaited       string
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
	c := &call{lockArguments: a, d: d, t: t, host: host}
	c.wait = waiting{Key: a.Key, Since: time.Now().UnixMicro()}
	var token int64
	var held int
	var phaseBefore release.Phase
	d.update(func() {
		token = t.held[a.Key]
		delete(t.abandoned, a.Key)
		held = len(t.held) + a.HeldAtHome
		phaseBefore = t.phase
		t.phase = t.phase.AfterClaim()
	})
	if token != 0 {
		return strconv.FormatInt(token, 10), nil
	}
	c.wait.MayHold = held > 0 || a.Began <= d.started.UnixMicro()
	outcome := ledger.Outcome{Verdict: ledger.TooMany}
	var err error
	if held < ledger.MaxKeysPerTxn {
		outcome, err = s.acquire(ctx, c)
	}
	if err != nil {
		// This also has the watcher poll soon, as the error will probably end the transaction.
		d.update(func() { t.abandoned[a.Key] = true })
		s.withdraw(c)
		return "", err
	}
	if outcome.Verdict != ledger.Granted {
		d.update(func() { t.phase = t.phase.AfterRefusal(phaseBefore) })
		return "", refusal(a, outcome)
	}
	return strconv.FormatInt(outcome.Token, 10), nil
}

// acquire returns a final verdict. After Granted the database is ready for the new holder, and the node has noted its key.
func (s *Service) acquire(ctx context.Context, c *call) (ledger.Outcome, error) {
	for {
		outcome, err := s.claimWithRetries(ctx, c)
		if err != nil || outcome.Verdict != ledger.Granted {
			return outcome, err
		}
		if err := s.catchUp(ctx, c.ticket, outcome.WaitFor); err != nil {
			return outcome, err
		}
		if c.d.target.Host() != c.host {
			return outcome, fmt.Errorf("%s has failed over during the wait; connect to its new primary", c.d.name)
		}
		if c.noteGrant(outcome) {
			return outcome, nil
		}
	}
}

// noteGrant returns false if the node has told the voters of its holders since the claim. The ledger
// that granted the key may have been lost, and the voters have not been told of this holder.
func (c *call) noteGrant(outcome ledger.Outcome) (isValid bool) {
	c.d.update(func() {
		isValid = c.confirmations == c.d.confirmations
		if !isValid {
			return
		}
		c.t.held[c.Key] = outcome.Token
		if c.route.home == voters {
			c.t.opened = outcome.WaitFor[ledger.OpenedPrefix+c.d.name].Epoch
		}
	})
	return isValid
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

func timedOut(key, awaited string) error {
	return &endpoint.Error{Code: endpoint.CodeTimeout, Message: fmt.Sprintf("lock %q timed out waiting for %s", key, awaited)}
}

func deadlock(key string, holder ledger.Txn) error {
	return &endpoint.Error{Code: codeDeadlock,
		Message: fmt.Sprintf("deadlock detected: lock %q is held by %s, which waits for this transaction", key, holder),
		Hint:    "Roll back and retry. Taking keys in the same order everywhere avoids this."}
}

// refusal is the error for a claim that was not granted. For a try_lock of a held key it is nil.
func refusal(a lockArguments, outcome ledger.Outcome) error {
	switch {
	case outcome.Verdict == ledger.Deadlock:
		return deadlock(a.Key, outcome.Holder)
	case outcome.Verdict == ledger.TooMany:
		return &endpoint.Error{Code: codeLimit,
			Message: fmt.Sprintf("a transaction may hold at most %d locks", ledger.MaxKeysPerTxn),
			Hint:    "Lock one coarser key, or commit more often."}
	case outcome.Verdict == ledger.Busy && a.IfHeld == returnNone:
		return nil
	}
	return timedOut(a.Key, "its holder, "+outcome.Holder.String())
}
