package applier

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// Rows reach a statement as one text array per column, which unnest turns back
// into a table u. Functions are qualified because a table's owner runs these
// statements with its own search path.

// query is one statement on one table.
type query struct {
	sql string
	// runner is set if the statement must run as the table's owner.
	runner string
	// asOrigin lets ordinary triggers and foreign keys fire; it needs a runner.
	asOrigin bool
	params   []param
	// byIndex is set if every row is found through a unique index, whatever the table's size.
	byIndex bool
	// returns is set if the statement gives rows, each one text array.
	returns bool
}

// param is one column of some rows.
type param struct {
	rows  []change.Row
	place int
}

// bind adds a parameter, and returns its name in u.
func (q *query) bind(rows []change.Row, place int) string {
	q.params = append(q.params, param{rows, place})
	return "u.c" + strconv.Itoa(len(q.params))
}

// source is the FROM item for the parameters bound so far.
func (q *query) source() string {
	var calls, names []string
	for i := range q.params {
		n := strconv.Itoa(i + 1)
		array := "$" + n + "::text[]"
		if q.runner != "" { // a runner takes one array, with a row for each parameter
			array = "$1[" + n + ":" + n + "]"
		}
		calls, names = append(calls, "pg_catalog.unnest("+array+")"), append(names, "c"+n)
	}
	return "ROWS FROM (" + strings.Join(calls, ", ") + ") WITH ORDINALITY AS u(" + strings.Join(names, ", ") + ", n)"
}

// textOf is a value's text as the log has it. A cast would differ for some types,
// and could be a function of the type's owner.
func textOf(value string) string {
	return "CASE pg_catalog.num_nulls(" + value + ") WHEN 0 THEN pg_catalog.concat(" + value + ") END"
}

// textsOf is an array of the texts of some columns of the table with the given alias. It does not
// take a column's collation, whose change would then break the statements that are prepared.
func textsOf(alias string, names []string) string {
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = textOf(alias + "." + pg.Ident(name))
	}
	return "ARRAY[" + strings.Join(texts, ", ") + `]::text[] COLLATE pg_catalog."default"`
}

func rowText(values []string) string { return "ROW(" + strings.Join(values, ", ") + ")::text" }

func (c compared) equal(left, right, rightType string) string {
	return left + "::" + c.Type + " " + c.Equals + " " + right + "::" + rightType
}

// match is the condition that the table with the given alias has the identity of rows.
// Without an index, texts are compared: some types have no equality, and others
// call different values equal.
func (s *shape) match(q *query, alias string, rows []change.Row) string {
	var terms, ours, theirs []string
	for _, c := range s.identity {
		here, value := alias+"."+pg.Ident(c.name), q.bind(rows, c.place)
		if c.probe != nil {
			terms = append(terms, c.probe.equal(here, value, c.probe.Type))
		}
		if c.probe == nil || s.keyless {
			ours, theirs = append(ours, here), append(theirs, value)
		}
	}
	if len(ours) > 0 || len(terms) == 0 {
		terms = append(terms, rowText(ours)+" = "+rowText(theirs))
	}
	return strings.Join(terms, " AND ")
}

// statement returns the query for a write. If the table is watched, each row
// comes back with its watched columns: the old ones, then the new ones.
// With replace, an update is made by deleting the row and inserting it again.
func (w write) statement(replace bool) query {
	s := w.shape
	q := query{runner: s.Runner, byIndex: s.indexed || w.kind == change.Insert, returns: s.Runner != "" || len(s.watched) > 0}
	returning := ""
	if q.returns {
		returning = " RETURNING " + textsOf("t", s.watched)
	}
	switch {
	case w.kind == change.Truncate:
		// TRUNCATE would wait for every reader, and show older snapshots an empty table.
		q.sql, q.byIndex = "DELETE FROM ONLY "+s.sql+" t"+returning, false
	case w.kind == change.Insert:
		q.sql = w.insert(&q) + returning
	case w.kind == change.Delete && s.keyless:
		q.sql = w.deleteCopies(&q) + returning
	case w.kind == change.Delete:
		match := s.match(&q, "t", w.old)
		q.sql = "DELETE FROM ONLY " + s.sql + " t USING " + q.source() + " WHERE " + match + returning
	case replace:
		q.sql, q.returns = w.replace(&q), true
	default:
		q.sql = w.update(&q)
	}
	return q
}

func (w write) insert(q *query) string {
	var names, values []string
	for _, c := range w.shape.columns {
		names, values = append(names, c.name), append(values, q.bind(w.new, c.place)+"::"+c.cast)
	}
	if len(names) == 0 {
		return fmt.Sprintf("INSERT INTO %s AS t SELECT FROM pg_catalog.generate_series(1, %d)", w.shape.sql, len(w.new))
	}
	return "INSERT INTO " + pg.Columns(w.shape.sql+" AS t", names) + " OVERRIDING SYSTEM VALUE SELECT " + strings.Join(values, ", ") + " FROM " + q.source()
}

