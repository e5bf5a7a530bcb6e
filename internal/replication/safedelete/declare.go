package safedelete

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/constraint"
	"satchel/internal/model/placement"
)

// projectedTable is a table here that is fed by a projection.
type projectedTable struct {
	// held is the projection's description, or nil before its first copy.
	held *catalog.Table
	// rule is nil if the map has just lost it.
	rule *placement.Rule
}

// projectedTable returns nil for any other table. While a whole table becomes a projection, or the reverse, it counts as one.
func (s *site) projectedTable(ctx context.Context, name string) (*projectedTable, error) {
	t := &projectedTable{rule: s.rules().ProjectionInto(s.name, name)}
	err := s.pool.QueryRow(ctx, `SELECT held -> 'table' FROM satchel_private.replica WHERE rel = (SELECT satchel_private.table_named($1))::regclass`, name).Scan(&t.held)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, err
	}
	if t.rule == nil && (t.held == nil || !t.held.Projected) {
		return nil, nil
	}
	return t, nil
}

// local returns those of some columns that the projection does not fill.
func (t *projectedTable) local(columns []string) []string {
	return slices.DeleteFunc(slices.Clone(columns), func(name string) bool {
		if t.held == nil {
			return !slices.Contains(t.rule.Projection.LocalColumns, name)
		}
		return t.held.ColumnNamed(name) != nil
	})
}

func (t *projectedTable) identity() (columns []string) {
	if t.held == nil {
		return nil
	}
	for _, number := range t.held.Key {
		columns = append(columns, t.held.Column(number).Name)
	}
	return columns
}

func (s *site) locate(ctx context.Context, table tableName) ([]location, error) {
	rows, _ := s.pool.Query(ctx, `SELECT home, name, shared FROM satchel_private.homes(satchel_private.table_named($1))`, string(table)) // the rows carry the error
	locations, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (l location, _ error) {
		err := row.Scan(&l.Database, &l.Table, &l.Shared)
		return l, err
	})
	if err != nil || len(locations) == 0 {
		return nil, err
	}
	projected, err := s.projectedTable(ctx, string(table))
	if projected == nil || locations[0].Database == s.name {
		return locations, err
	}
	// The primary may have another table of this name, which the first release would go on to delete from.
	return []location{{target: target{Database: locations[0].Database}, Shared: true, Projection: projectionID{s.name, string(table)}}}, nil
}

// declare lists the foreign keys here that reference a table. It lists none if the table of that name here is another one.
func (s *site) declare(ctx context.Context, request declareRequest) (d declarations, _ error) {
	d.Saves = true
	var table placement.Table
	var shared bool
	err := s.pool.QueryRow(ctx, `
		SELECT (SELECT jsonb_agg(k) FROM satchel_private.references_to(rel) AS k), satchel_private.path(rel), satchel_private.is_shy(rel), h.shared
		FROM satchel_private.table_named($1) AS rel, satchel_private.homes(rel) AS h WHERE h.name = $1 AND (h.home = $2 OR $3)`,
		request.Table, request.Database, request.Local).Scan(&d.Keys, &table.Path, &table.SkipWildcards, &shared)
	isPrimary := request.Database == s.name
	switch {
	case errors.Is(err, pgx.ErrNoRows) && isPrimary:
		return d, fmt.Errorf("it does not write a table %s; `satchel status` shows where the maps disagree", request.Table)
	case errors.Is(err, pgx.ErrNoRows):
		return d, nil
	case err != nil:
		return d, err
	case !isPrimary:
		err = s.describeParent(ctx, request, &d)
	case shared && !request.Local:
		err = s.listReceivers(ctx, table, &d)
	}
	if err != nil {
		return d, err
	}
	usesProjections := len(d.Projections) > 0
	for i := range d.Keys {
		key := &d.Keys[i]
		if err := s.describeChild(ctx, key); err != nil {
			return d, err
		}
		usesProjections = usesProjections || key.Projected || len(key.LocalColumns) > 0
	}
	if usesProjections && !request.FollowsProjections {
		return d, errors.New("the delete reaches a projection, which the release that runs it does not know; run it at an upgraded node")
	}
	return d, nil
}

// listReceivers says where a table that is written here goes, whole or in part.
func (s *site) listReceivers(ctx context.Context, table placement.Table, d *declarations) error {
	rules := s.rules()
	d.Replicas = slices.DeleteFunc(rules.Role(s.name, table).Replicas, func(replica string) bool {
		return slices.ContainsFunc(table.Path, func(name string) bool { return rules.ProjectionInto(replica, name) != nil })
	})
	for _, rule := range rules.ProjectionsAt(s.name) {
		if !slices.Contains(table.Path, rule.Projection.From) {
			continue
		}
		for _, replica := range rule.Replicas {
			found, err := s.source(ctx, projectionID{replica, rule.Target()})
			if err != nil {
				return err
			}
			d.Projections = append(d.Projections, found)
		}
	}
	return nil
}

// describeParent adds what is special about a referenced table that is a projection.
func (s *site) describeParent(ctx context.Context, request declareRequest, d *declarations) error {
	parent, err := s.projectedTable(ctx, request.Table)
	if parent == nil {
		return err
	}
	if !request.Projected {
		if parent.rule != nil && parent.rule.Projection.From != request.Table {
			d.Keys = nil // it has only the name in common with the table
		}
		return nil
	}
	d.Identity = parent.identity()
	for i, key := range d.Keys {
		d.Keys[i].LocalReferenced = parent.local(key.Referenced)
	}
	return nil
}

// describeChild corrects a key whose child is a projection.
func (s *site) describeChild(ctx context.Context, key *foreignKey) error {
	if len(key.Homes) == 0 || key.Homes[0].Database == s.name {
		return nil
	}
	child, err := s.projectedTable(ctx, key.Child)
	if child == nil {
		return err
	}
	local := child.local(names(key.Columns))
	if len(local) > 0 {
		key.makeLocal(s.name, local)
		return nil
	}
	key.Projected = true
	key.Homes = []target{{Database: key.Homes[0].Database, Table: key.Child}}
	return nil
}

// makeLocal is for a key that has local columns. Only they can be changed, so no other action runs.
func (k *foreignKey) makeLocal(database string, local []string) {
	k.LocalColumns = local
	k.Homes = []target{{Database: database, Table: k.Child, Local: true}}
	allLocal := len(local) == len(k.Columns)
	setsLocal := len(k.Sets) > 0 && !slices.ContainsFunc(k.Sets, func(name string) bool { return !slices.Contains(local, name) })
	if k.OnDelete == constraint.Cascade || !allLocal && !setsLocal {
		k.OnDelete = ""
	}
	if !allLocal {
		k.OnUpdate = ""
	}
}
