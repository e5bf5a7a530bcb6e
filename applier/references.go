package applier

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/catalog"
	"satchel/internal/change"
	"satchel/internal/pg"
	"satchel/internal/reshape"
)

// Replica mode skips foreign keys and deferrable unique constraints, so the
// applier upholds those that the origin does not. This file has what it must know
// of them and their statements; uphold.go runs those.

// reference is a foreign key of this database. A deferrable unique constraint is
// treated as one whose Parent is its own table, and which has no Child.
type reference struct {
	OID       uint32 `json:"oid"`
	Name      string `json:"name"`
	IsChild   bool   `json:"is_child"`
	IsParent  bool   `json:"is_parent"`
	OnDelete  action `json:"on_delete"`
	OnUpdate  action `json:"on_update"`
	MatchFull bool   `json:"match_full"`
	// DeleteSets has the columns that ON DELETE sets, if not all.
	DeleteSets []string `json:"delete_sets"`
	Child      *end     `json:"child"`
	Parent     *end     `json:"parent"`
}

// action is pg_constraint's letter for what a foreign key does to children.
type action string

const (
	cascade    action = "c"
	setNull    action = "n"
	setDefault action = "d"
)

// acts reports whether an action changes rows here. Towards a replica, each is NO ACTION.
func (r *reference) acts(a action) bool {
	return (a == cascade || a == setNull || a == setDefault) && r.Child.Writable
}

// end is one table of a reference.
type end struct {
	OID         uint32     `json:"oid"`
	Name        string     `json:"name"`
	SQL         string     `json:"sql"`
	Partitioned bool       `json:"partitioned"`
	Columns     []compared `json:"columns"`
	Stored      []string   `json:"stored"`
	// Replicas has the table or its partitions that are replicas, and Origins their origins.
	Replicas []uint32 `json:"replicas"`
	Origins  []string `json:"origins"`
	// Writable is set if some of it is written here, FromOrigin if all of it comes from the stream's origin.
	Writable   bool `json:"writable"`
	FromOrigin bool `json:"from_origin"`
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

// watch is one constraint's interest in a table's rows.
type watch struct {
	*reference
	// asParent is set if the table has the referenced key, whose old values matter; otherwise new values do.
	asParent bool
	// from and to delimit its columns in the shape's watched.
	from, to int
}

func (s *shape) watchConstraints(all reshape.Holdings) {
	add := func(r *reference, e *end, asParent bool) {
		s.watches = append(s.watches, watch{r, asParent, len(s.watched), len(s.watched) + len(e.Columns)})
		s.watched = append(s.watched, e.names()...)
	}
	for _, r := range s.References {
		if r.enforcedAtOrigin(all) {
			continue
		}
		if r.IsChild {
			add(r, r.Child, false)
		}
		if r.IsParent {
			add(r, r.Parent, true)
			s.strict = s.strict || r.acts(r.OnDelete) || r.acts(r.OnUpdate)
		}
	}
	for _, ix := range s.Indexes {
		own := &end{OID: s.held.Local, Name: s.name, SQL: s.sql, Columns: ix.Columns}
		if ix.Unique && ix.Deferrable && len(ix.Columns) == ix.Width && !uniqueAtOrigin(&s.held.Table, own.names()) {
			add(&reference{Name: ix.Name, Parent: own}, own, false)
		}
	}
}

func uniqueAtOrigin(t *catalog.Table, names []string) bool {
	return slices.ContainsFunc(t.Indexes, func(ix catalog.Index) bool {
		_, list, _ := strings.Cut(strings.ReplaceAll(ix.Definition, `"`, ""), " (")
		return ix.Unique && ix.Constraint && strings.HasPrefix(list, strings.Join(names, ", ")+")")
	})
}

// enforcedAtOrigin reports whether the origin has the same key between the same
// tables. Its commits then keep this one true as well.
func (r *reference) enforcedAtOrigin(all reshape.Holdings) bool {
	if !r.Child.FromOrigin || !r.Parent.FromOrigin {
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
	same := func(t *catalog.Table, numbers []int16, e *end) bool {
		return slices.EqualFunc(numbers, e.Columns, func(n int16, c compared) bool { return t.Column(n) != nil && t.Column(n).Name == c.Name })
	}
	return child != nil && parent != nil && slices.ContainsFunc(child.ForeignKeys, func(k catalog.ForeignKey) bool {
		return k.Valid && k.Parent == parent.OID && (k.MatchFull || !r.MatchFull) && same(child, k.Columns, r.Child) && same(parent, k.ParentColumns, r.Parent)
	})
}

// equals binds keys, and returns the condition that table t at the given end has one of them.
func (r *reference) equals(q *query, e *end, keys []change.Row) string {
	terms := make([]string, len(e.Columns))
	for i, c := range e.Columns {
		// The key's operator takes the parent's type on its left.
		terms[i] = compared{Type: r.Parent.Columns[i].Type, Equals: c.Equals}.equal(q.bind(keys, i), "t."+pg.Ident(c.Name), c.Type)
	}
	return strings.Join(terms, " AND ")
}

func (r *reference) keyArray() string {
	values := make([]string, len(r.Parent.Columns))
	for i := range values {
		values[i] = fmt.Sprintf("u.c%d", i+1)
	}
	return "ARRAY[" + strings.Join(values, ", ") + "]"
}

// absentParents returns the keys that no parent has, and takes the lock on the
// others that keeps them there, as PostgreSQL's own check does.
func (r *reference) absentParents(runner string, keys []change.Row) query {
	q := query{runner: runner, returns: true, byIndex: true}
	match := r.equals(&q, r.Parent, keys)
	q.sql = fmt.Sprintf("SELECT %s FROM %s WHERE NOT EXISTS (SELECT FROM %s t WHERE %s FOR KEY SHARE)", r.keyArray(), q.source(), r.Parent.from(), match)
	return q
}

// holders returns the keys that more than allowed rows at the given end have, each followed by their count.
func (r *reference) holders(e *end, runner string, keys []change.Row, allowed int) query {
	q := query{runner: runner, returns: true}
	match := r.equals(&q, e, keys)
	q.sql = fmt.Sprintf("SELECT pg_catalog.array_append(%[1]s, pg_catalog.count(*)::text) FROM %[2]s JOIN %[3]s t ON %[4]s GROUP BY u.n, %[1]s HAVING pg_catalog.count(*) > %[5]d",
		r.keyArray(), q.source(), e.from(), match, allowed)
	return q
}

// halfNull finds a child that breaks MATCH FULL.
func (r *reference) halfNull(runner string) query {
	return query{runner: runner, returns: true, sql: fmt.Sprintf(
		"SELECT pg_catalog.array_append(%s, '1') FROM %s t WHERE pg_catalog.num_nulls(%s) BETWEEN 1 AND %d LIMIT 1",
		textsOf("t", r.Child.names()), r.Child.from(), pg.Idents(r.Child.names()), len(r.Child.Columns)-1)}
}

// ownChildren is the condition that t is a child of one of the keys, and is written here.
func (r *reference) ownChildren(q *query, keys []change.Row) string {
	match := r.equals(q, r.Child, keys)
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

// children returns the whole rows that act would change.
func (r *reference) children(runner string, keys []change.Row) query {
	q := query{runner: runner, returns: true}
	match := r.ownChildren(&q, keys)
	q.sql = fmt.Sprintf("SELECT %s FROM %s t JOIN %s ON %s", textsOf("t", r.Child.Stored), r.Child.from(), q.source(), match)
	return q
}
