package ddlsync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

// findKnownAncestor finds a parent that does not flow, before any table is renamed.
func (c *Change) findKnownAncestor(ctx context.Context, t *target) error {
	if !t.ancestor || t.was == nil {
		return nil
	}
	return c.Conn.QueryRow(ctx, `SELECT coalesce(to_regclass($1)::oid, to_regclass($2)::oid, 0)`, t.was.SQL(), t.now.SQL()).Scan(&t.local)
}

// known lists the tables whose past is known and which are here.
func (c *Change) known() []*target {
	return slices.DeleteFunc(slices.Concat(c.ended, c.targets), func(t *target) bool {
		return t.was == nil || t.local == 0 || t.entry.Fate == catalog.Dropped
	})
}

// dropTables never cascades: what depends on a table here is the DBA's.
func (c *Change) dropTables(ctx context.Context) error {
	var names []string
	var tables []uint32
	var dropped []*catalog.Table
	for _, t := range c.ended {
		if t.entry.Fate != catalog.Dropped {
			continue
		}
		if here, err := replica.Describe(ctx, c.Conn, t.local); err != nil {
			return err
		} else if here != nil {
			names = append(names, here.SQL())
			tables = append(tables, here.OID)
			dropped = append(dropped, here)
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	for _, here := range dropped {
		if err := c.isolate(ctx, here, tables); err != nil {
			return err
		}
	}
	obstacles, err := c.obstacles(ctx, tables, "", true)
	if err != nil {
		return err
	}
	return c.exec(ctx, statement{sql: "DROP TABLE " + strings.Join(names, ", "), about: dropped[0].String(), obstacles: obstacles})
}

func (c *Change) renameTables(ctx context.Context) error {
	moving := slices.DeleteFunc(c.known(), func(t *target) bool { return t.was.SQL() == t.now.SQL() })
	// Tables may trade names and schemas, so they first step aside.
	for _, t := range moving {
		here, err := c.look(ctx, t)
		if err == nil && here.SQL() != t.now.SQL() {
			err = c.exec(ctx, t.on("ALTER TABLE", here.SQL(), "RENAME TO", aside(t.local)).harmless())
		}
		if err != nil {
			return err
		}
	}
	for _, t := range moving {
		if err := c.rename(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

func (c *Change) rename(ctx context.Context, t *target) error {
	here, err := c.look(ctx, t)
	if err != nil || here.SQL() == t.now.SQL() {
		return err
	}
	name, err := c.freeName(ctx, t.now.Schema, t.now.Name)
	if err != nil {
		return err
	}
	if name != t.now.Name && t.entry.Fate != catalog.Left { // one that leaves may have any name
		return c.nameTaken(ctx, t, "is the new name of "+t.was.String()+" there, and is taken here")
	}
	if here.Schema != t.now.Schema {
		if err := c.move(ctx, t, here); err != nil {
			return err
		}
	}
	return c.exec(ctx, t.on("ALTER TABLE", pg.Ident(t.now.Schema, here.Name), "RENAME TO", pg.Ident(name)).harmless())
}

func (c *Change) nameTaken(ctx context.Context, t *target, how string) error {
	free, err := c.freeName(ctx, t.now.Schema, t.now.Name)
	if err != nil {
		return err
	}
	var kind string
	if err := c.Conn.QueryRow(ctx, `SELECT CASE relkind WHEN 'c' THEN 'TYPE' ELSE 'TABLE' END FROM pg_class WHERE oid = $1::regclass`, t.now.SQL()).Scan(&kind); err != nil {
		return err
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("%s from %q %s", t.now, c.Origin, how),
		Remedy: fmt.Sprintf("drop what has that name here, or run ALTER %s %s RENAME TO %s;", kind, t.now.SQL(), pg.Ident(free)),
	}
}

// move puts the table in its new schema. Its indexes and sequences go along, so their names must be free there.
func (c *Change) move(ctx context.Context, t *target, here *catalog.Table) error {
	if err := c.ensureSchema(ctx, t.now.Schema); err != nil {
		return err
	}
	rows, _ := c.Conn.Query(ctx, `
		SELECT relname FROM pg_class WHERE to_regclass(format('%I.%I', $2::text, relname)) IS NOT NULL AND oid IN (
			SELECT indexrelid FROM pg_index WHERE indrelid = $1 UNION
			SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1 AND refobjsubid > 0
			   AND classid = 'pg_class'::regclass AND deptype IN ('a', 'i'))`, t.local, t.now.Schema)
	taken, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	for _, name := range taken {
		free, err := c.freeName(ctx, here.Schema, name, t.now.Schema)
		if err != nil {
			return err
		}
		if err := c.exec(ctx, t.on("ALTER TABLE", pg.Ident(here.Schema, name), "RENAME TO", pg.Ident(free)).harmless()); err != nil {
			return err
		}
		for theirs, ours := range t.indexes {
			if ours == name {
				t.indexes[theirs] = free
			}
		}
	}
	return c.exec(ctx, t.on("ALTER TABLE", here.SQL(), "SET SCHEMA", pg.Ident(t.now.Schema)).harmless())
}

// findByName takes up a table that is here already.
func (c *Change) findByName(ctx context.Context, t *target) error {
	if t.local != 0 {
		return nil
	}
	t.was = nil
	var kind, origin string
	var published, empty bool
	err := c.Conn.QueryRow(ctx, `
		SELECT c.oid, c.relkind::text, coalesce(r.origin, ''), p.rel IS NOT NULL, coalesce(pg_relation_size(c.oid), 0) = 0
		FROM pg_class c LEFT JOIN satchel_private.replica r ON r.rel = c.oid LEFT JOIN satchel_private.published p ON p.rel = c.oid
		WHERE c.oid = to_regclass($1)`, t.now.SQL()).Scan(&t.local, &kind, &origin, &published, &empty)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return err
	case kind != "p" && t.now.Partitioned(), kind != "r" && !t.now.Partitioned():
		return c.nameTaken(ctx, t, "is not the same kind of relation here: both must be plain tables, or both partitioned")
	case t.ancestor:
		return nil
	case published:
		return c.conflict(t, "is also a primary here")
	case origin != "" && origin != c.Origin:
		return c.conflict(t, fmt.Sprintf("is already a replica of %q here", origin))
	case !c.Copying && !empty:
		return catalog.ErrNeedCopy
	}
	return c.guard(ctx, t)
}

func (c *Change) conflict(t *target, what string) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("%s has two primaries: it comes from %q and %s", t.now, c.Origin, what),
		Remedy: "name the table in one rule, or exclude it from one of the wildcards, in every node's map",
	}
}

func (c *Change) guard(ctx context.Context, t *target) error {
	s := t.on(fmt.Sprintf("SELECT satchel_private.guard(%d, %s)", t.local, pg.Literal(c.Origin)))
	s.quiet = true
	return c.exec(ctx, s)
}

// create makes a missing table with its columns alone. Its indexes, checks and
// parent come after the rows, which load faster without them.
func (c *Change) create(ctx context.Context, t *target) error {
	if t.local != 0 {
		return nil
	}
	var columns []string
	hasCode := t.now.PartitionCode
	for _, column := range t.now.Columns {
		columns = append(columns, c.columnDefinition(column))
		hasCode = hasCode || column.Generated != "" && column.HasCode
	}
	sql := fmt.Sprintf("CREATE TABLE %s (%s)", t.now.SQL(), strings.Join(columns, ", "))
	if t.now.Partitioned() {
		sql += " PARTITION BY " + t.now.PartitionBy
	}
	s := statement{sql: sql, about: t.name(), quiet: true}.using(t.now.PartitionOperators)
	for _, column := range t.now.Columns {
		s = s.using(column.Operators)
	}
	if hasCode {
		return byHand(t.now, "a generated column or the partition key", s)
	}
	if err := c.ensureSchema(ctx, t.now.Schema); err != nil {
		return err
	}
	t.created = true
	if err := c.exec(ctx, s); err != nil {
		return err
	}
	if err := c.Conn.QueryRow(ctx, `SELECT $1::regclass::oid`, t.now.SQL()).Scan(&t.local); err != nil || t.ancestor {
		return err
	}
	return c.guard(ctx, t)
}
