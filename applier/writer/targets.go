package writer

import (
	"context"
	"maps"

	"github.com/jackc/pgx/v5"

	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/replication/ddlsync"
)

// Cache keeps a stream's tables as they were inspected, from one transaction to the next. The zero Cache is empty.
type Cache struct {
	targets map[uint32]*table.Target
	// schemaChanges is the count of the database's schema changes at the inspections.
	schemaChanges int64
}

// Clear has every table inspected again.
func (c *Cache) Clear() { c.targets = nil }

// Target returns how one of the origin's tables is written, from the cache if that may be used.
func (w *Writer) Target(ctx context.Context, oid uint32) (*table.Target, error) {
	if !w.Tables.IsLive(oid) {
		return nil, table.NeedsCopyError{OID: oid}
	}
	cached := w.Cache.targets[oid]
	if cached != nil && !w.changes.Any && w.Tx.useCached(cached, w.Cache.schemaChanges) {
		return cached, nil
	}
	t, schemaChanges, err := w.inspect(ctx, w.Tables[oid], w.Tables)
	if err != nil {
		return nil, err
	}
	if refused := t.UncheckableDoubt(); refused != nil {
		return nil, refused.OrCopy()
	}
	if schemaChanges != w.Cache.schemaChanges {
		*w.Cache = Cache{schemaChanges: schemaChanges}
		w.inspected = nil
	}
	if w.inspected == nil {
		w.inspected = map[uint32]*table.Target{}
	}
	w.inspected[oid] = t
	return t, nil
}

// Inspect locks a table and looks at it, past the cache. All has the origin's other tables too.
func (w *Writer) Inspect(ctx context.Context, replica *catalog.ReplicaTable, all catalog.ReplicaTables) (*table.Target, error) {
	t, _, err := w.inspect(ctx, replica, all)
	if err != nil {
		return nil, err
	}
	if refused := t.UncheckableDoubt(); refused != nil {
		return nil, refused
	}
	return t, nil
}

// inspect also returns the count of schema changes before the inspection.
func (w *Writer) inspect(ctx context.Context, replica *catalog.ReplicaTable, all catalog.ReplicaTables) (_ *table.Target, schemaChanges int64, _ error) {
	if err := w.Tx.confirmCached(ctx); err != nil {
		return nil, 0, err
	}
	conn, err := w.Tx.Conn.Direct(ctx)
	if err != nil {
		return nil, 0, err
	}
	var found *table.Inspection
	var inputs table.Inputs
	err = conn.QueryRow(ctx, `SELECT satchel_private.lock_table($1), satchel_private.schema_changes(), satchel_private.inspect($1, $2), satchel_private.inputs($1)`,
		replica.Local, w.Origin).Scan(nil, &schemaChanges, &found, &inputs)
	if err != nil {
		return nil, 0, err
	}
	if found == nil {
		return nil, 0, table.ErrDropped
	}
	t, err := table.New(w.Origin, replica, all, *found, inputs)
	if err != nil {
		return nil, 0, err
	}
	return t, schemaChanges, findDoubts(ctx, conn, t)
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
	switch {
	case w.changes.Any:
		w.Cache.Clear()
	case w.Cache.targets == nil:
		w.Cache.targets = w.inspected
	default:
		maps.Copy(w.Cache.targets, w.inspected)
	}
	return w.changes
}
