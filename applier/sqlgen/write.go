package sqlgen

import (
	"fmt"
	"slices"
	"strings"

	"satchel/applier/batch"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// Write returns the statement for a write. If the table has constraints to check, each row comes
// back with the columns of Target.Returning: first the old values, then the new ones.
func Write(w batch.Write) Query {
	t := w.Table
	q := Query{
		Runner:  t.Runner,
		ByIndex: t.Indexed || w.Kind == change.Insert,
		Returns: t.Runner != "" || len(t.Returning) > 0,
	}
	returning := ""
	if q.Returns {
		returning = " RETURNING " + Texts("t", t.Returning)
	}
	switch {
	case w.Kind == change.Truncate:
		// TRUNCATE would wait for every reader, and show older snapshots an empty table.
		q.SQL = "DELETE FROM ONLY " + t.SQL + " t" + returning
		q.ByIndex = false
	case w.Kind == change.Insert:
		q.SQL = insert(&q, w) + returning
	case w.Kind == change.Delete && t.Keyless:
		found := findOnce(&q, groupCopies(w))
		q.SQL = "DELETE FROM ONLY " + t.SQL + " t USING " + found.from + " WHERE " + found.condition() + returning
	case w.Kind == change.Delete:
		condition := match(&q, t, "t", w.Old)
		q.SQL = "DELETE FROM ONLY " + t.SQL + " t USING " + q.source() + " WHERE " + condition + returning
	case needsReplacing(w):
		q.SQL = replace(&q, w)
		q.Returns = true
	default:
		q.SQL = update(&q, w)
	}
	return q
}

// AnyRow returns one row if the table has any.
func AnyRow(t *table.Target) Query {
	return Query{SQL: "SELECT NULL::text[] FROM ONLY " + t.SQL + " LIMIT 1", Runner: t.Runner, Returns: true}
}

// CopyFrom is the COPY of a table's columns, without its options.
func CopyFrom(t *table.Target) string {
	return "COPY " + pg.Columns(t.SQL, table.Names(t.Columns)) + " FROM STDIN"
}

// match is the condition that the table with the given alias has the identity of rows.
// Without an index, texts are compared: some types have no equality, and others
// call different values equal.
func match(q *Query, t *table.Target, alias string, rows []change.Row) string {
	var terms, ours, theirs []string
	values := bindIdentity(q, t, rows)
	for i, c := range t.Identity {
		stored := alias + "." + pg.Ident(c.Name)
		value := values[i]
		if c.Index != nil {
			terms = append(terms, stored+"::"+c.Index.Type+" "+c.Index.Equals+" "+value+"::"+c.Index.Type)
		}
		if c.Index == nil || t.Keyless {
			ours = append(ours, stored)
			theirs = append(theirs, value)
		}
	}
	if len(ours) > 0 || len(terms) == 0 {
		terms = append(terms, RowText(ours)+" = "+RowText(theirs))
	}
	return strings.Join(terms, " AND ")
}

// bindIdentity binds the identity of rows, so that each value is printed as the equal one is here.
// One whose text depends on the database's encoding is read in for that.
func bindIdentity(q *Query, t *table.Target, rows []change.Row) []string {
	isRead := func(c table.Column) bool { return c.Sorted && (c.Index == nil || t.Keyless) }
	readable := rows
	if slices.ContainsFunc(t.Identity, isRead) {
		readable = t.Readable(rows)
	}
	columns := make([]Param, len(t.Identity))
	for i, c := range t.Identity {
		columns[i] = Param{rows, c.Place}
		if isRead(c) {
			columns[i].rows = readable
		}
	}
	values := q.bindAll(columns)
	for i, c := range t.Identity {
		if isRead(c) {
			values[i] += "::" + c.Cast
		}
	}
	return values
}

func insert(q *Query, w batch.Write) string {
	t := w.Table
	if len(t.Columns) == 0 {
		return fmt.Sprintf("INSERT INTO %s AS t SELECT FROM pg_catalog.generate_series(1, %d)", t.SQL, len(w.New))
	}
	values := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		values[i] = q.bind(w.New, c.Place) + "::" + c.Cast
	}
	into := pg.Columns(t.SQL+" AS t", table.Names(t.Columns))
	return "INSERT INTO " + into + " OVERRIDING SYSTEM VALUE SELECT " + strings.Join(values, ", ") + " FROM " + q.source()
}

