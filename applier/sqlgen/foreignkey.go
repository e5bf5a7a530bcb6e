package sqlgen

import (
	"fmt"
	"strings"

	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
	"satchel/internal/platform/pg"
)

// Keys are values of a constraint's columns, with the table that they were read from.
// That decides their types, as the two ends of a foreign key may differ.
type Keys struct {
	From *constraint.Table
	Rows []change.Row
}

// bindKeys binds the keys, and returns each column's value.
func (q *Query) bindKeys(keys Keys) []string {
	values := make([]string, len(keys.From.Columns))
	for i, c := range keys.From.Columns {
		values[i] = q.bind(keys.Rows, i) + "::" + c.Type
	}
	return values
}

// stored is a column of the table t.
func stored(c constraint.Column) string { return "t." + pg.Ident(c.Name) + "::" + c.Type }

// keyArray is an array of the first n parameters.
func keyArray(n int) string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf("u.c%d", i+1)
	}
	return "ARRAY[" + strings.Join(values, ", ") + "]"
}

// WithoutParent returns the keys that no parent has. On the others it takes the lock that keeps
// their parents there, as PostgreSQL's own check does. A period must be covered by parents
// without a gap, and is returned with one more column that has its gaps.
func WithoutParent(key *constraint.ForeignKey, runner string, keys Keys) Query {
	q := Query{Runner: runner, Returns: true, ByIndex: true}
	values := q.bindKeys(keys)
	terms := make([]string, len(values))
	for i, pair := range key.Pairs {
		operator := pair.ParentToChild
		if keys.From == key.Parent {
			operator = pair.ParentToParent
		}
		terms[i] = operator.Apply(stored(key.Parent.Columns[i]), values[i])
	}
	parents := fmt.Sprintf("FROM %s t WHERE %s FOR KEY SHARE", key.Parent.From(), strings.Join(terms, " AND "))
	if key.Periods == "" {
		q.SQL = fmt.Sprintf("SELECT %s FROM %s WHERE NOT EXISTS (SELECT %s)", keyArray(len(values)), q.source(), parents)
		return q
	}
	last := len(values) - 1
	period := values[last] + "::" + key.Periods
	q.SQL = fmt.Sprintf(`SELECT pg_catalog.array_append(%[1]s, pg_catalog.concat(COALESCE(%[3]s OPERATOR(pg_catalog.-) covered, %[3]s)))
		FROM %[2]s, LATERAL (SELECT pg_catalog.range_agg(period) FROM (SELECT %[4]s %[5]s) AS p(period)) AS c(covered)
		WHERE (%[3]s OPERATOR(pg_catalog.<@) covered) IS NOT TRUE`,
		keyArray(len(values)), q.source(), period, stored(key.Parent.Columns[last]), parents)
	return q
}

// childTerms binds the keys, and returns for each column the condition that the child t has it.
func (q *Query) childTerms(key *constraint.ForeignKey, keys Keys) []string {
	values := q.bindKeys(keys)
	terms := make([]string, len(values))
	for i, pair := range key.Pairs {
		operator := pair.ChildToChild
		if keys.From == key.Parent {
			operator = pair.ChildrenOfParent
		}
		terms[i] = operator.Apply(values[i], stored(key.Child.Columns[i]))
	}
	return terms
}

// CountChildren takes what WithoutParent has returned. It returns the keys that children have, each followed by their count.
func CountChildren(key *constraint.ForeignKey, runner string, keys Keys) Query {
	q := Query{Runner: runner, Returns: true}
	terms := q.childTerms(key, keys)
	width := len(terms)
	if key.Periods != "" {
		period := key.Child.Columns[width-1]
		if keys.From == key.Parent {
			gaps := q.bind(keys.Rows, width)
			terms[width-1] = fmt.Sprintf("%s::%s OPERATOR(pg_catalog.&&) %s", gaps, key.Periods, stored(period))
		} else { // an empty period overlaps nothing, not even itself
			terms[width-1] = fmt.Sprintf("u.c%d::%s OPERATOR(pg_catalog.=) %s", width, period.Type, stored(period))
		}
	}
	q.SQL = fmt.Sprintf("SELECT pg_catalog.array_append(%[1]s, pg_catalog.count(*)::text) FROM %[2]s JOIN %[3]s t ON %[4]s GROUP BY u.n, %[1]s",
		keyArray(width), q.source(), key.Child.From(), strings.Join(terms, " AND "))
	return q
}

// PartlyNullChild returns the key of one child that breaks MATCH FULL, followed by the count 1.
func PartlyNullChild(key *constraint.ForeignKey, runner string) Query {
	names := key.Child.Names()
	sql := fmt.Sprintf("SELECT pg_catalog.array_append(%s, '1') FROM %s t WHERE pg_catalog.num_nulls(%s) BETWEEN 1 AND %d LIMIT 1",
		Texts("t", names), key.Child.From(), pg.Idents(names), len(names)-1)
	return Query{SQL: sql, Runner: runner, Returns: true}
}

// AllChildKeys returns every child's key.
func AllChildKeys(key *constraint.ForeignKey, runner string) Query {
	sql := "SELECT " + Texts("t", key.Child.Names()) + " FROM " + key.Child.From() + " t"
	return Query{SQL: sql, Runner: runner, Returns: true}
}

// isWritableChild is the condition that t is a child of one of the parents, and that the action may change it.
func (q *Query) isWritableChild(key *constraint.ForeignKey, kind change.Kind, parents []change.Row) string {
	condition := strings.Join(q.childTerms(key, Keys{key.Parent, parents}), " AND ")
	if key.SetsOnlyLocal(kind) {
		return condition
	}
	for _, oid := range key.Child.Replicas {
		condition += fmt.Sprintf(" AND t.tableoid <> %d::oid", oid)
	}
	return condition
}

// Action carries out the declared action on the children of parents that were deleted or updated,
// as an application's statement would: their own triggers and foreign keys fire. For an update,
// each parent's old key is followed by its new one.
func Action(key *constraint.ForeignKey, runner string, kind change.Kind, parents []change.Row) Query {
	const returning = " RETURNING NULL::text[]"
	q := Query{Runner: runner, AsOrigin: true, Returns: true}
	condition := q.isWritableChild(key, kind, parents)
	action := key.ActionFor(kind)
	if action == constraint.Cascade && kind == change.Delete {
		q.SQL = fmt.Sprintf("DELETE FROM %s t USING %s WHERE %s", key.Child.From(), q.source(), condition) + returning
		return q
	}
	names := key.Sets(kind)
	sets := make([]string, len(names))
	for i, name := range names {
		value := action.Value()
		if action == constraint.Cascade {
			value = q.bind(parents, len(names)+i) + "::" + key.Parent.Columns[i].Type
		}
		sets[i] = pg.Ident(name) + " = " + value
	}
	q.SQL = fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s", key.Child.From(), strings.Join(sets, ", "), q.source(), condition) + returning
	return q
}

// Children returns some columns of the rows that Action would change.
func Children(key *constraint.ForeignKey, runner string, kind change.Kind, columns []string, parents []change.Row) Query {
	q := Query{Runner: runner, Returns: true}
	condition := q.isWritableChild(key, kind, parents)
	q.SQL = fmt.Sprintf("SELECT %s FROM %s t JOIN %s ON %s", Texts("t", columns), key.Child.From(), q.source(), condition)
	return q
}
