package node

import (
	"context"

	"satchel/internal/change"
)

// replication is the rest of the node, as package lock sees it.
type replication struct{ *node }

func (r replication) Mark(ctx context.Context, database string) (change.Position, error) {
	if o := r.databases[database].origin.Load(); o != nil {
		return o.capture.Cover(ctx)
	}
	return change.Position{}, nil
}

func (r replication) Await(ctx context.Context, replica string, positions map[string]change.Position) error {
	return r.databases[replica].applier.Await(ctx, positions)
}

func (r replication) Acknowledged(database string) change.Position {
	if o := r.databases[database].origin.Load(); o != nil {
		return o.queue.Acknowledged()
	}
	return change.Position{}
}

func (r replication) Confirm(_ context.Context, _ string, commit change.Position) (change.Position, error) {
	return commit, nil
}
