package tablesync

import (
	"context"
	"fmt"
	"slices"

	"satchel/applier/dbconn"
	"satchel/applier/enforce"
	"satchel/applier/receive"
	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
)

// tableLoad is one table on its way in.
type tableLoad struct {
	loader  *Loader
	conn    *dbconn.Conn
	checker *enforce.Checker
	copied  wire.Copied
	target  *table.Target
	locks   locks

	// wasEqual is set if the table had the copy's rows before it was locked.
	wasEqual bool
	// adopting is set if the rows here are not known to have come from the origin's table.
	adopting bool
	// diverged is set if they are another primary's, and may have commits that the origin lacks.
	diverged bool
	// overwrite is set if a resync covers the table. The rows that it replaces are saved first.
	overwrite bool
	// wasUnlogged is set if the primary may have lost rows without deleting them. Those that go are saved too.
	wasUnlogged bool
	// newColumns were added just now, and so have no values here yet.
	newColumns []string
	// stashed is set if the table was emptied, and the values of its own columns wait to return.
	stashed bool
	// keyRetyping is as from ddlsync.Migration.KeyRetyping.
	keyRetyping string

	// patch is set if only that part of the copy is merged.
	patch *receive.Patch
	// staged has the expressions that read a row t of stagedRows, by the columns' places in the stream.
	staged map[int]string
	repair status.Repair
	// removed has noted the keys that were removed, once the copy has been merged.
	removed *enforce.Recorder
}

func (t *tableLoad) run(ctx context.Context) error {
	var isEmpty, isNew bool
	err := t.conn.Raw().QueryRow(ctx, `
		SELECT pg_relation_size(oid) = 0, EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = reltype AND xmin = pg_current_xact_id()::xid)
		FROM pg_class WHERE oid = $1`, t.target.Replica.Local).Scan(&isEmpty, &isNew)
	if err != nil {
		return err
	}
	if isEmpty && t.copied.Length == 0 {
		return nil
	}
	if isEmpty && t.takesCopy() && !t.diverged {
		// FREEZE spares the table a second write, and is allowed for one made in this transaction.
		err = t.loadAll(ctx, isNew)
	} else {
		err = t.makeEqual(ctx)
	}
	if err != nil {
		return err
	}
	if err := t.compareGenerated(ctx, !isEmpty); err != nil {
		return err
	}
	return t.recordAdded(ctx)
}

// loadAll is for a table that takesCopy, and has no rows.
func (t *tableLoad) loadAll(ctx context.Context, freeze bool) (err error) {
	sql := fmt.Sprintf("%s (%s, FREEZE %t)", sqlgen.CopyFrom(t.target), t.copied.Format(), freeze)
	t.repair.Added, err = t.copyIn(ctx, sql, false)
	return err
}

// makeEqual looks again at a table that was equal, which costs less than a merge.
func (t *tableLoad) makeEqual(ctx context.Context) error {
	if t.wasEqual && !t.stashed {
		isEqual, err := t.loader.hasSameRows(ctx, t.copied, t.target.SQL, table.Names(t.target.Columns))
		if err != nil || isEqual {
			return err
		}
	}
	mayReplace, err := t.mayReplace(ctx)
	if err != nil {
		return err
	}
	if mayReplace {
		return t.replace(ctx)
	}
	return t.merge(ctx)
}

// takesCopy reports whether COPY can read the rows straight into the table.
func (t *tableLoad) takesCopy() bool {
	// Only a merge notices if a trigger skips rows.
	hasCode := t.target.Runner != "" || t.target.HasTriggers
	return !hasCode && !t.stashed && t.hasCopysColumns()
}

// hasCopysColumns reports whether COPY takes the table's columns for the copy's.
func (t *tableLoad) hasCopysColumns() bool {
	readsAlike := func(ours table.Column, theirs catalog.Column) bool {
		return !t.copied.Binary || t.target.Table.ColumnNamed(ours.Name).TypeOID == theirs.TypeOID
	}
	return slices.EqualFunc(t.target.Columns, t.copied.Table.Stored(), readsAlike)
}

// copyIn runs a COPY of the table's rows. If they are to be packed, each becomes one array of texts.
func (t *tableLoad) copyIn(ctx context.Context, sql string, packed bool) (int64, error) {
	if t.copied.Length == 0 { // not even the binary format's header is there
		return 0, nil
	}
	rows, err := t.openRows()
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	input := t.withReadableXML(rows)
	if packed {
		input = newPacker(input)
	}
	tag, err := t.conn.Raw().PgConn().CopyFrom(ctx, input, sql)
	if rows.Err() != nil {
		return 0, rows.Err()
	}
	return tag.RowsAffected(), err
}

func (t *tableLoad) openRows() (*receive.Rows, error) {
	if t.patch != nil {
		return t.loader.OpenPatch(t.copied, t.patch)
	}
	return t.loader.Open(t.copied, func(done int64) {
		t.loader.Progress(&status.Progress{Step: "loading " + t.target.Name, Done: done, Total: t.loader.Size})
	})
}

// recordAdded has the constraints checked for the rows that were added. Older rows have been
// checked before, or are orphans that a NOT VALID key lets stay.
func (t *tableLoad) recordAdded(ctx context.Context) error {
	concernsNewRows := func(check table.Check) bool { return !check.AsParent }
	if t.repair.Added == 0 || !slices.ContainsFunc(t.target.Checks, concernsNewRows) {
		return nil
	}
	sql := "SELECT " + sqlgen.Texts("t", t.target.Returning) + " FROM ONLY " + t.target.SQL + " t WHERE pg_catalog.age(t.xmin) <= 0"
	_, err := t.query(ctx, sql, t.checker.Record(t.target, change.Insert).Row)
	return err
}

// query runs a statement that returns text arrays, as the table's owner if that is needed.
func (t *tableLoad) query(ctx context.Context, sql string, row func(change.Row) error) (int64, error) {
	return t.conn.Run(ctx, sqlgen.Query{SQL: sql, Runner: t.target.Runner, Returns: true}, row)
}

// exec runs a write likewise, and returns how many rows it touched.
func (t *tableLoad) exec(ctx context.Context, sql string) (int64, error) {
	if t.target.Runner != "" { // a runner shows its count only by its rows
		return t.query(ctx, sql+" RETURNING NULL::text[]", nil)
	}
	return t.conn.Run(ctx, sqlgen.Query{SQL: sql}, nil)
}

// fault words the server's refusal of the table's rows. Other errors pass.
func (t *tableLoad) fault(err error) error {
	if pg.Code(err) == "" || pg.Unreachable(err) || status.AsFault(err) != nil {
		return err
	}
	reason, remedy := t.target.ExplainRefusal(err)
	if t.target.Shared {
		remedy = fmt.Sprintf("run at %q any migration of the parent table that has run only here, or %s", t.target.Origin, remedy)
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("cannot load the copy of %s from %q: %s", t.target.Name, t.target.Origin, reason),
		Detail: pg.Explain(err),
		Remedy: remedy,
		Err:    err,
	}
}
