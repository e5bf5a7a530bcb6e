package replay

import (
	"context"

	"satchel/applier/tablesync"
	"satchel/internal/model/change"
)

// applyCopy commits the copy's next round, or some of the changes that lead up to the first.
func (s *State) applyCopy(ctx context.Context) (Result, error) {
	tx, err := s.acquire(ctx, true)
	if err != nil {
		return Result{}, err
	}
	defer tx.End()
	a := s.newAttempt(tx, s.order())
	defer a.close()
	if err := a.loadCopy(ctx, true); err != nil {
		return Result{}, err
	}
	return a.checkAndCommit(ctx)
}

// loadCopy brings the kept tables to the copy's position by the stream, and the others by the copy, so that
// readers see all of them arrive there together. If the others are all new here, it may stop short of that.
func (a *attempt) loadCopy(ctx context.Context, mayStopShort bool) error {
	job := a.state.Copy
	loader, err := tablesync.NewLoader(ctx, job, a.writer)
	if err != nil {
		return err
	}
	a.writer.Tx.Begin()
	a.planner.Only(job.Kept())
	for {
		txn, found, err := a.reader.Peek()
		if err != nil {
			return err
		}
		if !found || txn.CommitStart >= job.At.LSN {
			break
		}
		if mayStopShort && loader.MayCommitBefore(a.planner.Tables()) {
			return nil
		}
		if err := loader.RequireRoomFor(a.planner.Tables()); err != nil {
			return err
		}
		if err := a.applyTransaction(ctx, txn); err != nil {
			return err
		}
	}
	if err := a.writeGathered(ctx); err != nil {
		return err
	}
	a.planner.Only(nil)
	a.planner.ForgetTables()
	if a.reader.At.Before(job.At) {
		a.reader.At = job.At
	}
	a.loader = loader
	return loader.Load(ctx)
}

// awaitsRounds reports whether the attempt has loaded a round of a copy that is not the last. It can then apply nothing further.
func (a *attempt) awaitsRounds() bool { return a.loader != nil && !a.loader.IsLast() }

// position is where the attempt leaves the stream. The reader may be past a copy, by commits that have nothing for this replica.
func (a *attempt) position() change.Position {
	if a.awaitsRounds() {
		return a.state.Copy.At
	}
	return a.reader.At
}

// writtenLSN is a position past which the attempt has taken nothing from the origin, or 0 if it has taken nothing at all.
func (a *attempt) writtenLSN() (lsn uint64) {
	if a.applied.CommitStart != 0 {
		lsn = a.applied.CommitStart + 1
	}
	if a.loader != nil {
		lsn = max(lsn, a.loader.At.LSN)
	}
	return lsn
}
