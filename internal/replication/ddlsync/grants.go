package ddlsync

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// syncGrants grants SELECT on a new table to the roles that may read it at the origin. On a known table it
// repeats the origin's grants and revocations since the last description.
func (m *Migration) syncGrants(ctx context.Context, t *target) error {
	was := t.was
	if t.created {
		was = &catalog.Table{}
	} else if was == nil || t.hasOwnModel() {
		return nil
	}
	var statements []statement
	// Policies are not carried, so readers of such a table see no rows until the DBA adds some.
	if t.now.RowSecurity && !was.RowSecurity {
		statements = append(statements, t.ddl("ALTER TABLE", t.now.SQL(), "ENABLE ROW LEVEL SECURITY"))
	} else if was.RowSecurity && !t.now.RowSecurity {
		statements = append(statements, t.ddl("ALTER TABLE", t.now.SQL(), "DISABLE ROW LEVEL SECURITY"))
	}
	users := was.SchemaUsers
	if was.Schema != t.now.Schema {
		users = nil
	}
	for _, change := range []struct {
		action       string
		roles, other []string
		onSchema     bool
	}{
		{"GRANT SELECT ON " + t.now.SQL() + " TO", t.now.Readers, was.Readers, false},
		{"REVOKE SELECT ON " + t.now.SQL() + " FROM", was.Readers, t.now.Readers, false},
		{"GRANT USAGE ON SCHEMA " + pg.Ident(t.now.Schema) + " TO", t.now.SchemaUsers, users, true},
	} {
		roles := slices.DeleteFunc(slices.Clone(change.roles), func(role string) bool { return slices.Contains(change.other, role) })
		if len(roles) == 0 {
			continue
		}
		// USAGE is granted only on a schema that has nothing but replicas, or it would expose the DBA's tables too.
		var list *string
		err := m.Conn.QueryRow(ctx, `
			SELECT string_agg(r.sql, ', ')
			FROM (SELECT '', 'public' UNION ALL SELECT rolname, quote_ident(rolname) FROM pg_roles WHERE NOT rolsuper) AS r(name, sql)
			WHERE r.name = ANY ($1::text[]) AND NOT ($2 AND (
				has_schema_privilege(coalesce(nullif(r.name, ''), 'public'), $3::text, 'USAGE') OR EXISTS (
				SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
				WHERE nspname = $3 AND relkind IN ('r', 'v', 'm', 'f') AND NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = c.oid))))`, roles, change.onSchema, t.now.Schema).Scan(&list)
		if err != nil {
			return err
		}
		if list != nil {
			statements = append(statements, t.ddl(change.action, *list).allowShared())
		}
	}
	if err := m.exec(ctx, statements...); err != nil {
		return err
	}
	return m.grantSequences(ctx, t)
}

// grantSequences lets those who may read a table read its sequences too, as their pg_dump must.
func (m *Migration) grantSequences(ctx context.Context, t *target) error {
	if !slices.ContainsFunc(t.now.Columns, func(c catalog.Column) bool { return c.Sequence != "" || c.Identity != "" }) {
		return nil
	}
	rows, _ := m.Conn.Query(ctx, `
		SELECT DISTINCT format('GRANT SELECT ON SEQUENCE %s TO %s', sequence, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
		FROM (SELECT pg_get_serial_sequence(attrelid::regclass::text, attname) FROM pg_attribute
		      WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped OFFSET 0) AS owned(sequence),
		     aclexplode((SELECT relacl FROM pg_class WHERE oid = $1))
		WHERE sequence IS NOT NULL AND privilege_type = 'SELECT'
		  AND NOT has_sequence_privilege(CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END, sequence, 'SELECT')`, t.local)
	grants, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	for _, grant := range grants {
		if err := m.exec(ctx, t.ddl(grant).allowShared()); err != nil {
			return err
		}
	}
	return nil
}
