package node

import (
	"context"

	"satchel/internal/model/change"
	"satchel/internal/replication/schema"
)

// replication is the rest of the node, as package lock sees it.
type replication struct{ *node }

func (r replication) CommitBarrier(ctx context.Context, database string) (change.Position, error) {
	db := r.databases[database]
	if o := db.origin.Load(); o != nil {
		return o.capture.CommitBarrier(ctx)
	}
	// Another site's file may make this database an origin already. Its replicas must
	// then wait for a copy from the next epoch, which has all that is committed now.
	epoch, err := schema.NextEpoch(ctx, db.pool)
	return change.Position{Epoch: epoch}, err
}

func (r replication) IsOrigin(database string) bool {
	return r.databases[database].origin.Load() != nil
}

func (r replication) AwaitPositions(ctx context.Context, replica string, positions map[string]change.Position) error {
	return r.databases[replica].applier.AwaitPositions(ctx, positions)
}

func (r replication) HasPositions(ctx context.Context, replica string, positions map[string]change.Position) bool {
	return r.databases[replica].applier.HasPositions(ctx, positions)
}

func (r replication) Opened(database string) uint64 { return r.moves.History().Opened[database] }

func (r replication) AwaitOpenings(ctx context.Context, replica string, opened map[string]uint64) error {
	return r.databases[replica].moves.AwaitOpenings(ctx, opened)
}

func (r replication) Acknowledged(database string) change.Position {
	if o := r.databases[database].origin.Load(); o != nil {
		// Guests take no locks, so the ledger keeps no position for them.
		guests := r.databases[database].node.currentConfig().GuestDatabases()
		return o.queue.Acknowledged(guests...)
	}
	return change.Position{}
}

func (r replication) PositionCovering(ctx context.Context, database string, commit change.LockedCommit) (change.Position, error) {
	if o := r.databases[database].origin.Load(); o != nil {
		return o.capture.PositionCovering(ctx, commit)
	}
	return r.CommitBarrier(ctx, database)
}
