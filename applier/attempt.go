package applier

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// longFrames is the size from which a transaction gets a connection of its own.
const longFrames = 8

// caution is how a stream narrows down a failure, and recovers its pace afterwards.
type caution struct {
	// limit bounds the transactions of a batch; 0 is no bound.
	limit int
	order order
}

// narrow returns the caution after count transactions failed together, and
// whether it is any narrower.
func (c caution) narrow(count int) (caution, bool) {
	if count > 1 && c.limit != 1 {
		return caution{limit: count / 2}, true
	}
	return caution{limit: 1, order: single}, c.order != single
}

func (c caution) relax() caution {
	if c.limit >= 1<<12 {
		return caution{}
	}
	return caution{limit: 2 * c.limit}
}

// apply commits one batch, and reports whether there was anything to do. With
// until set, it applies nothing beyond that. It expects the turn.
func (s *stream) apply(ctx context.Context, until change.Position) (bool, error) {
	for stale := 0; ; {
		var err error
		count := 1
		searching := s.tangled.Load() && until.IsZero()
		if searching {
			err = s.untangle(ctx)
		} else {
			count, err = s.attempt(ctx, until)
		}
		refused, isWrite := errors.AsType[*writeError](err)
		_, isViolation := errors.AsType[*violation](err)
		s.tangled.Store(isViolation && count == 1)
		switch code := pg.Code(err); {
		case err == nil:
			s.caution = s.caution.relax()
			return count > 0, nil
		case errors.Is(err, errStale) && stale < 3:
			stale, s.cache = stale+1, map[uint32]*shape{}
		case isViolation && count > 1:
			s.caution, _ = s.caution.narrow(count)
		case isViolation && !searching && until.IsZero():
		case !isWrite || code == pgerrcode.DeadlockDetected || code == pgerrcode.LockNotAvailable:
			return false, err
		case (code == pgerrcode.UniqueViolation || code == pgerrcode.ExclusionViolation) && refused.shape.entangled && !s.unfoldable[refused.shape.held.Table.OID]:
			// Rows trade unique values in this table, which takes their order.
			s.unfoldable[refused.shape.held.Table.OID] = true
		default:
			var narrower bool
			if s.caution, narrower = s.caution.narrow(count); !narrower {
				return false, err
			}
		}
	}
}

// attempt returns how many transactions it took on; a copy counts as one.
func (s *stream) attempt(ctx context.Context, until change.Position) (int, error) {
	txn, ok, err := s.cursor.peek()
	if err != nil {
		return 0, err
	}
	within := func(txn change.Transaction) bool { return until.IsZero() || txn.CommitStart < until.LSN }
	if s.copy == nil {
		if s.advance(s.cursor, false, change.Transaction{}); !ok || !within(txn) {
			return 0, nil
		}
	}
	frames, schema := s.cursor.extent()
	tx, err := s.db.begin(ctx, s.copy != nil || frames >= longFrames)
	if err != nil {
		return 0, err
	}
	defer tx.end()
	b := s.newBatch(tx, s.caution.order)
	defer b.closeSaved()
	if s.copy != nil {
		if err := b.loadCopy(ctx); err != nil {
			return 1, err
		}
		return 1, tx.finish(ctx, b)
	}
	// A large transaction or a schema change goes alone. Otherwise the batch is
	// what has arrived: it never waits to be filled.
	for alone := frames > 1 || schema; ; {
		if err := b.step(ctx, txn); err != nil {
			return b.count, err
		} else if alone || b.poured || b.count == s.caution.limit || b.folder.size >= foldSize*3/4 {
			break
		}
		if txn, ok, err = b.cursor.peek(); err != nil {
			return b.count, err
		} else if !ok || !within(txn) || !b.cursor.frame.Whole() || b.cursor.frame.Schema {
			break
		}
	}
	return b.count, tx.finish(ctx, b)
}

// finish commits the batches, unless that would break a constraint.
func (t *transaction) finish(ctx context.Context, batches ...*batch) error {
	violations, err := t.violations(ctx, batches)
	if err != nil {
		return err
	} else if len(violations) > 0 {
		return violations[0]
	}
	for _, b := range batches {
		if err := b.saved.sync(); err != nil {
			return err
		} else if err := t.storePosition(ctx, b.origin, b.batchNumber, b.cursor.at); err != nil {
			return err
		}
	}
	if err := t.flush(ctx); err != nil {
		return err
	}
	// Cancelling a resync interrupts only its own stream, and another may be loading the copy for it.
	if slices.ContainsFunc(batches, (*batch).lapsed) {
		return errStaleCopy
	}
	for _, b := range batches {
		b.saved.keep() // a commit that seems to fail may have happened
	}
	if err := t.commit(ctx); err != nil {
		return err
	}
	for _, b := range batches {
		b.keep()
	}
	return nil
}

func (t *transaction) violations(ctx context.Context, batches []*batch) ([]*violation, error) {
	for _, b := range batches {
		if err := b.write(ctx); err != nil {
			return nil, err
		}
	}
	return t.uphold(ctx)
}
