package applier

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
)

// Replica mode skips foreign keys, so the applier upholds those that the origin does
// not. This file has what it must know of them and their statements; uphold.go runs those.

// reference is a foreign key of this database.
type reference struct {
	OID       uint32 `json:"oid"`
	Name      string `json:"name"`
	IsChild   bool   `json:"is_child"`
	IsParent  bool   `json:"is_parent"`
	OnDelete  action `json:"on_delete"`
	OnUpdate  action `json:"on_update"`
	MatchFull bool   `json:"match_full"`
	// Valid is false for a NOT VALID key, whose old children may be orphans.
	Valid bool `json:"valid"`
	// DeleteSets has the columns that ON DELETE sets, if not all.
	DeleteSets []string `json:"delete_sets"`
	// Periods is set if the last column is a PERIOD, and names its multirange type.
	Periods string       `json:"periods"`
	Pairs   []columnPair `json:"pairs"`
	Child   *end         `json:"child"`
	Parent  *end         `json:"parent"`
}

// columnPair has the ways in which a foreign key compares one child column and its parent
// column. The two may differ in type and collation, so a value is always read as the type
// of the column that it came from. A parent's value stands on an operator's left.
type columnPair struct {
	ParentToParent pg.Operator `json:"parent_to_parent"`
	ChildToChild   pg.Operator `json:"child_to_child"`
	// ParentToChild finds a child's parent, and ChildrenOfParent a parent's children.
	ParentToChild    pg.Operator `json:"parent_to_child"`
	ChildrenOfParent pg.Operator `json:"children_of_parent"`
}

// action is pg_constraint's letter for what a foreign key does to children.
type action string

const (
	cascade    action = "c"
	setNull    action = "n"
	setDefault action = "d"
	restrict   action = "r"
)

// actionFor returns what is declared for a kind of change to the parent. A TRUNCATE has no action.
func (r *reference) actionFor(kind change.Kind) action {
	return map[change.Kind]action{change.Delete: r.OnDelete, change.Update: r.OnUpdate}[kind]
}

// acts reports whether an action changes rows here. Towards a replica, each is NO ACTION.
func (r *reference) acts(a action) bool {
	return (a == cascade || a == setNull || a == setDefault) && r.Child.Writable
}

// end is one table of a reference.
type end struct {
	OID         uint32      `json:"oid"`
	Name        string      `json:"name"`
	SQL         string      `json:"sql"`
	Partitioned bool        `json:"partitioned"`
	Columns     []keyColumn `json:"columns"`
	Stored      []string    `json:"stored"`
	// OtherTypes has the types at the other end, whose casts may be code that runs on this one.
	OtherTypes []string `json:"other_types"`
	// Replicas has the table or its partitions that are replicas, and Origins their origins.
	Replicas []uint32 `json:"replicas"`
	Origins  []string `json:"origins"`
	// Writable is set if some of it is written here, FromOrigin if all of it comes from the stream's origin.
	Writable   bool `json:"writable"`
	FromOrigin bool `json:"from_origin"`
}

// keyColumn is a column that a constraint depends on.
type keyColumn struct {
	Name string `json:"name"`
	// Type lies under any domains, and has no modifier. Declared is the type as it was written.
	Type      string `json:"type"`
	Declared  string `json:"declared"`
	Collation string `json:"collation"`
}

// stored is the column of the table t.
func (c keyColumn) stored() string { return "t." + pg.Ident(c.Name) + "::" + c.Type }

// sameAs reports whether a column of the origin has the same name, and compares alike.
func (c keyColumn) sameAs(theirs *catalog.Column) bool {
	return theirs != nil && theirs.Name == c.Name && theirs.Type == c.Declared && theirs.Collation == c.Collation
}

// bind binds keys that were read from this end, and returns each column's value.
func (e *end) bind(q *query, keys []change.Row) []string {
	values := make([]string, len(e.Columns))
	for i, c := range e.Columns {
		values[i] = q.bind(keys, i) + "::" + c.Type
	}
	return values
}

func (e *end) names() []string {
	names := make([]string, len(e.Columns))
	for i, c := range e.Columns {
		names[i] = c.Name
	}
	return names
}

