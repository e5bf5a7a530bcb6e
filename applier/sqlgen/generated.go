package sqlgen

import (
	"fmt"
	"strings"

	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// FirstDifference finds a row whose generated column has another value than the origin's. It gives
// the row's number from 1, and the column's place in compared. Without an index to find the stored
// rows by, it evaluates the expressions instead, as each batch would otherwise scan the table.
func FirstDifference(t *table.Target, compared []table.Generated, rows []change.Row) Query {
	q := Query{Runner: t.Runner, ByIndex: true, Returns: true}
	var inputs string
	if !t.Indexed {
		inputs = typedRow(&q, t, rows)
	}
	cases := make([]string, len(compared))
	for i, g := range compared {
		value := "t." + pg.Ident(g.Ours.Name)
		if !t.Indexed {
			value = "(SELECT (" + g.Ours.Default + ")::" + g.Ours.Type + " FROM " + inputs + ")"
		}
		theirs := q.bind(rows, g.Place)
		if t.Inputs[g.Ours.Name].Sorted {
			theirs = pg.TextOf(theirs + "::" + g.Ours.Type)
		}
		cases[i] = fmt.Sprintf(`WHEN %s IS DISTINCT FROM %s COLLATE pg_catalog."C" THEN %d`, pg.TextOf(value), theirs, i)
	}
	join := ""
	if t.Indexed {
		join = " JOIN ONLY " + t.SQL + " t ON " + match(&q, t, "t", rows)
	}
	q.SQL = fmt.Sprintf("SELECT ARRAY[n::text, place::text] FROM (SELECT u.n, CASE %s END FROM %s%s) AS found(n, place) WHERE place IS NOT NULL LIMIT 1",
		strings.Join(cases, " "), q.source(), join)
	return q
}

// typedRow is a FROM item that has a row of the stream with the names, types and collations of the table.
func typedRow(q *Query, t *table.Target, rows []change.Row) string {
	values := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		values[i] = q.bind(rows, c.Place) + "::" + c.Cast
		if collation := t.Table.ColumnNamed(c.Name).Collation; collation != "" {
			values[i] += " COLLATE " + collation
		}
		values[i] += " AS " + pg.Ident(c.Name)
	}
	return "(SELECT " + strings.Join(values, ", ") + ") AS t"
}
