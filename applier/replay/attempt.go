package replay

import (
	"context"
	"errors"

	"satchel/applier/batch"
	"satchel/applier/checkpoint"
	"satchel/applier/enforce"
	"satchel/applier/receive"
	"satchel/applier/tablesync"
	"satchel/applier/writer"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/replication/ddlsync"
)

// attempt is one stream's part in a transaction of the replica database. It has
// its own reader and tables, which become the stream's if the transaction commits.
type attempt struct {
	state   *State
	reader  receive.Reader
	planner *batch.Planner
	writer  *writer.Writer
	// loader is set once the attempt has begun to load the stream's copy.
	loader *tablesync.Loader
	// mayOverlap is set within overlap, and written gives the outcome of a plan in the background, if there is one.
	mayOverlap bool
	written    chan error

	// count is how many of the origin's transactions it has taken on.
	count int
	// txn is the one under way or the last, and applied the last that changed something.
	txn, applied change.Transaction
}

func (s *State) newAttempt(tx *writer.Tx, order batch.Order) *attempt {
	return &attempt{
		state:   s,
		reader:  s.reader,
		planner: batch.NewPlanner(order, s.sequential),
		writer:  &writer.Writer{Tx: tx, Origin: s.Origin, Tables: s.Tables, Accepts: s.Accepts, Cache: &s.cache, Refusals: s.refusals},
	}
}

// applyTransaction plans and writes the transaction that the reader's Peek has found.
func (a *attempt) applyTransaction(ctx context.Context, txn change.Transaction) error {
	a.txn = txn
	a.count++
	a.writer.Epoch = a.reader.At.Epoch
	a.writer.Tx.Begin()
	for {
		plan, err := a.planner.Next(&a.reader)
		if err != nil {
			return err
		}
		if err := a.applyPlan(ctx, plan); err != nil {
			return err
		}
		if plan.Changed {
			a.applied = txn
		}
		if plan.EndsTransaction {
			return nil
		}
	}
}

func (a *attempt) applyPlan(ctx context.Context, plan batch.Plan) error {
	if plan.IsEmpty() {
		return nil
	}
	if err := a.awaitWrite(); err != nil {
		return err
	}
	if a.mayOverlap && plan.MayOverlap() {
		a.startWrite(ctx, plan)
		return nil
	}
	err := a.writer.Apply(ctx, plan, a.txn)
	// Under a shared parent the DBA runs migrations here whole, so the states between
	// their statements may never come about. A copy goes straight to the last.
	if errors.Is(err, ddlsync.ErrShared) && a.isSuperseded(plan.Schema) {
		return catalog.ErrNeedCopy
	}
	if err != nil || plan.NeedTable == 0 {
		return err
	}
	target, err := a.writer.Target(ctx, plan.NeedTable)
	if err != nil {
		return err
	}
	return a.planner.Use(target)
}

// isSuperseded reports whether a later description of one of the tables has arrived.
func (a *attempt) isSuperseded(entries []catalog.Entry) bool {
	latest := a.state.reader.LatestVersions()
	for _, entry := range entries {
		if latest[entry.Table.OID] > entry.Version {
			return true
		}
	}
	return false
}

// prepareAndApply is applyTransaction for a transaction that may change the schema. It first adds the enum
// labels that this brings, and finds out early if a copy is needed.
func (a *attempt) prepareAndApply(ctx context.Context, txn change.Transaction) error {
	if a.reader.Extent().ChangesSchema {
		if err := a.prepareSchemaChange(ctx); err != nil {
			return err
		}
	}
	return a.applyTransaction(ctx, txn)
}

func (a *attempt) prepareSchemaChange(ctx context.Context) error {
	for entry, err := range a.reader.Descriptions() {
		if err != nil {
			return err
		}
		if entry.Contents == catalog.Unlogged {
			return catalog.ErrNeedCopy
		}
		if err := a.writer.AddLabels(ctx, &entry.Table); err != nil {
			return err
		}
	}
	return nil
}

// writeGathered queues the row changes that the planner still has.
func (a *attempt) writeGathered(ctx context.Context) error {
	return a.writer.Write(ctx, a.planner.Flush(), a.txn)
}

// close ends the attempt. If that did not commit, the file of its saved rows goes too.
func (a *attempt) close() {
	if a.loader != nil {
		a.loader.Saved().Close()
	}
}

// writeAndCheck writes all that the attempts have planned, and returns the constraints that this breaks.
func writeAndCheck(ctx context.Context, tx *writer.Tx, attempts ...*attempt) ([]*enforce.Violation, error) {
	for _, a := range attempts {
		if err := a.writeGathered(ctx); err != nil {
			return nil, err
		}
	}
	return tx.Checker.Check(ctx)
}

// checkAndCommit commits one attempt, unless that would break a constraint.
func (a *attempt) checkAndCommit(ctx context.Context) (Result, error) {
	violations, err := writeAndCheck(ctx, a.writer.Tx, a)
	if err != nil {
		return Result{}, err
	}
	if len(violations) > 0 {
		return Result{}, violations[0]
	}
	if err := commit(ctx, a.writer.Tx, a); err != nil {
		return Result{}, err
	}
	return a.committed(), nil
}

// commit commits attempts that have passed writeAndCheck, together with their positions.
func commit(ctx context.Context, tx *writer.Tx, attempts ...*attempt) error {
	var loaders []*tablesync.Loader
	for _, a := range attempts {
		if err := checkpoint.Advance(ctx, tx.Conn, a.state.Origin, a.state.Checkpoint, a.position(), a.writtenLSN()); err != nil {
			return err
		}
		if a.loader != nil {
			loaders = append(loaders, a.loader)
		}
	}
	if err := tx.Conn.Flush(ctx); err != nil {
		return err
	}
	for _, loader := range loaders {
		if err := loader.Saved().Sync(); err != nil {
			return err
		}
		// Cancelling a resync interrupts only its own stream, and another may be loading the copy for it.
		if loader.IsCancelled() {
			return receive.ErrUnusableCopy
		}
	}
	for _, loader := range loaders {
		loader.Saved().Keep() // a commit that seems to fail may have happened
	}
	return tx.Commit(ctx)
}

// committed makes the stream what the attempt has made it.
func (a *attempt) committed() Result {
	s := a.state
	s.reader = a.reader
	s.reader.Release()
	s.Checkpoint.At = a.position()
	s.Checkpoint.Written = a.position()
	s.Checkpoint.Commits++
	s.Tables = a.writer.Tables
	s.Retry.ConstraintBlocked = false
	s.contention = contention{}
	result := Result{Committed: true, Applied: a.applied, Schema: a.writer.Committed()}
	if a.loader != nil && a.loader.Committed() {
		result.Loaded = s.Copy
		result.Repairs = s.Copy.Repairs
		s.Copy = nil
	}
	return result
}