// from is the table as PostgreSQL's own checks read it: with partitions, without heirs.
func (e *end) from() string {
	if e.Partitioned {
		return e.SQL
	}
	return "ONLY " + e.SQL
}

// enforcedAtOrigin reports whether the origin has the same key between the same tables.
// Its commits then keep this one true as well. That does not follow for a partitioned
// parent, as some of its partitions may not be sent here.
func (r *reference) enforcedAtOrigin(all catalog.ReplicaTables) bool {
	if !r.Child.FromOrigin || !r.Parent.FromOrigin || r.Parent.Partitioned {
		return false
	}
	var child, parent *catalog.Table
	for _, h := range all {
		if h.Live && h.Local == r.Child.OID {
			child = &h.Table
		}
		if h.Live && h.Local == r.Parent.OID {
			parent = &h.Table
		}
	}
	if child == nil || parent == nil || r.Periods == "" && isPeriod(parent, r.Parent.Columns[len(r.Parent.Columns)-1].Name) {
		return false
	}
	same := func(t *catalog.Table, numbers []int16, e *end) bool {
		return slices.EqualFunc(numbers, e.Columns, func(n int16, c keyColumn) bool { return c.sameAs(t.Column(n)) })
	}
	return slices.ContainsFunc(child.ForeignKeys, func(k catalog.ForeignKey) bool {
		return k.Valid && k.Parent == parent.OID && (k.MatchFull || !r.MatchFull) && same(child, k.Columns, r.Child) && same(parent, k.ParentColumns, r.Parent)
	})
}

// isPeriod reports whether a foreign key that ends in the column may be a PERIOD key.
func isPeriod(t *catalog.Table, column string) bool {
	return slices.ContainsFunc(t.Indexes, func(ix catalog.Index) bool {
		return strings.Contains(ix.Definition, column+" WITHOUT OVERLAPS") || strings.Contains(ix.Definition, pg.Ident(column)+" WITHOUT OVERLAPS")
	})
}

// keyArray is an array of the first n parameters.
func keyArray(n int) string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf("u.c%d", i+1)
	}
	return "ARRAY[" + strings.Join(values, ", ") + "]"
}

// absentParents returns those of the parent's keys that no parent has now.
func (r *reference) absentParents(runner string, keys []change.Row) query {
	return r.unmatched(r.Parent, runner, keys)
}

// unmatched returns those keys from the given end that no parent has. On the others it takes
// the lock that keeps their parents there, as PostgreSQL's own check does. A period must be
// covered by parents without a gap, and is returned with one more column that has its gaps.
func (r *reference) unmatched(from *end, runner string, keys []change.Row) query {
	q := query{runner: runner, returns: true, byIndex: true}
	values := from.bind(&q, keys)
	terms := make([]string, len(values))
	for i, pair := range r.Pairs {
		operator := pair.ParentToChild
		if from == r.Parent {
			operator = pair.ParentToParent
		}
		terms[i] = operator.Apply(r.Parent.Columns[i].stored(), values[i])
	}
	parents := fmt.Sprintf("FROM %s t WHERE %s FOR KEY SHARE", r.Parent.from(), strings.Join(terms, " AND "))
	if r.Periods == "" {
		q.sql = fmt.Sprintf("SELECT %s FROM %s WHERE NOT EXISTS (SELECT %s)", keyArray(len(values)), q.source(), parents)
		return q
	}
	last := len(values) - 1
	period := values[last] + "::" + r.Periods
	q.sql = fmt.Sprintf(`SELECT pg_catalog.array_append(%[1]s, pg_catalog.concat(COALESCE(%[3]s OPERATOR(pg_catalog.-) covered, %[3]s)))
		FROM %[2]s, LATERAL (SELECT pg_catalog.range_agg(period) FROM (SELECT %[4]s %[5]s) AS p(period)) AS c(covered)
		WHERE (%[3]s OPERATOR(pg_catalog.<@) covered) IS NOT TRUE`,
		keyArray(len(values)), q.source(), period, r.Parent.Columns[last].stored(), parents)
	return q
}

