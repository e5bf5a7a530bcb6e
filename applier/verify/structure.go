package verify

import (
	"context"
	"errors"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/replica"
)

var errDropped = errors.New("it was dropped here, and is about to be copied again")

func describe(ctx context.Context, db pg.Querier, t *catalog.ReplicaTable) (*catalog.Table, error) {
	here, err := replica.Describe(ctx, db, t.Local)
	if err == nil && here == nil {
		return nil, errDropped
	}
	return here, err
}

// sourceHere is the table as it is read at the replica. That takes all of its columns.
func sourceHere(t *catalog.ReplicaTable, here *catalog.Table) (_ digest.Source, missing []status.Difference) {
	source, names := digest.Whole(&t.Table).AtReplica(t, here)
	for _, name := range names {
		missing = append(missing, status.Difference{Key: "column " + name, Kind: status.Missing})
	}
	return source, missing
}

// missingParents finds a partition, or one above it, that was detached here. Its rows are then missing from its parent.
func missingParents(ctx context.Context, db pg.Querier, t *catalog.ReplicaTable, tables catalog.ReplicaTables) (missing []status.Difference, _ error) {
	for _, oid := range t.Table.Inherits {
		if t.Table.Bound == "" || !tables.IsLive(oid) {
			continue
		}
		parent := tables[oid]
		var attached bool
		err := db.QueryRow(ctx, `SELECT $2::oid IN (SELECT pg_partition_ancestors($1::oid)::oid)`, t.Local, parent.Local).Scan(&attached)
		if err != nil {
			return nil, err
		}
		if !attached {
			missing = append(missing, status.Difference{Key: "parent " + parent.Table.String(), Kind: status.Missing})
		}
		above, err := missingParents(ctx, db, parent, tables)
		if err != nil {
			return nil, err
		}
		missing = append(missing, above...)
	}
	return missing, nil
}
