package writer

import (
	"cmp"
	"context"
	"maps"

	"github.com/jackc/pgx/v5"

	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/replication/ddlsync"
)

// Cache keeps a stream's tables as they were inspected, from one transaction to the next. The zero Cache is empty.
type Cache struct {
	// targets goes by the origin's OIDs, and ancestors by those here.
	targets   map[uint32]*table.Target
	ancestors map[uint32]table.Ancestor
	// schemaChanges is the count of the database's schema changes at the inspections.
	schemaChanges int64
}

// Clear has every table inspected again.
func (c *Cache) Clear() { *c = Cache{} }

// prepare readies the cache for inspections that were made at a count of schema changes, and drops those of another.
func (c *Cache) prepare(schemaChanges int64) {
	if c.targets == nil || c.schemaChanges != schemaChanges {
		*c = Cache{targets: map[uint32]*table.Target{}, ancestors: map[uint32]table.Ancestor{}, schemaChanges: schemaChanges}
	}
}

// Target returns how one of the origin's tables is written, from the cache if that may be used.
func (w *Writer) Target(ctx context.Context, oid uint32) (*table.Target, error) {
	if !w.Tables.IsLive(oid) {
		return nil, table.NeedsCopyError{OID: oid}
	}
	cached := w.Cache.targets[oid]
	if cached != nil && !w.changes.Any && w.Tx.useCached(cached, w.Cache.schemaChanges) {
		return cached, nil
	}
	t, err := w.inspect(ctx, w.Tables[oid], w.Tables)
	if err != nil {
		return nil, err
	}
	if refused := t.UncheckableDoubt(); refused != nil {
		return nil, refused.OrCopy()
	}
	w.inspected.targets[oid] = t
	return t, nil
}

// Inspect locks a table and looks at it, past the cache. All has the origin's other tables too.
func (w *Writer) Inspect(ctx context.Context, replica *catalog.ReplicaTable, all catalog.ReplicaTables) (*table.Target, error) {
	t, err := w.inspect(ctx, replica, all)
	if err != nil {
		return nil, err
	}
	if refused := t.UncheckableDoubt(); refused != nil {
		return nil, refused
	}
	return t, nil
}

func (w *Writer) inspect(ctx context.Context, replica *catalog.ReplicaTable, all catalog.ReplicaTables) (*table.Target, error) {
	if err := w.Tx.confirmCached(ctx); err != nil {
		return nil, err
	}
	conn, err := w.Tx.Conn.Direct(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.waiveChecks(ctx, replica); err != nil {
		return nil, err
	}
	// The count takes time after much DDL, so it is read with the first table only. If it is
	// too low for later ones, they are merely inspected again in the next transaction.
	isFirst := w.inspected.targets == nil
	var schemaChanges *int64
	var found *table.Inspection
	var inputs table.Inputs
	err = conn.QueryRow(ctx, `
		SELECT satchel_private.lock_table($1), CASE WHEN $3 THEN satchel_private.schema_changes() END,
		       satchel_private.inspect($1, $2), satchel_private.inputs($1)`,
		replica.Local, w.Origin, isFirst).Scan(nil, &schemaChanges, &found, &inputs)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, table.ErrDropped
	}
	if isFirst {
		w.inspected.prepare(*schemaChanges)
		w.Cache.prepare(*schemaChanges)
	}
	for _, oid := range found.Ancestors {
		ancestor, err := w.ancestor(ctx, conn, oid)
		if err != nil {
			return nil, err
		}
		found.Inherit(ancestor)
	}
	t, err := table.New(w.Origin, replica, all, *found, inputs)
	if err != nil {
		return nil, err
	}
	return t, findDoubts(ctx, conn, t)
}

// ancestor inspects a partitioned table, unless that has been done since the last schema change.
func (w *Writer) ancestor(ctx context.Context, conn *pgx.Conn, oid uint32) (table.Ancestor, error) {
	if ancestor, isKnown := w.inspected.ancestors[oid]; isKnown {
		return ancestor, nil
	}
	cached, isCached := w.Cache.ancestors[oid]
	var fresh *table.Ancestor
	err := conn.QueryRow(ctx, `SELECT CASE WHEN NOT $3 OR satchel_private.schema_changes() <> $4 THEN satchel_private.inspect_ancestor($1, $2) END`,
		oid, w.Origin, isCached && !w.changes.Any, w.Cache.schemaChanges).Scan(&fresh)
	if err != nil {
		return table.Ancestor{}, err
	}
	w.inspected.ancestors[oid] = *cmp.Or(fresh, &cached)
	return w.inspected.ancestors[oid], nil
}

// findDoubts looks for reasons why the table's generated columns may get other values than the origin's.
func findDoubts(ctx context.Context, conn *pgx.Conn, t *table.Target) error {
	for i := range t.Generated {
		g := &t.Generated[i]
		column := ddlsync.Generated{Origin: t.Origin, Replica: t.Replica, Here: &t.Table, Theirs: g.Theirs, Ours: g.Ours}
		if !g.IsCompared() && column.NeedsDescription() {
			return table.NeedsCopyError{OID: t.OID()} // only a copy brings the description again
		}
		doubt, err := column.Doubt(ctx, conn)
		if err != nil {
			return err
		}
		g.Doubted = doubt != nil
		g.Fault = doubt
		if doubt == nil {
			g.Fault = column.Unexplained()
		}
	}
	return nil
}

// Committed follows the commit. It brings the cache up to date, and returns what became of the schema.
func (w *Writer) Committed() SchemaChanges {
	if w.changes.Any {
		w.Cache.Clear()
	} else if w.inspected.targets != nil {
		w.Cache.prepare(w.inspected.schemaChanges)
		maps.Copy(w.Cache.targets, w.inspected.targets)
		maps.Copy(w.Cache.ancestors, w.inspected.ancestors)
	}
	return w.changes
}
