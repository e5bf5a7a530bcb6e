package ddlsync

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

// execOnOldRows runs a statement that computes values for a table's rows. Before a
// copy those may be rows that the origin had removed or mended by the time of its
// migration, so if they are refused, they go.
func (c *Change) execOnOldRows(ctx context.Context, t *target, s statement) error {
	if !c.Copying || t.shared {
		return c.exec(ctx, s)
	}
	if _, err := c.Conn.Exec(ctx, "SAVEPOINT old_rows"); err != nil {
		return err
	}
	const dataException, violation = "22", "23"
	err := c.exec(ctx, s)
	if code := pg.Code(err); strings.HasPrefix(code, dataException) || strings.HasPrefix(code, violation) {
		if _, err := c.Conn.Exec(ctx, "ROLLBACK TO old_rows; RELEASE old_rows; SELECT satchel_private.refuse_prepared()"); err != nil {
			return err
		}
		if err := c.empty(ctx, t, s); err != nil {
			return err
		}
		return c.exec(ctx, s)
	}
	if err != nil {
		return err
	}
	_, err = c.Conn.Exec(ctx, "RELEASE old_rows")
	return err
}

// empty removes the rows that s cannot convert; the copy brings their successors.
// Foreign keys are set aside until then, and PostgreSQL checks them when they return.
func (c *Change) empty(ctx context.Context, t *target, s statement) error {
	if err := c.requireReplaceable(ctx, s); err != nil {
		return err
	}
	if err := c.keepOwn(ctx, s.table); err != nil {
		return err
	}
	rows, _ := c.Conn.Query(ctx, `
		SELECT conrelid, conrelid::regclass::text, quote_ident(conname), pg_get_constraintdef(oid)
		FROM pg_constraint, satchel_private.family(ARRAY[$1::oid]) AS family
		WHERE contype = 'f' AND conparentid = 0 AND (confrelid = ANY (family) OR conrelid = ANY (family))`, s.table)
	var child uint32
	var table, name, definition string
	var drops []statement
	_, err := pgx.ForEachRow(rows, []any{&child, &table, &name, &definition}, func() error {
		drop := statement{about: t.name(), table: child, spares: true, sql: "ALTER TABLE " + table + " DROP CONSTRAINT " + name}
		add := drop
		add.sql = "ALTER TABLE " + table + " ADD CONSTRAINT " + name + " " + definition
		add.remedy = "the foreign key does not hold after the origin's migration: mend its rows and columns here, or run " + drop.sql + ";"
		drops = append(drops, drop)
		c.postponed = append(c.postponed, add)
		return nil
	})
	if err != nil {
		return err
	}
	root, err := c.root(ctx, t)
	if err != nil {
		return err
	}
	return c.exec(ctx, append(drops, root.on("TRUNCATE", root.here.SQL()))...)
}

// requireReplaceable makes sure that s reaches no rows but this origin's, which the copy replaces.
func (c *Change) requireReplaceable(ctx context.Context, s statement) error {
	rows, _ := c.Conn.Query(ctx, `
		SELECT member, member::regclass::text FROM unnest(satchel_private.family(ARRAY[$1::oid])) AS member WHERE pg_relation_size(member) > 0`, s.table)
	var member uint32
	var name string
	_, err := pgx.ForEachRow(rows, []any{&member, &name}, func() error {
		if slices.ContainsFunc(c.targets, func(other *target) bool { return other.local == member && other.held != nil }) {
			return nil
		}
		return c.leaveToDBA(s, name+", whose rows are not known to come from there")
	})
	return err
}
