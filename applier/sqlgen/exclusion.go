package sqlgen

import (
	"fmt"
	"strings"

	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
	"satchel/internal/platform/pg"
)

// Collisions takes the values of rows that were written. It returns those that a row still
// has and that collide, each followed by the count of the rows involved.
//
// A row is usually among its own matches. If it is not, it has changed again since, or an
// operator such as <> does not hold between equal values; only then is it looked for.
func Collisions(x *constraint.Exclusion, runner string, rows []change.Row) Query {
	q := Query{Runner: runner, Returns: true}
	columns := q.bindKeys(Keys{x.Table, rows})
	for i, c := range x.Table.Columns {
		if c.Collation != "" {
			columns[i] += " COLLATE " + c.Collation
		}
		columns[i] += " AS " + pg.Ident(c.Name)
	}
	predicate := "true"
	if x.Predicate != "" {
		predicate = "(" + x.Predicate + ")"
	}
	var values, terms []string
	for i, term := range x.Terms {
		values = append(values, fmt.Sprintf("%s AS v%d", term.Expression, i))
		value := fmt.Sprintf("written.v%d", i)
		condition := term.Operator.Apply(term.Expression, value)
		if x.NullsEqual {
			condition = fmt.Sprintf("(%s OR %s IS NOT DISTINCT FROM NULL AND %s IS NOT DISTINCT FROM NULL)", condition, term.Expression, value)
		}
		terms = append(terms, condition)
	}
	key := keyArray(len(columns))
	itself := Texts("t", x.Table.Names()) + " OPERATOR(pg_catalog.=) " + key
	q.SQL = fmt.Sprintf(`SELECT pg_catalog.array_append(%[1]s, (matches + (own = 0)::int)::text) FROM %[2]s,
		LATERAL (SELECT %[3]s FROM (SELECT %[4]s) AS t WHERE %[5]s OFFSET 0) AS written,
		LATERAL (SELECT pg_catalog.count(*), pg_catalog.count(*) FILTER (WHERE %[6]s) FROM %[7]s t WHERE %[5]s AND %[8]s) AS found(matches, own)
		WHERE CASE WHEN own > 0 THEN matches > 1 WHEN matches > 0 THEN EXISTS (SELECT FROM %[7]s t WHERE %[6]s OFFSET 0) END`,
		key, q.source(), strings.Join(values, ", "), strings.Join(columns, ", "), predicate, itself, x.Table.From(), strings.Join(terms, " AND "))
	return q
}