// oldRow is the FROM item o, which has the place of one row that meets the condition, and the values to return of it.
func oldRow(t *table.Target, condition string) string {
	return fmt.Sprintf("LATERAL (SELECT o.ctid, %s FROM ONLY %s o WHERE %s LIMIT 1) AS o(place, returned)", Texts("o", t.Returning), t.SQL, condition)
}

func update(q *Query, w batch.Write) string {
	t := w.Table
	// Looking each row up by itself would read the whole table each time.
	findsAllAtOnce := !t.Indexed && len(w.Old) > 1
	var grouped groupedWrite
	if findsAllAtOnce {
		grouped = groupCopies(w)
		w = grouped.Write
	}
	var sets, terms []string
	for _, c := range t.Columns {
		if w.New[0][c.Place].State == change.Unchanged || t.InIdentity(c.Name) && !w.ChangesIdentity {
			continue
		}
		name := pg.Ident(c.Name)
		value := q.bind(w.New, c.Place)
		if c.Always {
			// It cannot be set. If it has changed, the row is not found, and the next attempt replaces it.
			terms = append(terms, "pg_catalog.concat(t."+name+") = "+value)
		} else {
			sets = append(sets, name+" = "+value+"::"+c.Cast)
		}
	}
	var from string
	result := "pg_catalog.array_cat(o.returned, " + Texts("t", t.Returning) + ")"
	switch {
	case findsAllAtOnce:
		found := findOnce(q, grouped)
		from = found.from
		terms = append(terms, found.condition())
	case len(t.Returning) > 0 || t.Keyless:
		condition := matchOld(q, w)
		from = q.source() + ", " + oldRow(t, condition)
		terms = append(terms, "t.ctid = o.place")
	default:
		terms = append(terms, match(q, t, "t", w.Old))
		from = q.source()
		result = "NULL::text[]"
	}
	where := " WHERE " + strings.Join(terms, " AND ")
	if len(sets) == 0 { // the row must still be there
		q.Returns = true
		return "SELECT " + result + " FROM ONLY " + t.SQL + " t, " + from + where
	}
	sql := "UPDATE ONLY " + t.SQL + " t SET " + strings.Join(sets, ", ") + " FROM " + from + where
	if q.Returns {
		sql += " RETURNING " + result
	}
	return sql
}

// needsReplacing reports whether an update of one row may change a GENERATED ALWAYS column.
func needsReplacing(w batch.Write) bool {
	if w.Table.Keyless {
		return w.Table.ChangesAlwaysColumn(w.Old[0], w.New[0])
	}
	hasAlways := slices.ContainsFunc(w.Table.Columns, func(c table.Column) bool { return c.Always })
	return hasAlways && (w.ChangesIdentity || w.Alone)
}

// replace updates one row by deleting it and inserting it again.
func replace(q *Query, w batch.Write) string {
	t := w.Table
	var names, values []string
	for _, here := range t.Table.Stored() {
		value := "(u.was)." + pg.Ident(here.Name)
		i := slices.IndexFunc(t.Columns, func(c table.Column) bool { return c.Name == here.Name })
		if i >= 0 && w.New[0][t.Columns[i].Place].State != change.Unchanged {
			value = q.bind(w.New, t.Columns[i].Place) + "::" + t.Columns[i].Cast
		}
		names = append(names, here.Name)
		values = append(values, value)
	}
	condition := match(q, t, "o", w.Old)
	return fmt.Sprintf(`WITH gone AS (DELETE FROM ONLY %[1]s t USING %[2]s, %[3]s WHERE t.ctid = o.place RETURNING u.*, o.returned, t.*::%[1]s AS was),
		put AS (INSERT INTO %[4]s OVERRIDING SYSTEM VALUE SELECT %[5]s FROM gone u RETURNING %[6]s AS returned)
		SELECT pg_catalog.array_cat(gone.returned, put.returned) FROM gone, put`,
		t.SQL, q.source(), oldRow(t, condition), pg.Columns(t.SQL+" AS t", names), strings.Join(values, ", "), Texts("t", t.Returning))
}
