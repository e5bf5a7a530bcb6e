package ddlsync

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

// detach detaches tables from the parents that they have left at the origin, even if they have been
// attached again since.
func (m *Migration) detach(ctx context.Context) error {
	for _, t := range m.knownTargets() {
		rejoined := t.entry.Fate == "" && t.was.Joined != t.now.Joined
		for _, oid := range t.was.Inherits {
			if slices.Contains(t.now.Inherits, oid) && t.was.Bound == t.now.Bound && !rejoined {
				continue
			}
			here, err := m.describe(ctx, t)
			if err != nil {
				return err
			}
			parent := m.localOf(oid)
			if t.was.Bound != "" && here.Bound != "" {
				parent = here.Inherits[0]
			}
			if slices.Contains(here.Inherits, parent) {
				t.detached = true
				if err := m.detachFrom(ctx, here, parent); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (m *Migration) detachFrom(ctx context.Context, child *catalog.Table, from uint32) error {
	parent, err := replica.Describe(ctx, m.Conn, from)
	if err != nil {
		return err
	}
	s := statement{about: child.String(), table: child.OID, sql: "ALTER TABLE " + child.SQL() + " NO INHERIT " + parent.SQL()}
	if child.Bound != "" {
		s.sql = "ALTER TABLE " + parent.SQL() + " DETACH PARTITION " + child.SQL()
	}
	return m.exec(ctx, s)
}

// detachForDrop prepares a table to be dropped together with the others. It detaches a partition
// whose parent stays, as PostgreSQL would refuse the drop if a foreign key references that parent.
func (m *Migration) detachForDrop(ctx context.Context, table *catalog.Table, others []uint32) error {
	other, err := m.foreignPartition(ctx, table.OID)
	if err != nil {
		return err
	}
	if other != "" {
		var parent string
		err := m.Conn.QueryRow(ctx, `SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = $1::regclass`, other).Scan(&parent)
		if err != nil {
			return err
		}
		return &status.Fault{
			Cause:  fmt.Sprintf("%s was dropped at %q, and dropping it here would take %s along, which has another primary", table, m.Origin, other),
			Remedy: fmt.Sprintf("to keep its rows, run ALTER TABLE %s DETACH PARTITION %s;", parent, other),
		}
	}
	if table.Bound == "" || slices.Contains(others, table.Inherits[0]) {
		return nil
	}
	return m.detachFrom(ctx, table, table.Inherits[0])
}

// attach gives a table the parents that it has at the origin, where those are here.
func (m *Migration) attach(ctx context.Context, t *target) error {
	for _, oid := range t.now.Inherits {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		local := m.localOf(oid)
		if err := m.requireUnder(ctx, here, oid); err != nil {
			return err
		}
		attached := here.Bound != "" || slices.Contains(here.Inherits, local)
		if local == 0 || attached {
			continue
		}
		// Whether an existing table inherits from an existing parent is the DBA's choice, until the origin changes it.
		changedAtOrigin := t.detached || t.was != nil && !slices.Contains(t.was.Inherits, oid)
		bothExisted := !t.created && !m.isCreated(oid)
		if t.now.Bound == "" && bothExisted && !changedAtOrigin {
			continue
		}
		here, parent, err := m.prepareToAttach(ctx, t, local)
		if err != nil {
			return err
		}
		s := t.ddl("ALTER TABLE", here.SQL(), "INHERIT", parent.SQL())
		if t.now.Bound != "" {
			s = t.ddl("ALTER TABLE", parent.SQL(), "ATTACH PARTITION", here.SQL(), t.now.Bound)
			s.misfit = t.now.Misfit(m.Origin)
		}
		s.skipEventTriggers = false
		statements := m.matchParent(t, here, parent)
		if t.created { // whoever may alter the parent must be able to alter its children
			statements = slices.Insert(statements, 0, t.ddl(fmt.Sprintf("SELECT satchel_private.pass_to_owner(%d, %d)", t.local, local)))
		}
		if parent.PartitionCode {
			s.table = local
			s = s.allowShared().evaluating()
		}
		if err := m.exec(ctx, append(statements, s)...); err != nil {
			return err
		}
		if t.now.Bound != "" && !t.ancestor { // a partition's guard differs
			if err := m.exec(ctx, t.ddl("DROP TRIGGER IF EXISTS satchel_guard_row ON", here.SQL())); err != nil {
				return err
			}
			if err := m.guard(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

// prepareToAttach takes from a parent here what would refuse t's rows, and describes the two tables.
func (m *Migration) prepareToAttach(ctx context.Context, t *target, local uint32) (child, parent *catalog.Table, err error) {
	if parent, err = replica.Describe(ctx, m.Conn, local); err != nil {
		return nil, nil, err
	}
	if len(parent.Checks) > 0 {
		m.statementCount++ // the child's may have been waived while its rows were loaded
	}
	if child, err = m.describe(ctx, t); err != nil {
		return nil, nil, err
	}
	statementCount := m.statementCount
	for _, column := range parent.Columns {
		if theirs := t.now.ColumnNamed(column.Name); column.NotNull && theirs != nil && !theirs.NotNull {
			if err := m.loosenParents(ctx, t, column.Name); err != nil {
				return nil, nil, err
			}
		}
	}
	if err := m.waiveTogether(ctx, t, child, parent); err != nil || m.statementCount == statementCount {
		return child, parent, err
	}
	if child, err = m.describe(ctx, t); err != nil {
		return nil, nil, err
	}
	parent, err = replica.Describe(ctx, m.Conn, local)
	return child, parent, err
}

// requireUnder refuses a partition that has another parent here, if the origin's parent is replicated too.
// That one would lack the partition's rows.
func (m *Migration) requireUnder(ctx context.Context, here *catalog.Table, parentOID uint32) error {
	parent := m.byOID[parentOID]
	isReplicated := parent != nil && !parent.ancestor && parent.entry.Fate == "" || parent == nil && m.Tables.IsLive(parentOID)
	local := m.localOf(parentOID)
	if here.Bound == "" || !isReplicated || local == 0 || slices.Contains(here.Inherits, local) {
		return nil
	}
	var isUnder bool
	var wanted, actual string
	err := m.Conn.QueryRow(ctx, `SELECT $2::oid IN (SELECT pg_partition_ancestors($1::oid)::oid), $2::oid::regclass::text, $3::oid::regclass::text`,
		here.OID, local, here.Inherits[0]).Scan(&isUnder, &wanted, &actual)
	if err != nil || isUnder {
		return err
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("%s is a partition of %s at %q, and of %s here", here, wanted, m.Origin, actual),
		Remedy: fmt.Sprintf("run ALTER TABLE %s DETACH PARTITION %s;", actual, here.SQL()),
	}
}

func (m *Migration) isCreated(oid uint32) bool { return m.byOID[oid] != nil && m.byOID[oid].created }

// matchParent returns the statements that give a child the columns and checks that its parent has only
// here, without which PostgreSQL would not attach it.
func (m *Migration) matchParent(t *target, child, parent *catalog.Table) (statements []statement) {
	for _, column := range parent.Columns {
		if child.ColumnNamed(column.Name) == nil {
			statements = append(statements, t.ddl("ALTER TABLE", child.SQL(), "ADD COLUMN", m.columnDefinition(column)).using(column.Operators).evaluating(column.Type))
		}
	}
	for _, check := range parent.Checks {
		if !slices.ContainsFunc(child.Checks, func(k catalog.Check) bool { return k.Name == check.Name }) && !noInherit(check) {
			add := t.ddl("ALTER TABLE", child.SQL(), "ADD CONSTRAINT", pg.Ident(check.Name), check.SQL()).using(check.Operators)
			if !check.Carried {
				// Adding the check as NOT VALID runs none of its code. The table then counts as
				// having code, so the validation runs as the table's owner.
				add.sql += " NOT VALID"
				statements = append(statements, add)
				add = t.ddl(fmt.Sprintf("ALTER TABLE %s VALIDATE CONSTRAINT %s", child.SQL(), pg.Ident(check.Name)))
			}
			statements = append(statements, add.evaluating())
		}
	}
	return statements
}

// root returns the table that changes to t's columns must be made on: the top of
// its partition tree here, or t itself.
func (m *Migration) root(ctx context.Context, t *target) (*target, error) {
	here, err := m.describe(ctx, t)
	if err != nil || here.Bound == "" {
		return t, err
	}
	root := &target{now: t.now}
	if err := m.Conn.QueryRow(ctx, `SELECT pg_partition_root($1::oid)::oid`, t.local).Scan(&root.local); err != nil {
		return nil, err
	}
	_, err = m.describe(ctx, root)
	return root, err
}

// foreignPartition names a partition under a table here that this origin is not the primary of.
func (m *Migration) foreignPartition(ctx context.Context, table uint32) (name string, err error) {
	err = m.Conn.QueryRow(ctx, `
		SELECT coalesce(min(relid::text), '') FROM pg_partition_tree($1::oid) t
		WHERE isleaf AND level > 0 AND NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = relid AND origin = $2)`,
		table, m.Origin).Scan(&name)
	return name, err
}

// isShared reports whether t's partition tree here has partitions with other primaries.
func (m *Migration) isShared(ctx context.Context, t *target) (bool, error) {
	root, err := m.root(ctx, t)
	if err != nil || !root.here.Partitioned() {
		return false, err
	}
	other, err := m.foreignPartition(ctx, root.local)
	return other != "", err
}
