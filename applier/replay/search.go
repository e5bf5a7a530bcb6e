package replay

import (
	"context"
	"errors"
	"slices"
	"time"

	"satchel/applier/batch"
	"satchel/applier/enforce"
	"satchel/applier/table"
	"satchel/applier/writer"
	"satchel/internal/model/change"
)

// A search may take a third of the time that the stream has been waiting so far. Most waits end with
// another stream's next commit, which a search's locks would hold up. And a whole backlog
// that is searched at each of those commits takes quadratic time.
const searchShare = 3

// earlyAfter is how long a stream waits before it runs actions ahead of their deletes. Most waits are shorter.
const earlyAfter = time.Second

// Search looks for a way past a constraint that a stream's next transaction would break. A longer
// batch may keep it, as when a parent came and went, or two streams may each need the other's.
// So it applies one transaction at a time, of all the given streams in the order of their commits,
// and commits at the first point where every constraint holds. The first stream is the one that searches.
//
// Unless it commits, it returns why it gave up. The caller must close what it has found, in either case.
func Search(ctx context.Context, streams []*State) (Found, error) {
	own := streams[0]
	if own.blocked.since.IsZero() || own.blocked.at != own.reader.At {
		own.blocked = blockage{at: own.reader.At, since: time.Now()}
	}
	hasCopy := slices.ContainsFunc(streams, func(s *State) bool { return s.Copy != nil })
	tx, err := own.acquire(ctx, hasCopy)
	if err != nil {
		return Found{}, err
	}
	defer tx.End()
	tx.Checker.AllowPostponing()
	search := &search{tx: tx}
	// After a copy it is not known which keys have passed to other rows.
	if !hasCopy && time.Since(own.blocked.since) >= earlyAfter {
		search.early = tx.Checker.CollectEarlyActions()
	}
	for _, s := range streams {
		a := s.newAttempt(tx, batch.Sequential)
		defer a.close()
		search.attempts = append(search.attempts, a)
	}
	err = search.run(ctx)
	if errors.Is(err, table.ErrSchemaChanged) {
		for _, s := range streams {
			s.cache.Clear()
		}
	}
	found := Found{Violations: search.violations, early: search.early}
	if err != nil {
		return found, err
	}
	for _, a := range search.attempts {
		found.Results = append(found.Results, a.committed())
	}
	return found, nil
}

// Found is what came of a search.
type Found struct {
	// Results has one for each stream, after a commit.
	Results []Result
	// Violations are those that it met.
	Violations []*enforce.Violation
	early      *enforce.EarlyActions
}

// Close frees its scratch files.
func (f Found) Close() { f.early.Close() }

type search struct {
	tx       *writer.Tx
	attempts []*attempt
	// violations has those that were met, one for each cause, and standing those of the last check.
	violations, standing []*enforce.Violation
	early                *enforce.EarlyActions
	deadline             time.Time
}

// run returns nil once it has committed.
func (s *search) run(ctx context.Context) error {
	for _, a := range s.attempts {
		if a.state.Copy == nil {
			continue
		}
		if err := a.loadCopy(ctx, false); err != nil {
			return err
		}
	}
	own := s.attempts[0]
	for steps := 0; ; steps++ {
		// A commit is of no use until the stream that searches has moved.
		if own.count > 0 || own.loader != nil {
			violations, err := writeAndCheck(ctx, s.tx, s.attempts...)
			if err != nil {
				return s.blame(err)
			}
			if len(violations) == 0 {
				return commit(ctx, s.tx, s.attempts...)
			}
			s.note(violations)
			s.early.Confirm(violations)
			if s.isOverdue(steps) {
				return s.obstacle()
			}
		}
		next, txn, err := s.earliest()
		if err != nil {
			return err
		}
		if next == nil {
			return s.obstacle()
		}
		if err := next.prepareAndApply(ctx, txn); err != nil {
			return s.blame(err)
		}
	}
}

// obstacle is the violation to report for a search that gives up: the oldest of those that later changes have not ended.
func (s *search) obstacle() error {
	for _, met := range s.violations {
		i := slices.IndexFunc(s.standing, func(v *enforce.Violation) bool { return v.Cause == met.Cause })
		if i >= 0 {
			return s.standing[i]
		}
	}
	return errors.New("a stream that was blocked has no transaction to apply")
}

// note keeps the violations whose causes are new, as the same ones usually come at every step.
func (s *search) note(violations []*enforce.Violation) {
	s.standing = violations
	for _, v := range violations {
		if !slices.ContainsFunc(s.violations, func(known *enforce.Violation) bool { return known.Cause == v.Cause }) {
			s.violations = append(s.violations, v)
		}
	}
}

// isOverdue starts the clock at the first violation. Every stream gets at least one step.
func (s *search) isOverdue(steps int) bool {
	if s.deadline.IsZero() {
		waited := time.Since(s.attempts[0].state.blocked.since)
		s.deadline = time.Now().Add(waited / searchShare)
		return false
	}
	return steps > len(s.attempts) && time.Now().After(s.deadline)
}

// blame prefers the violation at the head of the stream to a later change's failure, unless that is about the stream as a whole.
func (s *search) blame(err error) error {
	_, isLaterChange := errors.AsType[*table.RefusedError](err)
	if len(s.violations) > 0 && isLaterChange {
		return s.violations[0]
	}
	return err
}

// earliest returns the attempt whose next transaction committed first, or nil if none has one.
func (s *search) earliest() (chosen *attempt, first change.Transaction, _ error) {
	var firstTime time.Time
	for _, a := range s.attempts {
		txn, found, err := a.reader.Peek()
		if err != nil {
			return nil, first, err
		}
		if !found || a.awaitsRounds() {
			continue
		}
		committed := a.state.LocalTime(txn.Time)
		if chosen == nil || committed.Before(firstTime) {
			chosen = a
			first = txn
			firstTime = committed
		}
	}
	return chosen, first, nil
}
