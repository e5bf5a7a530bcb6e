package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
	"satchel/lock/release"
)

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
	var predecessor *transaction
	c.d.update(func() {
		c.route = s.routeOf(c.Key)
		predecessor = c.d.endedHolder(c.Key, c.t)
		// Capture announces no rollback, and no commit of a database that is no origin.
		if predecessor != nil && predecessor.phase != release.Ended {
			c.d.endExpected = true
		}
		c.confirmations = c.d.confirmations
		c.t.ledgers[c.route.home] = true
	})
	c.awaited = cmp.Or(c.awaited, "the voters")
	a := ledger.Acquire{Ticket: c.ticket, Try: c.IfHeld != wait}
	if c.route.home != voters {
		a.Waited = time.Duration(c.Waited * float64(time.Second))
	}
	at := s.ledgerAt(c.route)
	if predecessor != nil {
		at = at.After(quorum.Predecessor{Txn: predecessor.id, Finished: predecessor.finished})
	}
	return at.Claim(ctx, a, func(holder ledger.Txn) error {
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
