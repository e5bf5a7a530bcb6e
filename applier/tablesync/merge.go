package tablesync

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/ddlsync"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/saved"
)

// A merge changes only the rows that differ, so readers never see the table empty. The copy goes into
// the temporary table satchel_rows, and satchel_diff then lists the rows that only one side has.
// Every statement joins those tables, so that PostgreSQL can spill to disk however many rows differ.
var (
	// surplusRows follows a table's name, and picks the rows that the copy does not have as they are.
	surplusRows = " t WHERE t.ctid" + amongPlaces("satchel_diff", "ours")
	// onlyMissing picks the rows of satchel_rows that are not in the table.
	onlyMissing = " WHERE ctid" + amongPlaces("satchel_diff", "theirs")
)

// amongPlaces follows a row's address, and picks those in a column of a temporary table. The rows then come in the order in
// which they are stored. In that of their hashes, each would be a read of another page, and the table would lose its order.
func amongPlaces(temporary, column string) string {
	return fmt.Sprintf(" IN (SELECT DISTINCT ON (%[1]s) %[1]s FROM pg_temp.%[2]s WHERE %[1]s IS NOT NULL ORDER BY %[1]s)", column, temporary)
}

func (t *tableLoad) merge(ctx context.Context) error {
	if err := t.recogniseBaseline(ctx); err != nil {
		return err
	}
	if err := t.stageAndHoldWrites(ctx); err != nil {
		return err
	}
	t.loader.showStep("comparing " + t.target.Name)
	if err := t.findDifferences(ctx); err != nil {
		return err
	}
	var surplus, missing int64
	if err := t.conn.Raw().QueryRow(ctx, `SELECT count(ours), count(theirs) FROM pg_temp.satchel_diff`).Scan(&surplus, &missing); err != nil {
		return err
	}
	own, err := t.ownColumns(ctx)
	if err != nil {
		return err
	}
	if err := t.stashOwnColumns(ctx, own); err != nil {
		return err
	}
	if err := t.removeOrUpdate(ctx); err != nil {
		return err
	}
	if err := t.addMissing(ctx, own); err != nil {
		return err
	}
	if t.repair.Removed != surplus || t.repair.Added != missing {
		return &status.Fault{
			Cause:  fmt.Sprintf("cannot load the copy of %s from %q: its triggers or rules skip rows that the copy writes", t.target.Name, t.target.Origin),
			Remedy: table.SkippedRowsRemedy + "; " + t.loader.retried(),
		}
	}
	t.conn.Queue(emptyStaging)
	return nil
}

// stageAndHoldWrites holds the writes to local columns, which move rows, from before any row's address is read.
func (t *tableLoad) stageAndHoldWrites(ctx context.Context) error {
	hold := ddlsync.HoldLocalWrites(t.target.Replica.Local)
	if t.loader.Patch(t.copied.Table.OID) == nil {
		err := t.stage(ctx)
		if err == nil {
			t.conn.Queue(hold)
		}
		return err
	}
	t.conn.Queue(hold)
	t.loader.showStep("comparing " + t.target.Name)
	patch, places, err := t.narrowToPatch(ctx)
	if err != nil {
		return err
	}
	t.patch = patch
	if err := t.stage(ctx); err != nil || patch == nil {
		return err
	}
	_, err = t.conn.Raw().PgConn().CopyFrom(ctx, places, "COPY pg_temp.satchel_places FROM STDIN ("+t.copied.Format()+")")
	return err
}

// findDifferences fills satchel_diff, unless the table cannot be adopted.
func (t *tableLoad) findDifferences(ctx context.Context) error {
	all := t.target.Columns
	if !t.adopting || t.overwrite {
		return t.diff(ctx, all)
	}
	old := slices.DeleteFunc(slices.Clone(all), func(c table.Column) bool { return slices.Contains(t.newColumns, c.Name) })
	if err := t.diff(ctx, old); err != nil {
		return err
	}
	if err := t.requireSubset(ctx); err != nil {
		return err
	}
	if err := t.refuseDivergence(ctx); err != nil {
		return err
	}
	if len(old) == len(all) {
		return nil
	}
	return t.diff(ctx, all)
}

// diff lists the rows that only one side has, going by some columns. Duplicates are told apart by number.
func (t *tableLoad) diff(ctx context.Context, columns []table.Column) error {
	numbered := func(rows, place, rowText string) string {
		return fmt.Sprintf(`(SELECT place, hash, pg_catalog.row_number() OVER (PARTITION BY hash) AS copy
			FROM (SELECT %s, pg_catalog.sha256(pg_catalog.textsend(%s)) FROM %s) AS r(place, hash))`, place, rowText, rows)
	}
	ours, theirs := t.comparedTexts(columns)
	compared := " t"
	if t.patch != nil {
		compared = inPatchedRanges
	}
	t.conn.Queue(`TRUNCATE pg_temp.satchel_diff`)
	_, err := t.exec(ctx, fmt.Sprintf(`INSERT INTO pg_temp.satchel_diff
		SELECT a.place, b.place FROM %s a FULL JOIN %s b USING (hash, copy) WHERE a.place IS NULL OR b.place IS NULL`,
		numbered("ONLY "+t.target.SQL+compared, "t.ctid", ours), numbered(t.stagedRows(""), "t.place", theirs)))
	return err
}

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

