package tablesync

import (
	"context"
	"fmt"
	"strings"

	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/replication/digest"
)

// recogniseBaseline spares a table adoption if it is as its primary was when the
// epoch began: whatever differs now, the primary has changed since.
func (t *tableLoad) recogniseBaseline(ctx context.Context) error {
	if !t.adopting || t.copied.Baseline == "" || len(t.target.Columns) != len(t.copied.Table.Stored()) {
		return nil
	}
	source := digest.Source{SQL: t.target.SQL, Columns: table.Names(t.target.Columns)}
	conn := t.conn.Raw().PgConn()
	total, err := source.Total(ctx, conn)
	if err == nil && total != t.copied.Baseline && !digest.SortsAsUnicode(conn) {
		source.AsPrinted = true // the first release may have taken the baseline
		total, err = source.Total(ctx, conn)
	}
	t.adopting = total != t.copied.Baseline
	return err
}

// requireSubset refuses to adopt a table with rows that the primary lacks: the
// map may have the two the wrong way round, or the primary may have been restored.
func (t *tableLoad) requireSubset(ctx context.Context) error {
	names := table.Names(t.target.Identity)
	var samples []string
	count, err := t.query(ctx, "SELECT "+sqlgen.Texts("t", names)+" FROM ONLY "+t.target.SQL+surplusRows, func(key change.Row) error {
		if len(samples) < 3 {
			samples = append(samples, table.KeyText(names, key))
		}
		return nil
	})
	if err != nil || count == 0 {
		return err
	}
	origin := t.target.Origin
	advice := "check that the map has primary and replica the right way round, or whether the table here was restored from a dump"
	if t.loader.historyBroke() {
		advice = fmt.Sprintf("%q was restored or lost its slot, so check whether these rows are needed there", origin)
	}
	if t.loader.LostCommits {
		advice = fmt.Sprintf("%q went on from a standby or a backup that lacked commits which this replica has, so check whether these rows are needed there", origin)
	}
	if t.diverged {
		advice = fmt.Sprintf("%q was promoted, and may lack commits that this database has, so check whether these rows are needed there", origin)
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("%s has rows that its primary %q does not have, or has otherwise (%d), and nothing is overwritten unasked", t.target.Name, origin, count),
		Detail: "such as " + strings.Join(samples, ", "),
		Remedy: fmt.Sprintf("%s; then run `satchel resync --origin %s`, which saves them to a file and makes the replica equal", advice, origin),
	}
}

// refuseDivergence blocks a table that only lacks rows, if it may have commits that its new primary never got. Those may have deleted the rows.
func (t *tableLoad) refuseDivergence(ctx context.Context) error {
	if !t.diverged {
		return nil
	}
	var missing int64
	if err := t.conn.Raw().QueryRow(ctx, `SELECT count(theirs) FROM pg_temp.satchel_diff`).Scan(&missing); err != nil || missing == 0 {
		return err
	}
	origin := t.target.Origin
	return &status.Fault{
		Cause: fmt.Sprintf("%q was promoted to primary of %s, and may lack commits that this database has, and nothing is overwritten unasked", origin, t.target.Name),
		Remedy: fmt.Sprintf("it has all of the rows here and %d more, so check whether any of those were deleted here; then run `satchel resync --origin %s`",
			missing, origin),
	}
}

// historyBroke reports whether the replica had rows from the origin that the copy does not follow on from.
func (j *Job) historyBroke() bool {
	return j.Unrelated || !j.From.IsZero() && j.From.Epoch != j.At.Epoch
}

// refuseLostCommits blocks a replica whose tables could all be adopted, although it has commits that a failover
// has lost. Those may have deleted rows, or made tables and columns that the origin lacks.
func (l *Loader) refuseLostCommits() error {
	if !l.LostCommits || l.Resync != nil {
		return nil
	}
	origin := l.writer.Origin
	return &status.Fault{
		Cause: fmt.Sprintf("%q went on from a standby or a backup that lacked commits which this replica has, and nothing is overwritten unasked", origin),
		Remedy: fmt.Sprintf("look for deletes, and for tables and columns that only this replica has, and save what is needed there; "+
			"then run `satchel resync --origin %s`, and drop those tables and columns here", origin),
	}
}