// deleteCopies removes as many copies of each row as were deleted, in one pass.
func (w write) deleteCopies(q *query) string {
	counts := make([]change.Row, len(w.copies))
	for i, n := range w.copies {
		counts[i] = change.Row{{State: change.Text, Text: strconv.AppendInt(nil, int64(n), 10)}}
	}
	match, count := w.shape.match(q, "o", w.old), q.bind(counts, 0)
	return fmt.Sprintf(`DELETE FROM ONLY %[1]s t WHERE t.ctid = ANY (ARRAY(SELECT place FROM (
		SELECT o.ctid, pg_catalog.row_number() OVER (PARTITION BY u.n), %[2]s::bigint FROM ONLY %[1]s o JOIN %[3]s ON %[4]s
		) AS found(place, copy, copies) WHERE copy <= copies))`, w.shape.sql, count, q.source(), match)
}

// oneOld is the FROM item o, which has the place and watched values of one matching row.
func (w write) oneOld(match string) string {
	return fmt.Sprintf("LATERAL (SELECT o.ctid, %s FROM ONLY %s o WHERE %s LIMIT 1) AS o(place, watched)", textsOf("o", w.shape.watched), w.shape.sql, match)
}

func (w write) update(q *query) string {
	s := w.shape
	var sets, terms []string
	for _, c := range s.columns {
		isKey := slices.ContainsFunc(s.identity, func(id column) bool { return id.place == c.place })
		if w.new[0][c.place].State == change.Unchanged || isKey && !w.rekeys {
			continue
		}
		if name, value := pg.Ident(c.name), q.bind(w.new, c.place); c.always {
			// It cannot be set. If it has changed, the row is not found, and is then replaced.
			terms = append(terms, "pg_catalog.concat(t."+name+") = "+value)
		} else {
			sets = append(sets, name+" = "+value+"::"+c.cast)
		}
	}
	var from, result string
	if len(s.watched) > 0 || s.keyless {
		match := s.match(q, "o", w.old)
		from, terms = q.source()+", "+w.oneOld(match), append(terms, "t.ctid = o.place")
		result = "pg_catalog.array_cat(o.watched, " + textsOf("t", s.watched) + ")"
	} else {
		terms = append(terms, s.match(q, "t", w.old))
		from, result = q.source(), "NULL::text[]"
	}
	where := " WHERE " + strings.Join(terms, " AND ")
	if len(sets) == 0 { // the row must still be there
		q.returns = true
		return "SELECT " + result + " FROM ONLY " + s.sql + " t, " + from + where
	}
	sql := "UPDATE ONLY " + s.sql + " t SET " + strings.Join(sets, ", ") + " FROM " + from + where
	if q.returns {
		sql += " RETURNING " + result
	}
	return sql
}

// replace is for one row, whose GENERATED ALWAYS column may change.
func (w write) replace(q *query) string {
	s := w.shape
	var names, values []string
	for _, here := range s.Table.Stored() {
		value := "(u.was)." + pg.Ident(here.Name)
		if i := slices.IndexFunc(s.columns, func(c column) bool { return c.name == here.Name }); i >= 0 && w.new[0][s.columns[i].place].State != change.Unchanged {
			value = q.bind(w.new, s.columns[i].place) + "::" + s.columns[i].cast
		}
		names, values = append(names, here.Name), append(values, value)
	}
	match := s.match(q, "o", w.old)
	return fmt.Sprintf(`WITH gone AS (DELETE FROM ONLY %[1]s t USING %[2]s, %[3]s WHERE t.ctid = o.place RETURNING u.*, o.watched, t.*::%[1]s AS was),
		put AS (INSERT INTO %[4]s OVERRIDING SYSTEM VALUE SELECT %[5]s FROM gone u RETURNING %[6]s AS watched)
		SELECT pg_catalog.array_cat(gone.watched, put.watched) FROM gone, put`,
		s.sql, q.source(), w.oneOld(match), pg.Columns(s.sql+" AS t", names), strings.Join(values, ", "), textsOf("t", s.watched))
}

// count is how many rows the write must touch, or -1 for any number.
func (w write) count() int64 {
	switch {
	case w.kind == change.Truncate:
		return -1
	case w.kind == change.Delete && w.shape.keyless:
		var n int64
		for _, copies := range w.copies {
			n += int64(copies)
		}
		return n
	}
	return int64(max(len(w.old), len(w.new)))
}