// removeSurplus deletes the rows that the copy does not have.
func (t *tableLoad) removeSurplus(ctx context.Context) (err error) {
	t.removed = t.checker.RecordRemoval(t.target)
	t.repair.Removed, err = t.query(ctx, "DELETE FROM ONLY "+t.target.SQL+surplusRows+" RETURNING "+t.removalColumns(), t.noteRemoved)
	return err
}

func (t *tableLoad) savesRows() bool { return t.overwrite || t.wasUnlogged }

// removalColumns is the array that noteRemoved takes, of a row t.
func (t *tableLoad) removalColumns() string {
	if !t.savesRows() {
		return sqlgen.Texts("t", t.target.Returning)
	}
	return sqlgen.Texts("t", slices.Concat(t.target.Returning, catalog.Names(t.target.Table.Stored())))
}

// noteRemoved notes the keys of a row that goes, and saves the row if need be.
func (t *tableLoad) noteRemoved(row change.Row) error {
	keys := len(t.target.Returning)
	if t.savesRows() {
		names := catalog.Names(t.target.Table.Stored())
		if err := t.loader.saved.Add(t.target.SQL, names, t.target.Inputs.Readable(names, row[keys:])); err != nil {
			return err
		}
		t.repair.SavedTo = t.loader.saved.Path()
	}
	return t.removed.Row(row[:keys])
}

// addMissing inserts the staged rows that the table lacks. One that replaces a
// row with its key gets that row's own columns, and any other their defaults.
func (t *tableLoad) addMissing(ctx context.Context, own *ddlsync.Own) error {
	if own == nil {
		return t.insertStaged(ctx, nil, "")
	}
	var identity []table.Column
	for _, name := range own.Key {
		identity = append(identity, *catalog.Find(t.target.Columns, func(c table.Column) bool { return c.Name == name }))
	}
	_, key := t.rowTexts(identity)
	sameKey := "kept.key = " + key
	if err := t.requireSameKeys(ctx, own, sameKey); err != nil {
		return err
	}
	err := t.insertStaged(ctx, own.Columns, "JOIN (SELECT DISTINCT ON (key) * FROM "+own.Stash()+") kept ON "+sameKey)
	if err != nil {
		return err
	}
	err = t.insertStaged(ctx, nil, "WHERE NOT EXISTS (SELECT FROM "+own.Stash()+" kept WHERE "+sameKey+")")
	if err != nil {
		return err
	}
	if err := t.saveLocalValues(ctx, own, key); err != nil {
		return err
	}
	t.conn.Queue("DROP TABLE " + own.Stash())
	return nil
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
// a row may only have a new key, or be missing from a restore that is under way. Its other values may be withdrawn.
func (t *tableLoad) saveLocalValues(ctx context.Context, own *ddlsync.Own, key string) error {
	if !t.copied.Table.Projected || t.savesRows() {
		return nil
	}
	var local []string
	if err := t.conn.Raw().QueryRow(ctx, `SELECT satchel_private.local_columns($1::oid)`, t.target.Replica.Local).Scan(&local); err != nil {
		return err
	}
	update := saved.Change{Key: own.Key}
	var stashed []string
	for i, c := range own.Columns {
		if slices.Contains(local, c.Name) && c.Identity != "a" { // no UPDATE can set any other
			update.Columns = append(update.Columns, c.Name)
			stashed = append(stashed, fmt.Sprintf("own_%d", i))
		}
	}
	if len(stashed) == 0 {
		return nil
	}
	sql := fmt.Sprintf(`SELECT pg_catalog.array_cat(kept.key_texts, %s) FROM %s kept WHERE NOT EXISTS (SELECT FROM %s WHERE kept.key = %s)`,
		sqlgen.Texts("kept", stashed), own.Stash(), t.stagedRows(onlyMissing), key)
	count, err := t.query(ctx, sql, func(row change.Row) error { return t.loader.saved.AddUpdate(t.target.SQL, update, row) })
	if count > 0 && err == nil {
		t.loader.Log.Warn("saving the local values of the rows that a copy removes", "table", t.target.Name, "file", t.loader.saved.Path())
	}
	return err
}

// insertStaged inserts those of the missing rows t that the clauses pick. The own columns come from a row kept, which they join.
func (t *tableLoad) insertStaged(ctx context.Context, own []catalog.Column, clauses string) error {
	var values []string
	for _, c := range t.target.Columns {
		values = append(values, t.stagedValue(c))
	}
	for i := range own {
		values = append(values, fmt.Sprintf("kept.own_%d", i))
	}
	into := pg.Columns(t.target.SQL, slices.Concat(table.Names(t.target.Columns), catalog.Names(own)))
	added, err := t.exec(ctx, "INSERT INTO "+into+" OVERRIDING SYSTEM VALUE SELECT "+strings.Join(values, ", ")+" FROM "+t.stagedRows(onlyMissing)+" "+clauses)
	t.repair.Added += added
	return err
}
