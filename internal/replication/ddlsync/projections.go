package ddlsync

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/replication/replica"
)

// loadProjections reads which tables this node's map takes as projections, and their local columns.
func (m *Migration) loadProjections(ctx context.Context) error {
	return m.Conn.QueryRow(ctx, `
		SELECT jsonb_object_agg(names[1], local_columns) FROM satchel_private.rule WHERE is_projection AND NOT is_primary`).Scan(&m.localColumns)
}

// findPredecessors has each projection of a copy go on from the table that has its name, and likewise a table that replaces a projection.
func (m *Migration) findPredecessors(ctx context.Context) error {
	if !m.Copying || len(m.localColumns) == 0 && !m.hasProjections() {
		return nil
	}
	// A table that was dropped or renamed has no successor, as its name is free.
	isAccountedFor := map[uint32]bool{}
	for _, e := range m.Entries {
		known := m.Tables[e.Table.OID]
		isAccountedFor[e.Table.OID] = e.Fate != catalog.Left || known != nil && known.Table.SQL() != e.Table.SQL()
	}
	for _, t := range m.Later {
		isAccountedFor[t.OID] = true
	}
	before := m.Tables
	m.Tables = maps.Clone(before)
	for _, e := range slices.Clone(m.Entries) {
		if e.Fate != "" {
			continue
		}
		if e.Table.Projected && m.Tables[e.Table.OID] == before[e.Table.OID] {
			delete(m.Tables, e.Table.OID) // a restored origin may have given the ID to another name
		}
		if err := m.succeed(ctx, before.Predecessor(&e.Table, isAccountedFor), &e.Table); err != nil {
			return err
		}
	}
	return nil
}

// succeed puts a table in the place of its predecessor, which may be nil.
func (m *Migration) succeed(ctx context.Context, predecessor *catalog.ReplicaTable, t *catalog.Table) error {
	if predecessor == nil {
		return nil
	}
	if predecessor.Table.Partitioned() || t.Partitioned() {
		return m.dropPredecessor(ctx, predecessor)
	}
	if m.Tables[predecessor.Table.OID] == predecessor {
		delete(m.Tables, predecessor.Table.OID)
	}
	m.Tables[t.OID] = predecessor.Preceding(t, m.localColumns[t.String()])
	return nil
}

// dropPredecessor makes way where only one of the two is partitioned, which no ALTER TABLE changes. A table
// with anything but the origin's columns stays, and the DBA is then told that it is in the way.
func (m *Migration) dropPredecessor(ctx context.Context, predecessor *catalog.ReplicaTable) error {
	here, err := replica.Describe(ctx, m.Conn, predecessor.Local)
	if err != nil || here == nil || len(here.Columns) > len(predecessor.Table.Columns) {
		return err
	}
	m.Entries = slices.Clone(m.Entries)
	for oid, r := range m.Tables {
		isCopied := slices.ContainsFunc(m.Entries, func(e catalog.Entry) bool { return e.Table.OID == oid && e.Fate == "" })
		if isCopied || !slices.Contains(r.Table.Path, predecessor.Table.String()) {
			continue
		}
		live := *r
		live.Live = true
		m.Tables[oid] = &live
		m.Entries = slices.DeleteFunc(m.Entries, func(e catalog.Entry) bool { return e.Table.OID == oid })
		m.Entries = append(m.Entries, catalog.Entry{Fate: catalog.Dropped, Table: r.Table})
		m.replaced = append(m.replaced, oid)
	}
	return nil
}

func (m *Migration) hasProjections() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(m.Tables)), func(r *catalog.ReplicaTable) bool { return r.Table.Projected })
}

// protectProjection refuses what the map says that a projection's table is not to get.
func (m *Migration) protectProjection(_ context.Context, t *target) error {
	local, isProjection := m.localColumns[t.now.String()]
	if isProjection && !t.now.Projected {
		return &status.Fault{
			Cause:  fmt.Sprintf("%q sends %s whole, and this node's map takes a projection of it", m.Origin, t.now),
			Remedy: "upgrade the node there, give both files the same [[projections]], and reload them",
		}
	}
	for _, name := range local {
		wasSent := t.was != nil && t.was.ColumnNamed(name) != nil
		if t.now.ColumnNamed(name) != nil && !wasSent {
			return &status.Fault{
				Cause: fmt.Sprintf("%q sends the column %s of %s, which this node's file has in local_columns", m.Origin, name, t.now),
				Remedy: fmt.Sprintf("to keep its values, leave it out of the projection's columns at %q; "+
					"or take it out of local_columns here, and drop it. Then reload that node", m.Origin),
			}
		}
	}
	return nil
}

// noteAdoption records what a table that was found by its name has of its own. One that a stream has fed before keeps its record.
func (m *Migration) noteAdoption(ctx context.Context, t *target) error {
	if t.replica != nil || t.local == 0 || t.ancestor {
		return nil
	}
	return m.Conn.QueryRow(ctx, `
		SELECT CASE WHEN held IS NOT NULL THEN held -> 'adoption' ELSE jsonb_build_object('rules', ARRAY(
			SELECT relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = $1
			UNION SELECT conname FROM pg_constraint WHERE conrelid = $1 AND contype = 'c')) END
		FROM satchel_private.replica WHERE rel = $1::oid`, t.local).Scan(&t.adoption)
}

// hasOwnModel reports whether the table was made here to take a projection, as other software's is. Its wider types, its
// defaults and rights, and the indexes and checks that it came with stay as they are, whatever the origin does to its own.
func (t *target) hasOwnModel() bool { return t.now.Projected && t.adoption != nil }

func (t *target) isOwnRule(name string) bool {
	return t.hasOwnModel() && slices.Contains(t.adoption.Rules, name)
}

// dropWithdrawnColumns is for a projection that is adopted, as after its origin was restored. It drops the columns
// that the table was sent before, and that the map no longer lists.
func (m *Migration) dropWithdrawnColumns(ctx context.Context, t *target) error {
	if t.was != nil || t.local == 0 || !t.now.Listed {
		return nil
	}
	var sent []catalog.Column
	err := m.Conn.QueryRow(ctx, `SELECT (SELECT held #> '{table,columns}' FROM satchel_private.replica WHERE rel = $1::oid)`, t.local).Scan(&sent)
	if err != nil {
		return err
	}
	// A generated column goes before those that it is computed from.
	slices.SortStableFunc(sent, func(a, b catalog.Column) int { return cmp.Compare(b.Generated, a.Generated) })
	for _, column := range sent {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		isKept := t.now.ColumnNamed(column.Name) != nil || slices.Contains(m.localColumns[t.now.String()], column.Name)
		if isKept || here.ColumnNamed(column.Name) == nil {
			continue
		}
		if err := m.dropColumn(ctx, t, column.Name); err != nil {
			return err
		}
	}
	return nil
}

// renewGuard lets through the updates of a column that has just become local. The table's record must be stored.
func (m *Migration) renewGuard(ctx context.Context, t *target) error {
	if len(m.localColumns[t.now.String()]) == 0 {
		return nil
	}
	return m.guard(ctx, t)
}
