package replay

import (
	"context"

	"satchel/applier/batch"
	"satchel/applier/enforce"
	"satchel/applier/retry"
	"satchel/applier/writer"
	"satchel/internal/replication/saved"
)

// A stream that a constraint holds up does these between its searches. Neither moves its position.

// Early is what RunActionsEarly has done. It is zero if that has changed no row.
type Early struct {
	// SavedTo is the file that has the rows as they were.
	SavedTo string
	// IsProgress is set if it got further into the stream than the time before.
	IsProgress bool
}

// RunActionsEarly commits the actions of a search that has given up, without their deletes; see enforce.EarlyActions.
func (s *State) RunActionsEarly(ctx context.Context, found Found, rows *saved.Rows) (Early, error) {
	defer rows.Close()
	if found.early.Parents() == 0 {
		return Early{}, nil
	}
	tx, err := s.Pool.Acquire(ctx, false, writer.Locking{Timeout: retry.ShortLockWait})
	if err != nil {
		return Early{}, err
	}
	defer tx.End()
	// Nobody can be waiting for the changes of a database that is no origin.
	var isOrigin bool
	err = tx.Conn.Raw().QueryRow(ctx, `SELECT EXISTS (SELECT FROM satchel_private.published)`).Scan(&isOrigin)
	if err != nil || !isOrigin {
		return Early{}, err
	}
	tx.Begin()
	changed, err := tx.Checker.RunEarly(ctx, found.early, rows.Add)
	if err != nil || !changed {
		return Early{}, err
	}
	if err := rows.Sync(); err != nil {
		return Early{}, err
	}
	rows.Keep()
	if _, err := s.newAttempt(tx, batch.Sequential).checkAndCommit(ctx); err != nil {
		return Early{}, err
	}
	s.Retry.ConstraintBlocked = true // the commit has not moved the stream
	early := Early{SavedTo: rows.Path(), IsProgress: found.early.Parents() > s.blocked.earlyParents}
	s.blocked.earlyParents = found.early.Parents()
	return early, nil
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
