package reshape

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/catalog"
	"satchel/internal/pg"
)

// detach takes tables from the parents that they have left at the origin.
func (c *Change) detach(ctx context.Context) error {
	for _, t := range c.known() {
		for i, oid := range t.was.Inherits {
			if slices.Contains(t.now.Inherits, oid) && t.was.Bound == t.now.Bound {
				continue
			}
			here, err := c.look(ctx, t)
			if err != nil {
				return err
			}
			local := c.localOf(oid)
			if t.was.Bound != "" && here.Bound != "" {
				local = here.Inherits[i]
			}
			if !slices.Contains(here.Inherits, local) {
				continue
			}
			parent, err := Outline(ctx, c.Conn, local)
			if err != nil {
				return err
			}
			s := t.on("ALTER TABLE", here.SQL(), "NO INHERIT", parent.SQL())
			if here.Bound != "" {
				s = t.on("ALTER TABLE", parent.SQL(), "DETACH PARTITION", here.SQL())
			}
			if err := c.exec(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

// attach gives a table the parents that it has at the origin, where those are here.
func (c *Change) attach(ctx context.Context, t *target) error {
	for _, oid := range t.now.Inherits {
		here, err := c.look(ctx, t)
		if err != nil {
			return err
		}
		local := c.localOf(oid)
		// How the DBA's own table inherits is the DBA's choice, until the origin changes it.
		unchanged := t.now.Bound == "" && !t.created && (t.was == nil || slices.Contains(t.was.Inherits, oid)) && !c.isCreated(oid)
		if local == 0 || here.Bound != "" || slices.Contains(here.Inherits, local) || unchanged {
			continue
		}
		parent, err := Outline(ctx, c.Conn, local)
		if err != nil {
			return err
		}
		s := t.on("ALTER TABLE", here.SQL(), "INHERIT", parent.SQL())
		if t.now.Bound != "" {
			s = t.on("ALTER TABLE", parent.SQL(), "ATTACH PARTITION", here.SQL(), t.now.Bound)
		}
		s.quiet = false
		if err := c.exec(ctx, append(c.fitUnder(t, here, parent), s)...); err != nil {
			return err
		}
		if t.now.Bound != "" && !t.ancestor { // a partition's guard differs
			if err := c.exec(ctx, t.on("DROP TRIGGER IF EXISTS satchel_guard_row ON", here.SQL())); err != nil {
				return err
			} else if err := c.guard(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Change) isCreated(oid uint32) bool { return c.byOID[oid] != nil && c.byOID[oid].created }

// fitUnder gives a child the columns and checks that its parent has only here.
func (c *Change) fitUnder(t *target, child, parent *catalog.Table) (statements []statement) {
	for _, column := range parent.Columns {
		if child.ColumnNamed(column.Name) == nil {
			statements = append(statements, t.on("ALTER TABLE", child.SQL(), "ADD COLUMN", c.columnDefinition(column)).evaluating(column.Type))
		}
	}
	for _, check := range parent.Checks {
		if !slices.ContainsFunc(child.Checks, func(k catalog.Check) bool { return k.Name == check.Name }) && !noInherit(check) {
			add := t.on("ALTER TABLE", child.SQL(), "ADD CONSTRAINT", pg.Ident(check.Name), check.Definition)
			if !check.Carried {
				// Unchecked, it runs no code; with it in place, the table has code, and its owner validates it.
				add.sql += " NOT VALID"
				statements = append(statements, add)
				add = t.on(fmt.Sprintf("ALTER TABLE %s VALIDATE CONSTRAINT %s", child.SQL(), pg.Ident(check.Name)))
			}
			statements = append(statements, add.evaluating())
		}
	}
	return statements
}

// root returns the table that changes to t's columns must be made on: the top of
// its partition tree here, or t itself.
func (c *Change) root(ctx context.Context, t *target) (*target, error) {
	here, err := c.look(ctx, t)
	if err != nil || here.Bound == "" {
		return t, err
	}
	root := &target{now: t.now}
	return root, c.Conn.QueryRow(ctx, `SELECT pg_partition_root($1::oid)::oid`, t.local).Scan(&root.local)
}
