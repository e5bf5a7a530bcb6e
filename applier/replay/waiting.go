package replay

import (
	"context"

	"satchel/applier/batch"
	"satchel/applier/enforce"
	"satchel/applier/retry"
	"satchel/applier/writer"
)

// A stream that a constraint holds up does these between its searches. Neither moves its position.

// RunActionsEarly commits the actions of a search that has given up, without their deletes; see
// enforce.EarlyActions. It reports whether they changed any row.
func (s *State) RunActionsEarly(ctx context.Context, found Found) (changed bool, _ error) {
	if found.early.IsEmpty() {
		return false, nil
	}
	tx, err := s.Pool.Acquire(ctx, false, writer.Locking{Timeout: retry.ShortLockWait})
	if err != nil {
		return false, err
	}
	defer tx.End()
	// Nobody can be waiting for the changes of a database that is no origin.
	var isOrigin bool
	err = tx.Conn.Raw().QueryRow(ctx, `SELECT EXISTS (SELECT FROM satchel_private.published)`).Scan(&isOrigin)
	if err != nil || !isOrigin {
		return false, err
	}
	tx.Begin()
	changed, err = tx.Checker.RunEarly(ctx, found.early)
	if err != nil || !changed {
		return false, err
	}
	_, err = s.newAttempt(tx, batch.Sequential).checkAndCommit(ctx)
	return err == nil, err
}

// HasGone reports whether the rows that a violation names are no longer in the way.
func (s *State) HasGone(ctx context.Context, v *enforce.Violation) (bool, error) {
	tx, err := s.Pool.Acquire(ctx, false, writer.Locking{Timeout: retry.ShortLockWait})
	if err != nil {
		return false, err
	}
	defer tx.End()
	tx.Begin()
	gone, err := tx.Checker.HasGone(ctx, v)
	if err != nil {
		return false, err
	}
	return gone, tx.Commit(ctx)
}
