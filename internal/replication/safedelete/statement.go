package safedelete

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
)

// statement is one statement on the application's tables. Its rows are text
// arrays. It qualifies every function, as a table's owner may run it.
type statement struct {
	site *site
	tx   pgx.Tx
	sql  string
	// contained is set for a read that may have a projection's SQL in it. Projected is the rule of the last such projection.
	contained bool
	projected placement.Rule
	// data has the keys of each selection, as JSON.
	data []string
	// tables and types are those whose code it could run.
	tables []uint32
	types  []string
}

// clause is a selection as parts of SQL. In condition, t is a row of table and u is a row of keys.
type clause struct {
	table, keys, condition string
	// holds is the condition that a row which has been updated still has its key.
	holds string
}

// bind turns a selection into SQL. It locks the table, so that the code attached to it cannot change before
// the statement runs.
func (st *statement) bind(ctx context.Context, s selection) (c clause, _ error) {
	var oid uint32
	err := st.tx.QueryRow(ctx, `SELECT rel, rel::regclass::text, satchel_private.lock_table(rel) FROM satchel_private.table_named($1) AS rel WHERE rel IS NOT NULL`,
		s.Table).Scan(&oid, &c.table, nil)
	if errors.Is(err, pgx.ErrNoRows) {
		return c, fmt.Errorf("it has no table %s", s.Table)
	}
	if err != nil {
		return c, err
	}
	st.tables = append(st.tables, oid)
	if s.Through.isSet() {
		return st.bindThrough(ctx, s, c)
	}
	terms := make([]string, len(s.Columns))
	for i, column := range s.Columns {
		var own, equals string
		if err := st.tx.QueryRow(ctx, `SELECT * FROM satchel_private.key_column($1, $2)`, oid, column.Name).Scan(&own, &equals); err != nil {
			return c, err
		}
		if column.Type == "" {
			column.Type = own
			column.Equals = equals
		}
		terms[i] = column.compare(i, "t."+pg.Ident(column.Name)+"::"+own)
		st.types = append(st.types, column.Type)
	}
	c.keys = st.bindKeys(s.Keys)
	c.condition = strings.Join(terms, " AND ")
	c.holds = c.condition
	return c, nil
}

// bindKeys returns the FROM item u. The names of its columns must not hide a table's from a projection's SQL.
func (st *statement) bindKeys(keys [][]string) string {
	text, _ := json.Marshal(keys) // strings always encode
	array := pg.Literal(string(text))
	if !st.contained {
		st.data = append(st.data, string(text))
		array = fmt.Sprintf("($1::text[])[%d]", len(st.data))
	}
	return "pg_catalog.jsonb_array_elements(" + array + "::jsonb) WITH ORDINALITY AS u(satchel_key, satchel_number)"
}

// keyValue is the text at one place of u's key.
func keyValue(place int) string {
	return fmt.Sprintf("pg_catalog.jsonb_array_element_text(u.satchel_key, %d)", place)
}

// compare is the condition that a value equals the one at the column's place in u's key.
func (c column) compare(place int, value string) string {
	operator := cmp.Or(c.Operator, &pg.Operator{Name: c.Equals})
	return operator.Apply(keyValue(place)+"::"+c.Type, value)
}

// bindExcept is bind, without the rows of some other selections of the same table.
func (st *statement) bindExcept(ctx context.Context, s selection, others []selection) (clause, error) {
	c, err := st.bind(ctx, s)
	if err != nil {
		return c, err
	}
	for _, other := range others {
		except, err := st.bind(ctx, other)
		if err != nil {
			return c, err
		}
		c.condition += fmt.Sprintf(" AND NOT EXISTS (SELECT FROM %s WHERE %s)", except.keys, except.condition)
	}
	return c, nil
}

// selectMatches builds a query for each key's number, its row count and the wanted values. It reads one row
// past maxRows, to show that there are more.
func (st *statement) selectMatches(ctx context.Context, request findRequest) error {
	c, err := st.bindExcept(ctx, request.selection, request.Except)
	if err != nil {
		return err
	}
	var values []string
	if request.WantedIn.isSet() {
		var filter string
		if values, filter, err = st.wantedIn(ctx, request); err != nil {
			return err
		}
		c.condition += " AND " + filter
	} else {
		for _, name := range request.Wanted {
			values = append(values, textOf(name))
		}
	}
	var outputs, grouped string
	for i, value := range values {
		// The column's own collation may call different values equal.
		outputs += fmt.Sprintf(`, %s COLLATE pg_catalog."C" AS v%d`, value, i)
		grouped += fmt.Sprintf(", v%d", i)
	}
	rows := fmt.Sprintf("SELECT u.satchel_number AS n%s FROM ONLY %s t, %s WHERE %s", outputs, c.table, c.keys, c.condition)
	st.sql = fmt.Sprintf("SELECT ARRAY[n::text, pg_catalog.count(*)::text%[1]s] FROM (%[2]s) AS found GROUP BY n%[1]s LIMIT %[3]d", grouped, rows, maxRows+1)
	return nil
}

