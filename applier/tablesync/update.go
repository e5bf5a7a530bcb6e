package tablesync

import (
	"context"
	"fmt"
	"strings"

	"satchel/applier/table"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// A copy replaces a row that differs by deleting and inserting it, which no unique index
// can refuse. But a replica trigger would pass that delete on to its own tables, where it
// would set off actions or be refused. So where triggers write tables that have keys, a row
// that keeps its identity is updated instead. The temporary table satchel_pairs lists those.

// removeOrUpdate deals with the rows that the copy does not have as they are.
func (t *tableLoad) removeOrUpdate(ctx context.Context) error {
	if !t.target.HasTriggers || t.target.Keyless {
		return t.removeSurplus(ctx)
	}
	var triggersWriteKeys bool
	if err := t.conn.Raw().QueryRow(ctx, `SELECT EXISTS (SELECT FROM satchel_private.enforced)`).Scan(&triggersWriteKeys); err != nil {
		return err
	}
	if !triggersWriteKeys {
		return t.removeSurplus(ctx)
	}
	var fixed, settable []table.Column
	for _, c := range t.target.Columns {
		if c.Always || t.target.InIdentity(c.Name) {
			fixed = append(fixed, c)
		} else {
			settable = append(settable, c)
		}
	}
	pairs, err := t.pairRows(ctx, fixed)
	if err != nil {
		return err
	}
	if err := t.removeSurplus(ctx); err != nil {
		return err
	}
	if pairs == 0 {
		return nil
	}
	return t.updatePairs(ctx, settable, pairs)
}

// pairRows moves the rows that are the same in some columns from satchel_diff to satchel_pairs, and counts them.
func (t *tableLoad) pairRows(ctx context.Context, columns []table.Column) (int64, error) {
	ours, theirs := t.rowTexts(columns)
	pairs, err := t.exec(ctx, fmt.Sprintf(`INSERT INTO pg_temp.satchel_pairs SELECT a.place, b.place
		FROM (SELECT t.ctid, %s FROM ONLY %s%s) AS a(place, identity)
		JOIN (SELECT t.place, %s FROM %s) AS b(place, identity) USING (identity)`,
		ours, t.target.SQL, surplusRows, theirs, t.stagedRows(onlyMissing)))
	if err != nil {
		return 0, err
	}
	t.conn.Queue(`DELETE FROM pg_temp.satchel_diff WHERE ours IN (SELECT ours FROM pg_temp.satchel_pairs)`)
	t.conn.Queue(`DELETE FROM pg_temp.satchel_diff WHERE theirs IN (SELECT theirs FROM pg_temp.satchel_pairs)`)
	return pairs, nil
}

// updatePairs gives the paired rows the copy's values in some columns. Each counts as removed and added.
func (t *tableLoad) updatePairs(ctx context.Context, columns []table.Column, pairs int64) error {
	old := "SELECT " + t.removalColumns() + " FROM ONLY " + t.target.SQL + " t WHERE t.ctid" + amongPlaces("satchel_pairs", "ours")
	if _, err := t.query(ctx, old, t.noteRemoved); err != nil {
		return err
	}
	var sets, names, values []string
	for i, c := range columns {
		name := fmt.Sprintf("v%d", i)
		sets = append(sets, pg.Ident(c.Name)+" = u."+name)
		names = append(names, name)
		values = append(values, t.stagedValue(c))
	}
	updated, err := t.exec(ctx, fmt.Sprintf(`UPDATE ONLY %s t SET %s
		FROM (SELECT p.ours, %s FROM pg_temp.satchel_pairs p JOIN %s ON t.place = p.theirs) AS u(place, %s) WHERE t.ctid = u.place`,
		t.target.SQL, strings.Join(sets, ", "), strings.Join(values, ", "),
		t.stagedRows(onlyPaired), strings.Join(names, ", ")))
	if err != nil {
		return err
	}
	if updated != pairs {
		return &status.Fault{
			Cause:  fmt.Sprintf("cannot load the copy of %s from %q: its triggers skip or change rows that the copy updates", t.target.Name, t.target.Origin),
			Remedy: "disable those triggers until the copy is loaded; " + t.loader.retried(),
		}
	}
	t.repair.Removed += pairs
	t.repair.Added += pairs
	return nil
}
