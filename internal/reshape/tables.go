package reshape

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/catalog"
	"satchel/internal/pg"
	"satchel/internal/status"
)

// findKnownAncestors finds the parents that do not flow under their old names, before any is renamed.
func (c *Change) findKnownAncestors(ctx context.Context) error {
	for _, t := range c.targets {
		if t.ancestor && t.was != nil {
			if err := c.Conn.QueryRow(ctx, `SELECT coalesce(to_regclass($1)::oid, 0)`, t.was.SQL()).Scan(&t.local); err != nil {
				return err
			}
		}
	}
	return nil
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
	drop := statement{}
	for _, t := range c.ended {
		if t.entry.Fate != catalog.Dropped {
			continue
		}
		here, err := Outline(ctx, c.Conn, t.local)
		if err != nil {
			return err
		} else if here == nil {
			continue
		}
		names, drop.about = append(names, here.SQL()), t.name()
		if other, err := c.foreignPartition(ctx, t.local); err != nil {
			return err
		} else if other != "" {
			drop.table = t.local
		}
	}
	if len(names) == 0 {
		return nil
	}
	drop.sql = "DROP TABLE " + strings.Join(names, ", ")
	return c.exec(ctx, drop)
}

func (c *Change) renameTables(ctx context.Context) error {
	moving := slices.DeleteFunc(c.known(), func(t *target) bool { return t.was.SQL() == t.now.SQL() })
	// Tables may trade names, so several first step aside.
	for _, t := range moving {
		if len(moving) > 1 && !t.ancestor {
			if err := c.rename(ctx, t, "", fmt.Sprintf("satchel_moving_%d", t.local)); err != nil {
				return err
			}
		}
	}
	for _, t := range moving {
		if err := c.rename(ctx, t, t.now.Schema, t.now.Name); err != nil {
			return err
		}
	}
	return nil
}

// rename keeps the table's schema if none is given.
func (c *Change) rename(ctx context.Context, t *target, schema, name string) error {
	here, err := c.look(ctx, t)
	if err != nil || here.Schema == schema && here.Name == name {
		return err
	}
	if t.entry.Fate == catalog.Left { // an earlier table may have left under the same name
		if name, err = c.freeName(ctx, schema, name); err != nil {
			return err
		}
	}
	if here.Name != name {
		if err := c.exec(ctx, t.on("ALTER TABLE", here.SQL(), "RENAME TO", pg.Ident(name))); err != nil {
			return err
		}
	}
	if schema == "" || schema == here.Schema {
		return nil
	} else if err := c.ensureSchema(ctx, schema); err != nil {
		return err
	}
	// Indexes move along, and their names must be free there.
	for _, index := range here.Indexes {
		free, err := c.freeName(ctx, schema, index.Name)
		if err == nil && free != index.Name {
			err = c.exec(ctx, t.on("ALTER INDEX", pg.Ident(here.Schema, index.Name), "RENAME TO", pg.Ident(free)))
			t.indexes[index.Name] = free
		}
		if err != nil {
			return err
		}
	}
	return c.exec(ctx, t.on("ALTER TABLE", pg.Ident(here.Schema, name), "SET SCHEMA", pg.Ident(schema)))
}

// findByName takes up the tables that are here already.
func (c *Change) findByName(ctx context.Context) error {
	for _, t := range c.targets {
		if t.local != 0 {
			continue
		}
		var kind, origin string
		var published, empty bool
		err := c.Conn.QueryRow(ctx, `
			SELECT c.oid, c.relkind::text, coalesce(r.origin, ''), p.rel IS NOT NULL, coalesce(pg_relation_size(c.oid), 0) = 0
			FROM pg_class c LEFT JOIN satchel_private.replica r ON r.rel = c.oid LEFT JOIN satchel_private.published p ON p.rel = c.oid
			WHERE c.oid = to_regclass($1)`, t.now.SQL()).Scan(&t.local, &kind, &origin, &published, &empty)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			t.was = nil
			continue
		case err != nil:
			return err
		case kind != "p" && t.now.Partitioned(), kind != "r" && !t.now.Partitioned():
			return &status.Fault{
				Cause:  fmt.Sprintf("%s is not the same kind of relation here as at %q: both must be plain tables, or both partitioned", t.now, c.Origin),
				Remedy: "rename or drop it here, and Satchel creates it",
			}
		case t.ancestor:
			continue
		case published:
			return c.conflict(t, "is also a primary here")
		case origin != "" && origin != c.Origin:
			return c.conflict(t, fmt.Sprintf("is already a replica of %q here", origin))
		}
		if err := c.guard(ctx, t); err != nil {
			return err
		} else if !c.Copying && !empty {
			return ErrNeedCopy
		}
	}
	return nil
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
		columns, hasCode = append(columns, c.columnDefinition(column)), hasCode || column.Generated != "" && column.HasCode
	}
	sql := fmt.Sprintf("CREATE TABLE %s (%s)", t.now.SQL(), strings.Join(columns, ", "))
	if t.now.Partitioned() {
		sql += " PARTITION BY " + t.now.PartitionBy
	}
	if hasCode {
		return byHand(t.now, "a generated column or the partition key", sql)
	} else if err := c.ensureSchema(ctx, t.now.Schema); err != nil {
		return err
	}
	t.created = true
	if err := c.exec(ctx, statement{sql: sql, about: t.name(), quiet: true}); err != nil {
		return err
	}
	if err := c.Conn.QueryRow(ctx, `SELECT $1::regclass::oid`, t.now.SQL()).Scan(&t.local); err != nil || t.ancestor {
		return err
	}
	return c.guard(ctx, t)
}
