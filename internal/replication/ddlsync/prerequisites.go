package ddlsync

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// requireExtensions fails if a table has come to need an extension that this database lacks.
func (m *Migration) requireExtensions(ctx context.Context) error {
	checked := map[string]bool{}
	for _, t := range m.targets {
		for _, e := range t.now.Extensions {
			if checked[e.Name] || t.was != nil && slices.Contains(t.was.Extensions, e) {
				continue
			}
			var installed, adopted bool
			err := m.Conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_extension WHERE extname = $1), to_regclass($2) IS NOT NULL AND $3`,
				e.Name, t.now.SQL(), t.was == nil).Scan(&installed, &adopted)
			if err != nil {
				return err
			}
			checked[e.Name] = installed
			if !installed && !adopted { // the DBA's own table may do without
				return &status.Fault{
					Cause:  fmt.Sprintf("%s needs the extension %s, which this database lacks", t.now, e.Name),
					Remedy: fmt.Sprintf("run CREATE SCHEMA IF NOT EXISTS %[2]s; CREATE EXTENSION %[1]s SCHEMA %[2]s;", pg.Ident(e.Name), e.Schema),
				}
			}
		}
	}
	return nil
}

func (m *Migration) ensureSchema(ctx context.Context, name string) error {
	var present bool
	if err := m.Conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)`, name).Scan(&present); err != nil || present {
		return err
	}
	return m.exec(ctx, statement{sql: "CREATE SCHEMA " + pg.Ident(name), about: "schema " + name, skipEventTriggers: true})
}
