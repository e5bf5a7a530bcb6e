package tablesync

import (
	"context"
	"slices"
	"strings"

	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/ddlsync"
	"satchel/internal/replication/digest"
)

// compareGenerated checks the generated columns of a table that has been loaded. Rows that were here
// already may have been computed under another locale or function, so those get a second chance.
func (t *tableLoad) compareGenerated(ctx context.Context, hadRows bool) error {
	differing, err := t.differingColumns(ctx)
	if err == nil && len(differing) > 0 && hadRows {
		if err := t.computeAgain(ctx, differing); err != nil {
			return err
		}
		differing, err = t.differingColumns(ctx)
	}
	if err != nil || len(differing) == 0 {
		return err
	}
	return t.target.Differs(differing[0], "its values differ from those in the copy")
}

func (t *tableLoad) differingColumns(ctx context.Context) ([]table.Generated, error) {
	theirs := digest.Computed(&t.copied.Table)
	ours, missing := theirs.AtReplica(t.target.Replica, &t.target.Table)
	// The first release sends no sums. Under a shared parent, a column may have been dropped here first.
	if len(t.copied.Sums) == 0 || len(t.copied.Sums) != len(theirs.Columns) || len(missing) > 0 {
		return nil, nil
	}
	t.loader.showStep("checking the generated columns of " + t.target.Name)
	conn, err := t.conn.Direct(ctx)
	if err != nil {
		return nil, err
	}
	ours.AsPrinted = !t.loader.Unicode
	sums, err := ours.ColumnSums(ctx, conn.PgConn())
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(t.target.Generated), func(g table.Generated) bool {
		place := slices.Index(theirs.Columns, g.Theirs.Name)
		return place < 0 || sums[place] == t.copied.Sums[place]
	}), nil
}

// computeAgain sets an input of each column to itself, which has PostgreSQL compute the column again.
func (t *tableLoad) computeAgain(ctx context.Context, columns []table.Generated) error {
	var sets []string
	for _, g := range columns {
		input := ddlsync.InputOf(g.Ours, &t.target.Table)
		set := pg.Ident(input) + " = t." + pg.Ident(input)
		if input != "" && !slices.Contains(sets, set) {
			sets = append(sets, set)
		}
	}
	if len(sets) == 0 {
		return nil
	}
	sql := "UPDATE ONLY " + t.target.SQL + " t SET " + strings.Join(sets, ", ")
	returning := t.target.Returning
	if len(returning) == 0 {
		_, err := t.exec(ctx, sql)
		return err
	}
	sql += " FROM ONLY " + t.target.SQL + " o WHERE t.ctid = o.ctid"
	sql += " RETURNING pg_catalog.array_cat(" + sqlgen.Texts("o", returning) + ", " + sqlgen.Texts("t", returning) + ")"
	_, err := t.query(ctx, sql, t.checker.Record(t.target, change.Update).Row)
	return err
}
