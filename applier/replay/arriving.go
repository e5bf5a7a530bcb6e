package replay

import (
	"context"
	"errors"
)

// ErrOutcomeUnknown says that the connection was lost in a transaction that may have committed.
var ErrOutcomeUnknown = errors.New("the connection to the replica database was lost")

// ApplyWhileArriving applies a large transaction while the rest of it arrives, if the inbox has the start
// of one. It tries once. If the link is the slower of the two, or a change fails, it rolls back
// and leaves the transaction to Apply.
func (s *State) ApplyWhileArriving(ctx context.Context) (Result, error) {
	if s.Copy != nil || s.triedArrivingAfter == s.reader.At || s.Inbox.Arrivals().Partial < longChunks {
		return Result{}, nil
	}
	s.triedArrivingAfter = s.reader.At
	tx, err := s.acquire(ctx, true)
	if err != nil {
		return Result{}, err
	}
	defer tx.End()
	s.contention.watch = nil // its failures are dropped
	result, err := s.newAttempt(tx, s.order()).applyAsItArrives(ctx)
	if err != nil && tx.IsLost() {
		return Result{}, ErrOutcomeUnknown
	}
	// Any other failure is dropped on purpose. Apply meets it again once the transaction has arrived.
	return result, nil
}

func (a *attempt) applyAsItArrives(ctx context.Context) (Result, error) {
	a.planner.GoAlone()
	stop := a.reader.ReadAsItArrives(ctx)
	txn, _, err := a.reader.Peek()
	if err != nil {
		return Result{}, err
	}
	// Its plans do not overlap, as the reader tells a slow link by how long it waits beside the server's work.
	if err := a.applyTransaction(ctx, txn); err != nil {
		return Result{}, err
	}
	stop()
	return a.checkAndCommit(ctx)
}
