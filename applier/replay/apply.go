package replay

import (
	"context"
	"errors"

	"github.com/jackc/pgerrcode"

	"satchel/applier/batch"
	"satchel/applier/enforce"
	"satchel/applier/receive"
	"satchel/applier/retry"
	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/ddlsync"
)

// longChunks is the size from which a transaction gets a connection of its own, and is applied while it arrives.
const longChunks = 8

// Searcher takes the place of an attempt while a constraint is in the way; see Search.
type Searcher func(context.Context) (Result, error)

// Apply commits one batch, or the copy. It narrows a failure down to the change that causes it,
// and so may commit less than has arrived. If a constraint is in the way, it calls search.
func (s *State) Apply(ctx context.Context, search Searcher) (Result, error) {
	return s.applyWithRetries(ctx, change.Position{}, search)
}

// ApplyBefore is Apply for the transactions that a position includes. It does not search, as that may go past them.
func (s *State) ApplyBefore(ctx context.Context, end change.Position) (Result, error) {
	return s.applyWithRetries(ctx, end, nil)
}

func (s *State) applyWithRetries(ctx context.Context, end change.Position, search Searcher) (result Result, err error) {
	for {
		transactions := 1
		if s.Retry.ConstraintBlocked && search != nil {
			result, err = search(ctx)
		} else {
			result, transactions, err = s.applyOnce(ctx, end)
		}
		err = blameResources(s.contention.note(err))
		failure := s.Classify(err)
		if s.refusals.Note(err) {
			s.cache.Clear()
			continue
		}
		var action retry.Action
		s.Retry, action = s.Retry.Next(retry.Outcome{Failure: failure, Transactions: transactions}, search != nil)
		// A change that fired no event trigger here shows only in a statement that fails.
		if action == retry.Reinspect || action == retry.Stop && failure.MayComeFromSchema() {
			s.cache.Clear()
		}
		if action == retry.Stop {
			return result, err
		}
		if action == retry.KeepRowOrder {
			s.keepRowOrder(err)
		}
	}
}

// Classify says what kind of failure an attempt has met.
func (s *State) Classify(err error) retry.Failure {
	code := pg.Code(err)
	refused, isRefused := errors.AsType[*table.RefusedError](err)
	_, isViolation := errors.AsType[*enforce.Violation](err)
	_, isEarly := errors.AsType[*ddlsync.EarlyError](err)
	isCollision := code == pgerrcode.UniqueViolation || code == pgerrcode.ExclusionViolation
	switch {
	case err == nil:
		return retry.None
	case pg.Unreachable(err), errors.Is(err, catalog.ErrNeedCopy), errors.Is(err, receive.ErrUnusableCopy), errors.Is(err, table.ErrDropped):
		return retry.EndsSession
	case errors.Is(err, table.ErrSchemaChanged):
		return retry.SchemaChanged
	case isEarly:
		return retry.EarlyMove
	case isViolation:
		return retry.Violation
	case code == pgerrcode.LockNotAvailable:
		return retry.LockTimeout
	case isRefused && code == pgerrcode.ForeignKeyViolation:
		return retry.MissingKey
	case errors.Is(err, errGaveWay), code == pgerrcode.DeadlockDetected || code == pgerrcode.ForeignKeyViolation:
		return retry.Conflict
	case isRefused && isCollision && refused.Table.HasOtherUnique && !s.sequential[refused.Table.OID()]:
		return retry.Collision
	case isRefused:
		return retry.Refused
	case code != "" || status.AsFault(err) != nil:
		return retry.Other
	default:
		return retry.EndsSession
	}
}

// keepRowOrder stops the compacting of the table that has refused a change.
func (s *State) keepRowOrder(err error) {
	refused, _ := errors.AsType[*table.RefusedError](err)
	if s.sequential == nil {
		s.sequential = map[uint32]bool{}
	}
	s.sequential[refused.Table.OID()] = true
}

func (s *State) order() batch.Order {
	if s.Retry.OneByOne {
		return batch.OneByOne
	}
	return batch.Compacted
}

// applyOnce makes one attempt, and also returns how many transactions that took on. A copy counts as one.
// Unless end is zero, it takes none that lie beyond it.
func (s *State) applyOnce(ctx context.Context, end change.Position) (_ Result, transactions int, _ error) {
	if s.Copy != nil {
		result, err := s.applyCopy(ctx)
		return result, 1, err
	}
	isWanted := func(txn change.Transaction) bool { return end.IsZero() || txn.CommitStart < end.LSN }
	txn, found, err := s.reader.Peek()
	if err != nil || !found || !isWanted(txn) {
		return Result{}, 0, err
	}
	tx, err := s.acquire(ctx, s.reader.Extent().Chunks >= longChunks)
	if err != nil {
		return Result{}, 0, err
	}
	defer tx.End()
	a := s.newAttempt(tx, s.order())
	// A long batch would lose more to a failure, and hold its locks for longer.
	if s.Retry.Limit == 0 && !s.contention.wait.HasFailed() {
		a.planner.Lengthen()
	}
	if err := a.overlap(func() error { return a.applyBatch(ctx, txn, isWanted) }); err != nil {
		return Result{}, a.count, err
	}
	result, err := a.checkAndCommit(ctx)
	return result, a.count, err
}

// applyBatch applies the transaction that Peek has found, and the wanted ones that have arrived
// after it. It never waits for more. A large transaction or a schema change goes alone.
func (a *attempt) applyBatch(ctx context.Context, txn change.Transaction, isWanted func(change.Transaction) bool) error {
	if a.mustGoAlone() {
		a.planner.GoAlone()
		return a.prepareAndApply(ctx, txn)
	}
	for {
		if err := a.applyTransaction(ctx, txn); err != nil {
			return err
		}
		if a.planner.IsFull() || a.count == a.state.Retry.Limit {
			return nil
		}
		next, found, err := a.reader.Peek()
		if err != nil || !found || !isWanted(next) || a.mustGoAlone() {
			return err
		}
		txn = next
	}
}

func (a *attempt) mustGoAlone() bool {
	extent := a.reader.Extent()
	return extent.Chunks > 1 || extent.ChangesSchema
}