// applyEdits builds a statement that returns two counts for each edit: the rows changed, and those that
// still have their key. Foreign keys are checked when the whole statement ends, so rows that reference each
// other can be deleted together.
func (st *statement) applyEdits(ctx context.Context, edits []edit) error {
	var writes, counts []string
	for i, e := range edits {
		c, err := st.bind(ctx, e.selection)
		if err != nil {
			return err
		}
		write := fmt.Sprintf("DELETE FROM ONLY %s t USING %s WHERE %s RETURNING false", c.table, c.keys, c.condition)
		if len(e.Sets) > 0 {
			sets := make([]string, len(e.Sets))
			for j, name := range e.Sets {
				sets[j] = pg.Ident(name) + " = " + e.To.Value()
			}
			write = fmt.Sprintf("UPDATE ONLY %s t SET %s FROM %s WHERE %s RETURNING %s", c.table, strings.Join(sets, ", "), c.keys, c.condition, c.holds)
		}
		writes = append(writes, fmt.Sprintf("e%d(kept) AS (%s)", i, write))
		counts = append(counts, fmt.Sprintf("(SELECT pg_catalog.count(*) FROM e%d), (SELECT pg_catalog.count(*) FROM e%[1]d WHERE kept)", i))
	}
	st.sql = "WITH " + strings.Join(writes, ", ") + " SELECT ARRAY[" + strings.Join(counts, ", ") + "]::text[]"
	return nil
}

// read runs the statement, as its table's owner if that has code. It must be rolled back.
func (st *statement) read(ctx context.Context, each func([]*string) error) error {
	if st.contained {
		return st.readContained(ctx, each)
	}
	var runner string
	err := st.tx.QueryRow(ctx, `SELECT coalesce(satchel_private.reading_runner($1::oid, $2::text[]::regtype[]::oid[]), '')`, st.tables[0], st.types).Scan(&runner)
	if err != nil {
		return err
	}
	return st.run(ctx, runner, each)
}

// refusedError is a constraint's, a guard's or a trigger's answer, which trying again does not change.
type refusedError struct{ message string }

func (e refusedError) Error() string { return e.message }

// write runs the statement as its tables' owner. A superuser's table that has another role's code is given
// to a role without rights for the statement, and is then given back.
func (st *statement) write(ctx context.Context, each func([]*string) error) error {
	var owners []uint32
	var runners []string
	err := st.tx.QueryRow(ctx, `SELECT array_agg(relowner ORDER BY n) FROM unnest($1::oid[]) WITH ORDINALITY AS t(rel, n) JOIN pg_class ON oid = rel`, st.tables).Scan(&owners)
	if err == nil {
		err = st.tx.QueryRow(ctx, `SELECT array_agg(DISTINCT coalesce(satchel_private.runner(rel, $2::text[]::regtype[]::oid[]), satchel_private.firing_runner(rel)))
			FROM unnest($1::oid[]) AS rel`, st.tables, st.types).Scan(&runners)
	}
	if err != nil {
		return err
	}
	if len(runners) != 1 {
		return refusedError{"rows that reference each other in a circle lie in tables with different owners; repoint one of them first"}
	}
	err = st.run(ctx, runners[0], each)
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && isRefusal(server.Code) {
		return refusedError{server.Message} // without the detail, which quotes rows
	}
	if err != nil {
		return err
	}
	_, err = st.tx.Exec(ctx, `SELECT satchel_private.give_back(rel, owner) FROM unnest($1::oid[], $2::oid[]) AS t(rel, owner)`, st.tables, owners)
	return err
}

// isRefusal reports whether an SQLSTATE comes from a constraint, a trigger or a replica's guard.
func isRefusal(code string) bool {
	const constraintClass = "23"
	const plpgsqlClass = "P0"
	return strings.HasPrefix(code, constraintClass) || strings.HasPrefix(code, plpgsqlClass) || code == pgerrcode.ReadOnlySQLTransaction
}

func (st *statement) run(ctx context.Context, runner string, each func([]*string) error) error {
	var rows pgx.Rows // they carry the error
	if runner == "" {
		rows, _ = st.tx.Query(ctx, st.sql, pgx.QueryExecModeDescribeExec, st.data)
	} else {
		rows, _ = st.tx.Query(ctx, `SELECT * FROM satchel_private.run($1, $2, $3, true)`, runner, st.sql, st.data)
	}
	return eachRow(rows, each)
}

func eachRow(rows pgx.Rows, each func([]*string) error) error {
	var row []*string
	_, err := pgx.ForEachRow(rows, []any{&row}, func() error { return each(row) })
	return err
}
