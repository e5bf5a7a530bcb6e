// Package sqlgen makes the SQL for a plan's writes, and for the checks of constraints. It does no I/O.
//
// Rows reach a statement as one text array for each column, which unnest turns back into a
// table u. Functions are qualified, because a table's owner runs these statements with its own search path.
package sqlgen

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// Query is one statement on one table.
type Query struct {
	SQL string
	// Runner is set if the statement must run as the table's owner; see table.Inspection.
	Runner string
	// AsOrigin lets ordinary triggers and foreign keys fire. It needs a Runner.
	AsOrigin bool
	Params   []Param
	// ByIndex is set if every row is found through a unique index, whatever the table's size.
	ByIndex bool
	// Returns is set if the statement gives rows, each one text array.
	Returns bool
}

// Param is one column of some rows.
type Param struct {
	rows  []change.Row
	place int
}

// bind adds a parameter, and returns its name in u.
func (q *Query) bind(rows []change.Row, place int) string {
	q.Params = append(q.Params, Param{rows, place})
	return "u.c" + strconv.Itoa(len(q.Params))
}

// A FROM item has at most 1,664 columns. So beyond maxParams, each further parameter takes packedColumns of them.
const maxParams, packedColumns = 1600, 40

// bindAll adds some columns, and returns the expression for each. The old and the new row of a wide table are too many for bind.
func (q *Query) bindAll(columns []Param) (values []string) {
	if len(q.Params)+len(columns) <= maxParams {
		for _, c := range columns {
			values = append(values, q.bind(c.rows, c.place))
		}
		return values
	}
	for group := range slices.Chunk(columns, packedColumns) {
		packed := q.bind(packAsJSON(group), 0)
		for i := range group {
			values = append(values, fmt.Sprintf("pg_catalog.jsonb_array_element_text(%s::jsonb, %d)", packed, i))
		}
	}
	return values
}

// packAsJSON returns rows of one value, which is an array of the columns' texts.
func packAsJSON(columns []Param) []change.Row {
	rows := make([]change.Row, len(columns[0].rows))
	for i := range rows {
		texts := make([]*string, len(columns))
		for n, c := range columns {
			if v := c.rows[i][c.place]; v.State == change.Text {
				texts[n] = new(string(v.Text))
			}
		}
		array, _ := json.Marshal(texts) // strings cannot fail
		rows[i] = change.Row{{State: change.Text, Text: array}}
	}
	return rows
}

// source is the FROM item u, for the parameters bound so far. Its column n numbers the rows.
func (q *Query) source() string {
	var calls, names []string
	for i := range q.Params {
		n := strconv.Itoa(i + 1)
		array := "$" + n + "::text[]"
		if q.Runner != "" { // a runner takes one array, with a row for each parameter
			array = "$1[" + n + ":" + n + "]"
		}
		calls = append(calls, "pg_catalog.unnest("+array+")")
		names = append(names, "c"+n)
	}
	return "ROWS FROM (" + strings.Join(calls, ", ") + ") WITH ORDINALITY AS u(" + strings.Join(names, ", ") + ", n)"
}

// Texts is an array of the texts of some columns of the table with the given alias. It does not
// take a column's collation, whose change would then break the statements that are prepared.
func Texts(alias string, names []string) string {
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = pg.TextOf(alias + "." + pg.Ident(name))
	}
	return "ARRAY[" + strings.Join(texts, ", ") + `]::text[] COLLATE pg_catalog."default"`
}

// RowText is the text of a row of the given expressions.
func RowText(values []string) string { return "ROW(" + strings.Join(values, ", ") + ")::text" }
