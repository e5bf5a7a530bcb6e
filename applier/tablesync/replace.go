package tablesync

import "context"

// Finding the rows that differ takes longer than writing them all. So a large table of which too many differ
// for a patch, as after a rewrite, is emptied and loaded, if nothing could tell that from a merge.

// fewestToReplace spares a smaller table the dead rows, as its merge is quick.
const fewestToReplace = 100_000

func (t *tableLoad) mayReplace(ctx context.Context) (bool, error) {
	needsDifferences := t.adopting || t.diverged || t.savesRows() || t.target.HasOwnColumns || len(t.target.Checks) > 0
	if needsDifferences || !t.takesCopy() || !t.loader.IsDense(t.copied.Table.OID) || t.copied.Total.Rows < fewestToReplace {
		return false, nil
	}
	// A NOT VALID check lets an old row stay, and would refuse it as a new one.
	var areChecksValid bool
	err := t.conn.Raw().QueryRow(ctx, `SELECT NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND NOT convalidated)`,
		t.target.Replica.Local).Scan(&areChecksValid)
	return areChecksValid, err
}

// replace does not truncate, which would wait for every reader and show older snapshots an empty table.
func (t *tableLoad) replace(ctx context.Context) (err error) {
	t.loader.showStep("emptying " + t.target.Name)
	if t.repair.Removed, err = t.exec(ctx, "DELETE FROM ONLY "+t.target.SQL); err != nil {
		return err
	}
	return t.loadAll(ctx, false)
}
