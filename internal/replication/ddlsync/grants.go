package ddlsync

import (
	"context"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// syncGrants grants SELECT on a new table to the roles that may read it at the origin. On a known table it
// repeats the origin's grants and revocations since the last description.
func (m *Migration) syncGrants(ctx context.Context, t *target) error {
	was := t.was
	if t.created {
		was = &catalog.Table{}
	} else if was == nil {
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
	return m.exec(ctx, statements...)
}
