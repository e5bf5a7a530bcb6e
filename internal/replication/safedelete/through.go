package safedelete

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/constraint"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/projector"
)

// This file resolves, at a projection's primary, the requests that go through it. The projection's SQL may call any
// role's functions, so it only appears in contained reads. A write finds its rows by such a read, and names their places.

// load returns a projection that is made here, and the place of its rule in the map.
func (s *site) load(ctx context.Context, db pg.Querier, id projectionID) (*projector.Projection, int, error) {
	rules := s.rules()
	place := slices.IndexFunc(rules, func(r placement.Rule) bool {
		return r.Projection != nil && r.Primary == s.name && r.Target() == id.Table && slices.Contains(r.Replicas, id.Replica)
	})
	if place < 0 {
		return nil, 0, fmt.Errorf("its map has no projection %s for %q; `satchel status` shows where the maps disagree", id.Table, id.Replica)
	}
	loaded, err := s.projector.Load(ctx, db, rules[place])
	return loaded, place, s.withoutDetail(err)
}

// withoutDetail keeps PostgreSQL's words about a projection in this node's log. Other errors pass, and so does nil.
func (s *site) withoutDetail(err error) error {
	mistake := projector.AsMistake(err)
	if mistake == nil {
		return err
	}
	s.log.Warn("a delete cannot follow a projection", "database", s.name, "error", err)
	return errors.New(mistake.Cause + ". Remedy: " + mistake.Remedy)
}

func (s *site) source(ctx context.Context, id projectionID) (source, error) {
	loaded, place, err := s.load(ctx, s.pool, id)
	if err != nil {
		return source{}, err
	}
	found := source{projectionID: id, From: loaded.Rule.Projection.From, Columns: map[string]provenance{}}
	for _, t := range loaded.Tables {
		if !t.Partitioned() {
			found.Tables = append(found.Tables, t.String())
		}
	}
	for _, o := range loaded.Plan.OutputsOf(loaded.Plan.Table) {
		if o.Source != "" {
			found.Columns[o.Name] = provenance{Column: o.Source}
		} else {
			found.Columns[o.Name] = provenance{Rule: place, Output: o.Name}
		}
	}
	return found, nil
}

// project loads a projection of a table that the statement has locked.
func (st *statement) project(ctx context.Context, id projectionID, table string) (*projector.Projection, error) {
	loaded, _, err := st.site.load(ctx, st.tx, id)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(loaded.Tables, func(t *catalog.Table) bool { return t.String() == table }) {
		return nil, fmt.Errorf("the projection %s is no longer made from %s", id.Table, table)
	}
	st.projected = loaded.Rule
	return loaded, nil
}

func valueIn(p *projector.Projection, name string) (string, error) {
	value, exists := p.Plan.Value(name)
	if !exists {
		return "", fmt.Errorf("the projection %s no longer has the column %q, which a foreign key uses; see `satchel status` at its replica", p.Rule.Target(), name)
	}
	return "(" + value + ")", nil
}

// bindThrough completes the clause of a selection that goes through a projection.
func (st *statement) bindThrough(ctx context.Context, s selection, c clause) (clause, error) {
	p, err := st.project(ctx, s.Through, s.Table)
	if err != nil {
		return c, err
	}
	if st.contained {
		c.keys = st.bindKeys(s.Keys)
		c.condition, err = st.conditionIn(ctx, p, s)
		return c, err
	}
	holds := []string{"true"}
	for _, o := range p.Plan.OutputsOf(p.Plan.Table) {
		if i := slices.Index(names(s.Columns), o.Name); i >= 0 && o.Source != "" {
			holds = append(holds, s.Columns[i].compare(i, "t."+pg.Ident(o.Source)+"::"+s.Columns[i].ChildType))
			st.types = append(st.types, s.Columns[i].Type, s.Columns[i].ChildType)
		}
	}
	c.holds = strings.Join(holds, " AND ")
	places, err := st.findPlaces(ctx, s)
	c.keys = st.bindKeys(places)
	// A row that has been updated since is passed over, and so is one that has taken its place.
	c.condition = fmt.Sprintf("t.ctid OPERATOR(pg_catalog.=) %s::pg_catalog.tid AND t.xmin OPERATOR(pg_catalog.=) %s::pg_catalog.xid",
		keyValue(len(s.Columns)), keyValue(len(s.Columns)+1))
	return c, err
}

