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
)

// A merge changes only the rows that differ, so readers never see the table empty. The copy goes into
// the temporary table satchel_rows, and satchel_diff then lists the rows that only one side has.
// Every statement joins those tables, so that PostgreSQL can spill to disk however many rows differ.
var (
	// surplusRows follows a table's name, and picks the rows that the copy does not have as they are.
	surplusRows = " t WHERE t.ctid" + amongPlaces("satchel_diff", "ours")
	// onlyMissing picks the rows of satchel_rows that are not in the table.
	onlyMissing = " WHERE ctid" + amongPlaces("satchel_diff", "theirs")
	// onlyPaired picks those that update a row of the table; see removeOrUpdate.
	onlyPaired = " WHERE ctid" + amongPlaces("satchel_pairs", "theirs")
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
