package ddlsync

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

// execOnOldRows runs a statement that computes values for a table's existing rows. Before a copy, those may
// include rows that the origin had deleted or corrected by the time of its migration. So if the statement
// fails on their data, the table is truncated and the statement is run again.
func (m *Migration) execOnOldRows(ctx context.Context, t *target, s statement) error {
	if !m.Copying || t.shared {
		return m.exec(ctx, s)
	}
	if _, err := m.Conn.Exec(ctx, "SAVEPOINT old_rows"); err != nil {
		return err
	}
	const dataException = "22"
	const violation = "23"
	err := m.exec(ctx, s)
	if code := pg.Code(err); strings.HasPrefix(code, dataException) || strings.HasPrefix(code, violation) {
		if _, err := m.Conn.Exec(ctx, "ROLLBACK TO old_rows; RELEASE old_rows; SELECT satchel_private.refuse_prepared()"); err != nil {
			return err
		}
		if err := m.truncate(ctx, t, s); err != nil {
			return err
		}
		return m.exec(ctx, s)
	}
	if err != nil {
		return err
	}
	_, err = m.Conn.Exec(ctx, "RELEASE old_rows")
	return err
}

// truncate empties a table whose rows s cannot convert; the copy then loads the current ones. Its foreign
// keys are dropped until Finish, and PostgreSQL checks them when they are added back.
func (m *Migration) truncate(ctx context.Context, t *target, s statement) error {
	if err := m.requireReplaceable(ctx, s); err != nil {
		return err
	}
	if err := m.prepareTruncate(ctx, s.table); err != nil {
		return err
	}
	rows, _ := m.Conn.Query(ctx, `
		SELECT conrelid, conrelid::regclass::text, quote_ident(conname), pg_get_constraintdef(oid)
		FROM pg_constraint, satchel_private.family(ARRAY[$1::oid]) AS family
		WHERE contype = 'f' AND conparentid = 0 AND (confrelid = ANY (family) OR conrelid = ANY (family))`, s.table)
	var child uint32
	var table, name, definition string
	var drops []statement
	_, err := pgx.ForEachRow(rows, []any{&child, &table, &name, &definition}, func() error {
		drop := statement{about: t.name(), table: child, sharedAllowed: true, sql: "ALTER TABLE " + table + " DROP CONSTRAINT " + name}
		add := drop
		add.sql = "ALTER TABLE " + table + " ADD CONSTRAINT " + name + " " + definition
		add.remedy = "the foreign key does not hold after the origin's migration: mend its rows and columns here, or run " + drop.sql + ";"
		drops = append(drops, drop)
		m.postponed = append(m.postponed, add)
		return nil
	})
	if err != nil {
		return err
	}
	root, err := m.root(ctx, t)
	if err != nil {
		return err
	}
	return m.exec(ctx, append(drops, root.ddl("TRUNCATE", root.here.SQL()))...)
}

// requireReplaceable makes sure that s reaches no rows but this origin's, which the copy replaces.
func (m *Migration) requireReplaceable(ctx context.Context, s statement) error {
	rows, _ := m.Conn.Query(ctx, `
		SELECT member, member::regclass::text FROM unnest(satchel_private.family(ARRAY[$1::oid])) AS member WHERE pg_relation_size(member) > 0`, s.table)
	var member uint32
	var name string
	_, err := pgx.ForEachRow(rows, []any{&member, &name}, func() error {
		if slices.ContainsFunc(m.targets, func(other *target) bool { return other.local == member && other.replica != nil }) {
			return nil
		}
		return m.leaveToDBA(s, name+", whose rows are not known to come from there")
	})
	return err
}
