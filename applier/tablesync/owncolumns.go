package tablesync

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"satchel/applier/sqlgen"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/replication/ddlsync"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/saved"
)

// ownColumns returns nil if the table has none that a row could keep.
func (t *tableLoad) ownColumns(ctx context.Context) (_ *ddlsync.Own, err error) {
	here := &t.target.Table
	if t.target.Keyless && t.target.HasOwnColumns {
		here, err = replica.Describe(ctx, t.conn.Raw(), t.target.Replica.Local) // for its primary key
		if err != nil {
			return nil, err
		}
	}
	return ddlsync.OwnOf(t.target.Replica, here), nil
}

// stashOwnColumns sets aside what only this database knows of the rows that are about to go.
func (t *tableLoad) stashOwnColumns(ctx context.Context, own *ddlsync.Own) error {
	if own == nil {
		return nil
	}
	conn, err := t.conn.Direct(ctx)
	if err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, own.Create()); err != nil {
		return err
	}
	_, err = t.exec(ctx, own.Keep()+surplusRows)
	return err
}

// requireSameKeys fails if a migration has retyped the key, and rows may have lost their own columns to that: some old keys
// are gone, and some new ones have come. The origin's conversion is not known here, and a guess could give a row another's values.
// A resync has saved the rows, and a projection saves its local values.
func (t *tableLoad) requireSameKeys(ctx context.Context, own *ddlsync.Own, sameKey string) error {
	if t.keyRetyping == "" || t.overwrite || t.copied.Table.Projected {
		return nil
	}
	sql := fmt.Sprintf(`SELECT ARRAY[]::pg_catalog.text[]
		WHERE EXISTS (SELECT FROM %[1]s kept WHERE NOT EXISTS (SELECT FROM %[2]s WHERE %[3]s))
		  AND EXISTS (SELECT FROM %[2]s WHERE NOT EXISTS (SELECT FROM %[1]s kept WHERE %[3]s))`, own.Stash(), t.stagedRows(onlyMissing), sameKey)
	unmatched, err := t.query(ctx, sql, func(change.Row) error { return nil })
	if err != nil || unmatched == 0 {
		return err
	}
	return &status.Fault{
		Cause: fmt.Sprintf("the key of %s has another type at %q, so its rows cannot be matched with the values that only this replica has, in %s",
			t.target.Name, t.target.Origin, strings.Join(catalog.Names(own.Columns), ", ")),
		Remedy: "convert the key at the replica exactly as the origin did, or those values may go to other rows; put in the migration's own USING if it had one, and run " + t.keyRetyping + ";",
	}
}

// saveLocalValues saves those of the rows that the copy has no key for, which is an expression of a staged row. Such
// a row may only have a new key, or be missing from a restore that is under way.
func (t *tableLoad) saveLocalValues(ctx context.Context, own *ddlsync.Own, key string) error {
	if t.savesRows() {
		return nil
	}
	names, err := t.columnsToSave(ctx, own)
	if err != nil || len(names) == 0 {
		return err
	}
	var stashed []string
	for _, name := range names {
		stashed = append(stashed, fmt.Sprintf("own_%d", slices.Index(catalog.Names(own.Columns), name)))
	}
	sql := fmt.Sprintf(`SELECT pg_catalog.array_cat(kept.key_texts, %[1]s) FROM %[2]s kept
		WHERE NOT EXISTS (SELECT FROM %[3]s WHERE kept.key = %[5]s) AND NOT EXISTS (SELECT FROM %[4]s WHERE kept.key = %[5]s)`,
		sqlgen.Texts("kept", stashed), own.Stash(), t.stagedRows(onlyMissing), t.stagedRows(onlyPaired), key)
	update := saved.Change{Key: own.Key, Columns: names}
	count, err := t.query(ctx, sql, func(row change.Row) error { return t.loader.saved.AddUpdate(t.target.SQL, update, row) })
	if count > 0 && err == nil {
		t.loader.Log.Warn("saving the local values of the rows that a copy removes", "table", t.target.Name, "file", t.loader.saved.Path())
	}
	return err
}

// columnsToSave returns all of the own columns, except for a projection. There it returns those
// that the application can update, as the others may hold values that the origin has withdrawn.
func (t *tableLoad) columnsToSave(ctx context.Context, own *ddlsync.Own) (names []string, _ error) {
	if !t.copied.Table.Projected {
		return catalog.Names(own.Columns), nil
	}
	var local []string
	if err := t.conn.Raw().QueryRow(ctx, `SELECT satchel_private.local_columns($1::oid)`, t.target.Replica.Local).Scan(&local); err != nil {
		return nil, err
	}
	for _, c := range own.Columns {
		if slices.Contains(local, c.Name) && c.Identity != "a" {
			names = append(names, c.Name)
		}
	}
	return names, nil
}
