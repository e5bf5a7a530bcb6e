package ddlsync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/move"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

// findKnownAncestor looks up an ancestor by name. It must run before any table is renamed.
func (m *Migration) findKnownAncestor(ctx context.Context, t *target) error {
	if !t.ancestor || t.was == nil {
		return nil
	}
	return m.Conn.QueryRow(ctx, `SELECT coalesce(to_regclass($1)::oid, to_regclass($2)::oid, 0)`, t.was.SQL(), t.now.SQL()).Scan(&t.local)
}

// knownTargets lists the tables that have an earlier description, exist here, and are not to be dropped.
func (m *Migration) knownTargets() []*target {
	return slices.DeleteFunc(slices.Concat(m.ended, m.targets), func(t *target) bool {
		return t.was == nil || t.local == 0 || t.entry.Fate == catalog.Dropped
	})
}

// dropTables drops the tables that the origin has dropped. It never uses CASCADE, as what depends on a
// table here is the DBA's.
func (m *Migration) dropTables(ctx context.Context) error {
	var names []string
	var tables []uint32
	var dropped []*catalog.Table
	for _, t := range m.ended {
		if t.entry.Fate != catalog.Dropped {
			continue
		}
		here, err := replica.Describe(ctx, m.Conn, t.local)
		if err != nil {
			return err
		}
		if here != nil {
			names = append(names, here.SQL())
			tables = append(tables, here.OID)
			dropped = append(dropped, here)
		}
		if here != nil && !slices.Contains(m.replaced, t.was.OID) {
			m.Dropped = append(m.Dropped, t.was.String())
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	for _, here := range dropped {
		if err := m.detachForDrop(ctx, here, tables); err != nil {
			return err
		}
	}
	dropDependents, err := m.dropDependentsSQL(ctx, tables, "", true)
	if err != nil {
		return err
	}
	return m.exec(ctx, statement{sql: "DROP TABLE " + strings.Join(names, ", "), about: dropped[0].String(), dropDependents: dropDependents})
}

func (m *Migration) renameTables(ctx context.Context) error {
	moving := slices.DeleteFunc(m.knownTargets(), func(t *target) bool { return t.was.SQL() == t.now.SQL() })
	// Tables may swap names and schemas, so they all get temporary names first.
	for _, t := range moving {
		here, err := m.describe(ctx, t)
		if err == nil && here.SQL() != t.now.SQL() {
			err = m.exec(ctx, t.ddl("ALTER TABLE", here.SQL(), "RENAME TO", tempName(t.local)).allowShared())
		}
		if err != nil {
			return err
		}
	}
	for _, t := range moving {
		if err := m.rename(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

func (m *Migration) rename(ctx context.Context, t *target) error {
	here, err := m.describe(ctx, t)
	if err != nil || here.SQL() == t.now.SQL() {
		return err
	}
	name := t.now.Name
	if t.entry.Fate == catalog.Left { // a table that leaves the stream may have any name
		name, err = m.freeName(ctx, t.now.Schema, name)
	} else {
		err = m.claimName(ctx, t.now.Schema, name, "is the new name of "+t.was.String()+" there, and is taken here")
	}
	if err != nil {
		return err
	}
	if here.Schema != t.now.Schema {
		if err := m.moveToSchema(ctx, t, here); err != nil {
			return err
		}
	}
	return m.exec(ctx, t.ddl("ALTER TABLE", pg.Ident(t.now.Schema, here.Name), "RENAME TO", pg.Ident(name)).allowShared())
}

// moveToSchema puts the table in its new schema. Its indexes and sequences go along, so their names must be free there.
func (m *Migration) moveToSchema(ctx context.Context, t *target, here *catalog.Table) error {
	if err := m.ensureSchema(ctx, t.now.Schema); err != nil {
		return err
	}
	rows, _ := m.Conn.Query(ctx, `
		SELECT relname FROM pg_class WHERE to_regclass(format('%I.%I', $2::text, relname)) IS NOT NULL AND oid IN (
			SELECT indexrelid FROM pg_index WHERE indrelid = $1 UNION
			SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1 AND refobjsubid > 0
			   AND classid = 'pg_class'::regclass AND deptype IN ('a', 'i'))`, t.local, t.now.Schema)
	taken, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	for _, name := range taken {
		free, err := m.freeName(ctx, here.Schema, name, t.now.Schema)
		if err != nil {
			return err
		}
		if err := m.exec(ctx, t.ddl("ALTER TABLE", pg.Ident(here.Schema, name), "RENAME TO", pg.Ident(free)).allowShared()); err != nil {
			return err
		}
		for theirs, ours := range t.indexes {
			if ours == name {
				t.indexes[theirs] = free
			}
		}
	}
	return m.exec(ctx, t.ddl("ALTER TABLE", here.SQL(), "SET SCHEMA", pg.Ident(t.now.Schema)).allowShared())
}

// findByName adopts a table that is new to the stream, if one of its name exists here.
func (m *Migration) findByName(ctx context.Context, t *target) error {
	if t.local != 0 {
		return nil
	}
	t.was = nil
	var kind, origin string
	var published, empty bool
	err := m.Conn.QueryRow(ctx, `
		SELECT c.oid, c.relkind::text, coalesce(r.origin, ''), p.rel IS NOT NULL, coalesce(pg_relation_size(c.oid), 0) = 0
		FROM pg_class c LEFT JOIN satchel_private.replica r ON r.rel = c.oid LEFT JOIN satchel_private.published p ON p.rel = c.oid
		WHERE c.oid = to_regclass($1)`, t.now.SQL()).Scan(&t.local, &kind, &origin, &published, &empty)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return m.claimName(ctx, t.now.Schema, t.now.Name, "is a table there, and a type here that is in use")
	case err != nil:
		return err
	case kind != "p" && t.now.Partitioned(), kind != "r" && !t.now.Partitioned():
		t.local = 0
		return m.claimName(ctx, t.now.Schema, t.now.Name, "is not the same kind of relation here: both must be plain tables, or both partitioned")
	case t.ancestor:
		return nil
	case published:
		return m.conflict(t, "is also a primary here", "the one that is not wanted")
	case origin != "" && origin != m.Origin:
		return m.conflict(t, fmt.Sprintf("is already a replica of %q here", origin), fmt.Sprintf("it here if %q no longer has it", origin))
	case !m.Copying && !empty && m.arrivals[t.now.OID].verdict != move.Same:
		return catalog.ErrNeedCopy
	}
	return m.guard(ctx, t)
}

func (m *Migration) conflict(t *target, what, drop string) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("%s has two primaries: it comes from %q and %s", t.now, m.Origin, what),
		Remedy: "name the table in one rule, or exclude it from one of the wildcards, in every node's map; or drop " + drop,
	}
}

// guard installs the triggers that refuse local writes to a replica table.
func (m *Migration) guard(ctx context.Context, t *target) error {
	s := t.ddl(fmt.Sprintf("SELECT satchel_private.guard(%d, %s)", t.local, pg.Literal(m.Origin)))
	s.skipEventTriggers = true
	return m.exec(ctx, s)
}

// create makes a missing table with its columns alone. Its indexes, checks and
// parent come after the rows, which load faster without them.
func (m *Migration) create(ctx context.Context, t *target) error {
	if t.local != 0 {
		return nil
	}
	var columns []string
	var operators []catalog.Operator
	hasCode := t.now.PartitionCode
	for _, column := range t.now.Columns {
		column, err := m.asCarried(ctx, t, column)
		if err != nil {
			return err
		}
		operators = append(operators, column.Operators...)
		columns = append(columns, m.columnDefinition(column))
		hasCode = hasCode || column.Generated != "" && column.HasCode
	}
	sql := fmt.Sprintf("CREATE TABLE %s (%s)", t.now.SQL(), strings.Join(columns, ", "))
	if t.now.Partitioned() {
		sql += " PARTITION BY " + t.now.PartitionBy
	}
	s := statement{sql: sql, about: t.name(), skipEventTriggers: true}.using(t.now.PartitionOperators).using(operators)
	if hasCode {
		return missingFunctionFault(t.now, "a generated column or the partition key", s)
	}
	if err := m.ensureSchema(ctx, t.now.Schema); err != nil {
		return err
	}
	t.created = true
	if err := m.exec(ctx, s); err != nil {
		return err
	}
	if err := m.Conn.QueryRow(ctx, `SELECT $1::regclass::oid`, t.now.SQL()).Scan(&t.local); err != nil || t.ancestor {
		return err
	}
	return m.guard(ctx, t)
}
