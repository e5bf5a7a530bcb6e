package applier

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// exclusion is a deferrable unique, primary key or exclusion constraint. Its index lets any
// row in, and the trigger that should check it later does not fire in replica mode.
type exclusion struct {
	OID        uint32 `json:"oid"`
	Name       string `json:"name"`
	Definition string `json:"definition"`
	Unique     bool   `json:"unique"`
	// Table has the columns that Terms and Predicate use.
	Table *end `json:"table"`
	// Two rows collide if both meet the predicate, and every term's operator holds between them.
	Terms     []exclusionTerm `json:"terms"`
	Predicate string          `json:"predicate"`
	// NullsEqual is set for NULLS NOT DISTINCT.
	NullsEqual bool `json:"nulls_equal"`
}

type exclusionTerm struct {
	// Expression names its columns without a table.
	Expression string      `json:"expression"`
	Operator   pg.Operator `json:"operator"`
}

// enforcedAtOrigin reports whether the origin has the same constraint, on columns that compare alike.
func (x *exclusion) enforcedAtOrigin(theirs *catalog.Table) bool {
	differs := func(c keyColumn) bool { return !c.sameAs(theirs.ColumnNamed(c.Name)) }
	same := func(ix catalog.Index) bool {
		return ix.Constraint && ix.Carried && withoutTiming(ix.Definition) == withoutTiming(x.Definition)
	}
	return !slices.ContainsFunc(x.Table.Columns, differs) && slices.ContainsFunc(theirs.Indexes, same)
}

// withoutTiming reduces a constraint's definition to what says which rows collide.
func withoutTiming(definition string) string {
	definition = strings.TrimSuffix(definition, " INITIALLY DEFERRED")
	definition = strings.TrimSuffix(definition, " DEFERRABLE")
	if columns, isKey := strings.CutPrefix(definition, "PRIMARY KEY"); isKey {
		return "UNIQUE" + columns
	}
	return definition
}

// collisions takes the values of rows that were written. It returns those that a row still
// has and that collide, each followed by the count of the rows involved.
//
// A row is usually among its own matches. If it is not, it has changed again since, or an
// operator such as <> does not hold between equal values; only then is it looked for.
func (x *exclusion) collisions(runner string, rows []change.Row) query {
	q := query{runner: runner, returns: true}
	columns := x.Table.bind(&q, rows)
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
	itself := textsOf("t", x.Table.names()) + " OPERATOR(pg_catalog.=) " + key
	q.sql = fmt.Sprintf(`SELECT pg_catalog.array_append(%[1]s, (matches + (own = 0)::int)::text) FROM %[2]s,
		LATERAL (SELECT %[3]s FROM (SELECT %[4]s) AS t WHERE %[5]s OFFSET 0) AS written,
		LATERAL (SELECT pg_catalog.count(*), pg_catalog.count(*) FILTER (WHERE %[6]s) FROM %[7]s t WHERE %[5]s AND %[8]s) AS found(matches, own)
		WHERE CASE WHEN own > 0 THEN matches > 1 WHEN matches > 0 THEN EXISTS (SELECT FROM %[7]s t WHERE %[6]s OFFSET 0) END`,
		key, q.source(), strings.Join(values, ", "), strings.Join(columns, ", "), predicate, itself, x.Table.from(), strings.Join(terms, " AND "))
	return q
}

// exclusionCheck is what one transaction must still check of an exclusion.
type exclusionCheck struct {
	*exclusion
	// written has the values of the rows that may collide.
	written *keySet
	// violation is what the last check found; it stands until the table is written again.
	violation *violation
}

func (t *transaction) exclusionCheck(x *exclusion) *exclusionCheck {
	if i := slices.IndexFunc(t.exclusions, func(c *exclusionCheck) bool { return c.OID == x.OID }); i >= 0 {
		return t.exclusions[i]
	}
	c := &exclusionCheck{exclusion: x, written: t.newKeySet()}
	t.exclusions = append(t.exclusions, c)
	return c
}

func (t *transaction) checkExclusion(ctx context.Context, c *exclusionCheck) error {
	collide := func(row change.Row) error {
		if c.violation == nil {
			c.violation = c.exclusion.violation()
		}
		values := row[:len(row)-1]
		c.violation.note(c.Table.names(), values, string(row[len(values)].Text))
		return c.written.add(values)
	}
	return c.written.drain(func(rows []change.Row) error {
		return t.ask(ctx, c.Table, func(runner string) query { return c.collisions(runner, rows) }, collide)
	})
}