// childTerms binds keys from the given end, and returns for each column the condition that child t has it.
func (r *reference) childTerms(q *query, from *end, keys []change.Row) []string {
	values := from.bind(q, keys)
	terms := make([]string, len(values))
	for i, pair := range r.Pairs {
		operator := pair.ChildToChild
		if from == r.Parent {
			operator = pair.ChildrenOfParent
		}
		terms[i] = operator.Apply(values[i], r.Child.Columns[i].stored())
	}
	return terms
}

// holders takes what unmatched has returned. It returns the keys that children have, each followed by their count.
func (r *reference) holders(from *end, runner string, keys []change.Row) query {
	q := query{runner: runner, returns: true}
	terms := r.childTerms(&q, from, keys)
	width := len(terms)
	if r.Periods != "" {
		period := r.Child.Columns[width-1]
		if from == r.Parent {
			terms[width-1] = fmt.Sprintf("%s::%s OPERATOR(pg_catalog.&&) %s", q.bind(keys, width), r.Periods, period.stored())
		} else { // an empty period overlaps nothing, not even itself
			terms[width-1] = fmt.Sprintf("u.c%d::%s OPERATOR(pg_catalog.=) %s", width, period.Type, period.stored())
		}
	}
	q.sql = fmt.Sprintf("SELECT pg_catalog.array_append(%[1]s, pg_catalog.count(*)::text) FROM %[2]s JOIN %[3]s t ON %[4]s GROUP BY u.n, %[1]s",
		keyArray(width), q.source(), r.Child.from(), strings.Join(terms, " AND "))
	return q
}

// halfNull finds a child that breaks MATCH FULL.
func (r *reference) halfNull(runner string) query {
	return query{runner: runner, returns: true, sql: fmt.Sprintf(
		"SELECT pg_catalog.array_append(%s, '1') FROM %s t WHERE pg_catalog.num_nulls(%s) BETWEEN 1 AND %d LIMIT 1",
		textsOf("t", r.Child.names()), r.Child.from(), pg.Idents(r.Child.names()), len(r.Child.Columns)-1)}
}

// childKeys returns every child's key.
func (r *reference) childKeys(runner string) query {
	return query{runner: runner, returns: true, sql: "SELECT " + textsOf("t", r.Child.names()) + " FROM " + r.Child.from() + " t"}
}

// ownChildren is the condition that t is a child of one of the keys, and is written here.
func (r *reference) ownChildren(q *query, keys []change.Row) string {
	match := strings.Join(r.childTerms(q, r.Parent, keys), " AND ")
	for _, oid := range r.Child.Replicas {
		match += fmt.Sprintf(" AND t.tableoid <> %d::oid", oid)
	}
	return match
}

// act carries out a declared action on the children of keys, as an application's
// statement would: their own triggers and foreign keys fire. For an update, each
// key is followed by its new values.
func (r *reference) act(runner string, kind change.Kind, keys []change.Row) query {
	q := query{runner: runner, asOrigin: true}
	match, a, names := r.ownChildren(&q, keys), r.OnUpdate, r.Child.names()
	if kind == change.Delete {
		if a = r.OnDelete; len(r.DeleteSets) > 0 {
			names = r.DeleteSets
		}
	}
	var sets []string
	for i, name := range names {
		value := map[action]string{setNull: "NULL", setDefault: "DEFAULT"}[a]
		if a == cascade && kind == change.Update {
			value = q.bind(keys, len(names)+i) + "::" + r.Parent.Columns[i].Type
		}
		sets = append(sets, pg.Ident(name)+" = "+value)
	}
	q.sql = fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s", r.Child.from(), strings.Join(sets, ", "), q.source(), match)
	if a == cascade && kind == change.Delete {
		q.sql = fmt.Sprintf("DELETE FROM %s t USING %s WHERE %s", r.Child.from(), q.source(), match)
	}
	q.sql, q.returns = q.sql+" RETURNING NULL::text[]", true
	return q
}

// children returns some columns of the rows that act would change.
func (r *reference) children(runner string, columns []string, keys []change.Row) query {
	q := query{runner: runner, returns: true}
	match := r.ownChildren(&q, keys)
	q.sql = fmt.Sprintf("SELECT %s FROM %s t JOIN %s ON %s", textsOf("t", columns), r.Child.from(), q.source(), match)
	return q
}
