package tablesync

import "context"

// Finding the rows that differ takes longer than writing them all. So a large table of which most differ, as
// after a rewrite, is emptied and loaded, if nothing needs to know which they are.

func (t *tableLoad) mayReplace(ctx context.Context) (bool, error) {
	needsDifferences := t.adopting || t.diverged || t.savesRows() || t.target.HasOwnColumns || len(t.target.Checks) > 0
	if needsDifferences || !t.takesCopy() || !t.loader.IsRewritten(t.copied.Table.OID) {
		return false, nil
	}
	theirChecks := []string{}
	for _, check := range t.copied.Table.Checks {
		theirChecks = append(theirChecks, check.Name)
	}
	// A check that is NOT VALID, or that only this database has, may refuse a row that it has let stay.
	var takesOldRows bool
	err := t.conn.Raw().QueryRow(ctx, `
		SELECT NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND (NOT convalidated OR contype = 'c' AND conname <> ALL ($2::text[])))
		   AND NOT EXISTS (SELECT FROM pg_constraint WHERE contypid <> 0 AND NOT convalidated)`,
		t.target.Replica.Local, theirChecks).Scan(&takesOldRows)
	return takesOldRows, err
}

// replace does not truncate, which would wait for every reader and show older snapshots an empty table.
func (t *tableLoad) replace(ctx context.Context) (err error) {
	t.loader.showStep("emptying " + t.target.Name)
	if t.repair.Removed, err = t.exec(ctx, "DELETE FROM ONLY "+t.target.SQL); err != nil {
		return err
	}
	return t.loadAll(ctx, false)
}
