package tablesync

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/platform/pg"
)

// The tables of a merge have only built-in types, so that filling them runs none of a table's code.
// All of a transaction's merges share them, as each temporary table keeps its locks until the commit.
const (
	createStaging = `CREATE TEMP TABLE satchel_diff (ours tid, theirs tid); CREATE TEMP TABLE satchel_pairs (ours tid, theirs tid);
		CREATE TEMP TABLE satchel_places (place tid); GRANT SELECT, INSERT ON pg_temp.satchel_diff, pg_temp.satchel_pairs TO PUBLIC; `
	createRows   = `CREATE TEMP TABLE satchel_rows (); GRANT SELECT ON pg_temp.satchel_rows TO PUBLIC; `
	emptyStaging = `TRUNCATE pg_temp.satchel_rows, pg_temp.satchel_diff, pg_temp.satchel_pairs, pg_temp.satchel_places`
	dropStaging  = `DROP TABLE pg_temp.satchel_rows, pg_temp.satchel_diff, pg_temp.satchel_pairs, pg_temp.satchel_places`
)

// sharedColumns is how many columns of any portable types always fit into a page.
const sharedColumns = 200

var builtIn = pgtype.NewMap()

// staging is what the tables of a merge are like in this transaction.
type staging struct {
	exists bool
	// columns are those of satchel_rows.
	columns []string
}

// prepare returns the SQL that gives satchel_rows a column for each of the types, and those columns' names.
// A table with many gets just its own, in its own order, so that every row fits as it did at the origin.
func (s *staging) prepare(types []string) (sql string, names []string) {
	counts := map[string]int{}
	missing := 0
	for _, typ := range types {
		counts[typ]++
		name := fmt.Sprintf("%s_%d", typ, counts[typ])
		names = append(names, name)
		if !slices.Contains(s.columns, name) {
			missing++
		}
	}
	// COPY cannot be given an empty list of columns.
	fits := len(s.columns)+missing <= sharedColumns && len(names) > 0
	switch {
	case !s.exists:
		sql = createStaging + createRows
	case !fits && !slices.Equal(s.columns, names):
		sql = `DROP TABLE pg_temp.satchel_rows; ` + createRows
		s.columns = nil
	}
	s.exists = true
	var additions []string
	for i, name := range names {
		if !slices.Contains(s.columns, name) {
			s.columns = append(s.columns, name)
			additions = append(additions, "ADD "+name+" "+pg.Ident("pg_catalog", types[i]))
		}
	}
	if len(additions) > 0 {
		sql += "ALTER TABLE pg_temp.satchel_rows " + strings.Join(additions, ", ")
	}
	return sql, names
}

// stagedTypes are the types of the columns that the copy's rows go into. Text takes more room than
// the values that it stands for, so a whole row of it goes into one array, which PostgreSQL can store at any width.
func (t *tableLoad) stagedTypes() (types []string) {
	if !t.copied.Binary {
		return []string{"_text"}
	}
	for _, c := range t.copied.Table.Stored() {
		typ, _ := builtIn.TypeForOID(c.TypeOID) // it has every portable type
		types = append(types, typ.Name)
	}
	return types
}

// stage fills satchel_rows.
func (t *tableLoad) stage(ctx context.Context) error {
	conn, err := t.conn.Direct(ctx)
	if err != nil {
		return err
	}
	sql, names := t.loader.staging.prepare(t.stagedTypes())
	if _, err := conn.Exec(ctx, sql+"; "+emptyStaging); err != nil {
		return err
	}
	t.staged = map[int]string{}
	for place, c := range t.copied.Table.Sent() {
		if c.Generated != "" {
			continue
		}
		if n := len(t.staged); t.copied.Binary {
			t.staged[place] = "t." + names[n]
		} else {
			t.staged[place] = fmt.Sprintf("t.texts[%d]", n+1)
		}
	}
	_, err = t.copyIn(ctx, "COPY "+pg.Columns("pg_temp.satchel_rows", names)+" FROM STDIN ("+t.copied.Format()+")", !t.copied.Binary)
	return err
}

// stagedRows is the FROM item t for the rows of satchel_rows that a clause picks. Its column place identifies them.
func (t *tableLoad) stagedRows(where string) string {
	if t.copied.Binary {
		return "(SELECT ctid AS place, * FROM pg_temp.satchel_rows" + where + ") t"
	}
	// This has a large array fetched once, and not for each of its elements.
	return "(SELECT ctid AS place, pg_catalog.array_cat(_text_1, '{}') AS texts FROM pg_temp.satchel_rows" + where + " OFFSET 0) t"
}

// stagedValue is the expression that reads a column's value from a staged row.
func (t *tableLoad) stagedValue(c table.Column) string {
	if t.isRawBytes(c) {
		return t.staged[c.Place]
	}
	if t.copied.Binary {
		return pg.TextOf(t.staged[c.Place]) + "::" + c.Cast
	}
	return t.staged[c.Place] + "::" + c.Cast
}

// isRawBytes reports whether a column is a bytea both here and in satchel_rows. Such values are never printed,
// as PostgreSQL cannot do that for more than 512 MB.
func (t *tableLoad) isRawBytes(c table.Column) bool {
	isStagedSo := strings.HasPrefix(t.staged[c.Place], "t.bytea_")
	return isStagedSo && t.target.Table.ColumnNamed(c.Name).TypeOID == pgtype.ByteaOID
}

// comparedTexts is rowTexts with a hash in place of each bytea.
func (t *tableLoad) comparedTexts(columns []table.Column) (ours, theirs string) {
	ours, theirs = t.rowTexts(slices.DeleteFunc(slices.Clone(columns), t.isRawBytes))
	var here, there []string
	for _, c := range columns {
		if t.isRawBytes(c) {
			here = append(here, "pg_catalog.sha256(t."+pg.Ident(c.Name)+")")
			there = append(there, "pg_catalog.sha256("+t.staged[c.Place]+")")
		}
	}
	if len(here) == 0 {
		return ours, theirs
	}
	return "pg_catalog.textcat(" + ours + ", " + sqlgen.RowText(here) + ")", "pg_catalog.textcat(" + theirs + ", " + sqlgen.RowText(there) + ")"
}

// rowTexts returns the text of some columns of a row t, of the table and of stagedRows.
// A value that may be printed otherwise than it was staged is first read in.
func (t *tableLoad) rowTexts(columns []table.Column) (ours, theirs string) {
	var here, there []string
	for _, c := range columns {
		here = append(here, "t."+pg.Ident(c.Name))
		if !t.copied.Binary && (c.Sorted || c.XML != nil) {
			there = append(there, t.stagedValue(c))
		} else {
			there = append(there, t.staged[c.Place])
		}
	}
	return sqlgen.RowText(here), sqlgen.RowText(there)
}
