package lock

import (
	"cmp"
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

// claimWithRetries makes attempts until one has a final verdict.
func (s *Service) claimWithRetries(ctx context.Context, c *call) (ledger.Outcome, error) {
	defer c.d.setWaiting(c.t, waiting{})
	checks := 0
	for {
		changed := s.directory.Changed()
		outcome, err := s.claim(ctx, c)
		unreachable, isUnreachable := errors.AsType[*quorum.UnreachableError](err)
		switch {
		case errors.Is(err, errDeadlock):
			return outcome, deadlock(c.Key, outcome.Holder)
		case isUnreachable:
			c.awaited = unreachable.Error()
		case err != nil && ctx.Err() != nil:
		case err != nil:
			return outcome, err
		case outcome.Verdict == ledger.Busy && checks < busyChecks:
			checks++
			if !s.releaseIfEnded(ctx, outcome.Holder, c.route.home) {
				return outcome, nil
			}
			continue
		case outcome.Verdict == ledger.Recovering:
			c.awaited = describeRecovery(outcome)
		case outcome.Verdict == ledger.Elsewhere:
			c.awaited = "the key's change of home; see `satchel status`"
			wake.Nudge(s.directory.Outdated)
		case outcome.Verdict != ledger.Dropped:
			return outcome, nil
		}
		select {
		case <-changed:
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return outcome, timedOut(c.Key, c.awaited)
		}
	}
}

// claim makes one attempt, at the ledger that has the key as far as this node knows.
func (s *Service) claim(ctx context.Context, c *call) (ledger.Outcome, error) {
	c.ticket = ledger.Ticket{Txn: c.t.id, Key: c.Key, Attempt: s.attempts.Add(1)}
	c.d.update(func() {
		c.route = s.routeOf(c.Key)
		c.confirmations = c.d.confirmations
		c.t.ledgers[c.route.home] = true
	})
	c.awaited = cmp.Or(c.awaited, "the voters")
	a := ledger.Acquire{Ticket: c.ticket, Try: c.IfHeld != wait}
	if c.route.home != voters {
		a.Waited = time.Duration(c.Waited * float64(time.Second))
	}
	return s.ledgerAt(c.route).Claim(ctx, a, func(holder ledger.Txn) error {
		c.wait.Holder = holder
		if holder != (ledger.Txn{}) {
			c.awaited = "its holder, " + holder.String()
		}
		return s.noteHolder(ctx, c.d, c.t, c.wait)
	})
}

func describeRecovery(outcome ledger.Outcome) string {
	awaited := strings.Join(outcome.Awaited, ", ")
	remedy := "start those nodes and their servers, or forget any that is gone for good"
	if outcome.Home != "" {
		return fmt.Sprintf("the databases %s to confirm their holders, as its home, %s, has lost track of them; "+
			"end their prepared transactions and those from before the loss, promote a standby whose primary is gone, %s", awaited, outcome.Home, remedy)
	}
	return fmt.Sprintf("the nodes %s to confirm that their earlier holders have ended, as the voters are new or have lost their state; %s", awaited, remedy)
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
func (s *Service) withdraw(c *call) {
	done := make(chan struct{})
	s.spawn(func(ctx context.Context) {
		defer close(done)
		ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
		defer cancel()
		// If this fails, the leader drops the claim as abandoned, or it ends with its transaction.
		_ = s.ledgerAt(c.route).Submit(ctx, ledger.Command{Withdraw: &ledger.Withdraw{Ticket: c.ticket}})
	})
	select {
	case <-done:
	case <-time.After(withdrawalWait):
	}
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