// conditionIn is a selection's condition in the projection's own SQL.
func (st *statement) conditionIn(ctx context.Context, p *projector.Projection, s selection) (string, error) {
	terms := []string{p.Plan.Shows()}
	for i, column := range s.Columns {
		value, err := valueIn(p, column.Name)
		if err != nil {
			return "", err
		}
		terms = append(terms, column.compare(i, value+"::"+column.ChildType))
	}
	hasKey := strings.Join(terms, " AND ")
	for _, e := range s.Unless {
		other, err := st.bind(ctx, e.selection)
		if err != nil {
			return "", err
		}
		after, err := st.afterReset(ctx, p.Plan.Table, e.reset, hasKey)
		if err != nil {
			return "", err
		}
		terms = append(terms, fmt.Sprintf("CASE WHEN EXISTS (SELECT FROM %s WHERE %s) THEN %s ELSE true END", other.keys, other.condition, after(hasKey)))
	}
	return strings.Join(terms, " AND "), nil
}

// findPlaces returns, for each row of a selection, its key followed by its ctid and xmin.
func (st *statement) findPlaces(ctx context.Context, s selection) ([][]string, error) {
	search := &statement{site: st.site, tx: st.tx, contained: true}
	c, err := search.bind(ctx, s)
	if err != nil {
		return nil, err
	}
	search.sql = fmt.Sprintf("SELECT ARRAY[u.satchel_number::text, t.ctid::text, t.xmin::text] FROM ONLY %s t, %s WHERE %s", c.table, c.keys, c.condition)
	places := [][]string{}
	err = search.read(ctx, func(row []*string) error {
		places = append(places, slices.Concat(s.Keys[number(row[0])-1], []string{*row[1], *row[2]}))
		return nil
	})
	return places, err
}

// readContained runs a statement that has a projection's SQL in it.
func (st *statement) readContained(ctx context.Context, each func([]*string) error) error {
	err := digest.Contain(ctx, st.tx.Conn().PgConn(), st.sql, func(query string) error {
		rows, _ := st.tx.Query(ctx, query, pgx.QueryExecModeDescribeExec) // they carry the error
		return eachRow(rows, each)
	})
	return st.site.withoutDetail(projector.RowsFailed(st.projected, err))
}

// wantedIn returns the SQL for the values that a request wants of a projection, as readMatch reads them, and for its filter.
func (st *statement) wantedIn(ctx context.Context, request findRequest) (values []string, filter string, _ error) {
	p, err := st.project(ctx, request.WantedIn, request.Table)
	if err != nil {
		return nil, "", err
	}
	for _, name := range request.Wanted {
		value, err := valueIn(p, name)
		if err != nil {
			return nil, "", err
		}
		values = append(values, pg.TextOf(value)+` COLLATE pg_catalog."C"`)
	}
	filter = p.Plan.Shows()
	if len(request.Foresee.Sets) == 0 {
		return values, filter, nil
	}
	after, err := st.afterReset(ctx, p.Plan.Table, request.Foresee, strings.Join(values, " ")+" "+filter)
	if err != nil {
		return nil, "", err
	}
	foreseen := []string{"pg_catalog.concat(" + after(filter) + " IS NOT TRUE)"}
	for _, value := range values {
		foreseen = append(foreseen, "pg_catalog.concat("+value+" IS DISTINCT FROM "+after(value)+")")
	}
	return slices.Concat(values, foreseen), filter, nil
}

// afterReset returns a function that has an expression evaluated over the row as a reset would leave it. The
// columns that change are hidden by those of inner queries. Used is SQL that names every column which matters.
func (st *statement) afterReset(ctx context.Context, t *catalog.Table, r reset, used string) (func(string) string, error) {
	isSet := func(name string) bool { return slices.Contains(r.Sets, name) }
	var set, generated []string
	for _, c := range t.Columns {
		follows := c.Generated != "" && slices.Contains(t.ColumnsIn(used), c.Name) && slices.ContainsFunc(t.ColumnsIn(c.Default), isSet)
		if !follows && !isSet(c.Name) {
			continue
		}
		value := new("NULL")
		if follows || r.To == constraint.SetDefault {
			if err := st.tx.QueryRow(ctx, `SELECT satchel_private.default_expression($1, $2)`, st.tables[0], c.Name).Scan(&value); err != nil {
				return nil, err
			}
		}
		if value == nil {
			return nil, fmt.Errorf("it cannot foresee what a foreign key's action on %s does to the projection %s; repoint those rows first", t, st.projected.Target())
		}
		column := "(" + *value + ")::" + c.Type
		if c.Collation != "" {
			column += " COLLATE " + c.Collation
		}
		column += " AS " + pg.Ident(c.Name)
		if follows {
			generated = append(generated, column)
		} else {
			set = append(set, column)
		}
	}
	return func(expression string) string {
		return fmt.Sprintf("(SELECT (SELECT %s FROM (SELECT %s) AS satchel_generated) FROM (SELECT %s) AS satchel_set)",
			expression, strings.Join(generated, ", "), strings.Join(set, ", "))
	}, nil
}
