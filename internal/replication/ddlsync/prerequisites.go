package ddlsync

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// prerequisite is an extension or a collation that a table needs, and that only the DBA may provide.
type prerequisite struct {
	// what names it, and sql provides it.
	what, sql string
	table     *catalog.Table
	// isLocale is set for a collation, whose locale the server may lack.
	isLocale bool
}

// requirePrerequisites fails if the tables have come to need extensions or collations that this database
// lacks. It names all of them at once.
func (m *Migration) requirePrerequisites(ctx context.Context) error {
	targets := slices.Clone(m.targets)
	for _, table := range m.Later {
		t := &target{now: table}
		if known := m.Tables[table.OID]; known != nil {
			t.was = &known.Table
		}
		targets = append(targets, t)
	}
	extensions, err := m.missingExtensions(ctx, targets)
	if err != nil {
		return err
	}
	collations, err := m.missingCollations(ctx, targets)
	if err != nil || len(extensions)+len(collations) == 0 {
		return err
	}
	return prerequisitesFault(m.Origin, slices.Concat(extensions, collations))
}

func prerequisitesFault(origin string, missing []prerequisite) *status.Fault {
	fault := &status.Fault{}
	var needs, statements []string
	for _, p := range missing {
		fault.Missing = append(fault.Missing, p.what)
		needs = append(needs, fmt.Sprintf("the %s (for %s)", p.what, p.table))
		statements = append(statements, p.sql+";")
	}
	fault.Cause = fmt.Sprintf("this database lacks what tables from %q need: %s", origin, strings.Join(needs, ", "))
	fault.Remedy = "install any package that the server lacks for them, and run " + strings.Join(statements, " ")
	if slices.ContainsFunc(missing, func(p prerequisite) bool { return p.isLocale }) {
		fault.Remedy = `a collation whose locale cannot be had may be made FROM "C" instead, and then sorts otherwise; ` + fault.Remedy
	}
	return fault
}

// isAdopted reports whether t is a table that the DBA has made, which may do without what the origin's needs.
func (m *Migration) isAdopted(ctx context.Context, t *target) (adopted bool, err error) {
	if t.was == nil {
		err = m.Conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p'))`, t.now.SQL()).Scan(&adopted)
	}
	return adopted, err
}

// installedExtension is an extension of this database. Schema is quoted.
type installedExtension struct {
	Name, Schema  string
	IsRelocatable bool
}

func (m *Migration) missingExtensions(ctx context.Context, targets []*target) (missing []prerequisite, _ error) {
	if !slices.ContainsFunc(targets, func(t *target) bool { return len(t.now.Extensions) > 0 }) {
		return nil, nil
	}
	rows, _ := m.Conn.Query(ctx, `SELECT extname, extnamespace::regnamespace::text, extrelocatable FROM pg_extension`)
	installed, err := pgx.CollectRows(rows, pgx.RowToStructByPos[installedExtension])
	if err != nil {
		return nil, err
	}
	named := map[string]bool{}
	for _, t := range targets {
		for _, e := range t.now.Extensions {
			here := catalog.Find(installed, func(i installedExtension) bool { return i.Name == e.Name })
			isOld := t.was != nil && slices.ContainsFunc(t.was.Extensions, func(old catalog.Extension) bool {
				return old.Name == e.Name && old.Schema == e.Schema && !old.Optional
			})
			if e.Optional || isOld || named[e.Name] || here != nil && here.Schema == e.Schema {
				continue
			}
			p := prerequisite{what: "extension " + e.Name, table: t.now}
			if here == nil {
				p.sql, err = m.createExtensionSQL(ctx, t, e)
			} else {
				p.what += " in the schema " + e.Schema
				p.sql, err = m.moveExtensionSQL(ctx, t, e, *here)
			}
			if err != nil {
				return nil, err
			}
			if p.sql != "" {
				named[e.Name] = true
				missing = append(missing, p)
			}
		}
	}
	return missing, nil
}

// createExtensionSQL returns the SQL that creates an extension, or "" if t does without. That first
// renames the types here that have the names of the extension's, which the origin has dropped.
func (m *Migration) createExtensionSQL(ctx context.Context, t *target, e catalog.Extension) (string, error) {
	if adopted, err := m.isAdopted(ctx, t); err != nil || adopted {
		return "", err
	}
	rows, _ := m.Conn.Query(ctx, `
		SELECT DISTINCT format('ALTER TYPE %s RENAME TO %I; ', t.oid::regtype, satchel_private.free_name(t.typname, ARRAY[nspname::text]))
		FROM unnest($1::text[]) AS name JOIN pg_type t ON t.oid = to_regtype(name) JOIN pg_namespace n ON n.oid = t.typnamespace
		WHERE (typtype IN ('d', 'e', 'r') OR (SELECT relkind = 'c' FROM pg_class WHERE oid = typrelid))
		  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e')
		  AND NOT format('"%s"."%s"', replace(nspname, '"', '""'), replace(t.typname, '"', '""')) = ANY ($2)`,
		typesIn(t.now, e.Schema), append([]string{}, t.typeNames()...))
	renames, err := pgx.CollectRows(rows, pgx.RowTo[string])
	return strings.Join(renames, "") + createExtension(e), err
}

func createExtension(e catalog.Extension) string {
	sql := fmt.Sprintf("CREATE EXTENSION IF NOT EXISTS %s SCHEMA %s CASCADE", pg.Ident(e.Name), e.Schema)
	if e.Schema == "pg_catalog" {
		return sql
	}
	return "CREATE SCHEMA IF NOT EXISTS " + e.Schema + "; " + sql
}

// moveExtensionSQL returns the SQL that puts an extension in the origin's schema, or "" if t finds its
// types as it is. Satchel does not move it, as the application here may rely on its place.
func (m *Migration) moveExtensionSQL(ctx context.Context, t *target, e catalog.Extension, here installedExtension) (string, error) {
	var isNeeded bool
	err := m.Conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM unnest($1::text[]) AS name WHERE to_regtype(name) IS NULL AND to_regtype($3 || substr(name, length($2) + 1)) IS NOT NULL)`,
		typesIn(t.now, e.Schema), e.Schema, here.Schema).Scan(&isNeeded)
	switch {
	case err != nil || !isNeeded:
		return "", err
	case !here.IsRelocatable:
		return "DROP EXTENSION " + pg.Ident(e.Name) + "; " + createExtension(e), nil
	}
	return fmt.Sprintf("CREATE SCHEMA IF NOT EXISTS %[2]s; ALTER EXTENSION %[1]s SET SCHEMA %[2]s", pg.Ident(e.Name), e.Schema), nil
}

// allColumns returns a table's columns, and what its types are built from as further ones.
func allColumns(t *catalog.Table) []catalog.Column {
	columns := slices.Clone(t.Columns)
	for _, typ := range t.Types {
		columns = append(columns, typ.Columns...)
		columns = append(columns, catalog.Column{Type: typ.Base, Collation: typ.Collation})
	}
	return columns
}

// typesIn names the types that a table uses from a quoted schema, without their modifiers and brackets.
func typesIn(t *catalog.Table, schema string) (names []string) {
	for _, column := range allColumns(t) {
		if name, isIn := strings.CutPrefix(column.Type, schema+"."); isIn {
			names = append(names, schema+"."+leadingName.FindString(name))
		}
	}
	return names
}

func (m *Migration) missingCollations(ctx context.Context, targets []*target) (missing []prerequisite, _ error) {
	settled := map[string]bool{}
	for _, t := range targets {
		for _, c := range collationsOf(t.now) {
			isOld := t.was != nil && slices.ContainsFunc(collationsOf(t.was), func(old catalog.Collation) bool { return old.Name == c.Name })
			if isOld || settled[c.Name] {
				continue
			}
			var isHere bool
			if err := m.Conn.QueryRow(ctx, `SELECT to_regcollation($1) IS NOT NULL`, c.Name).Scan(&isHere); err != nil {
				return nil, err
			}
			if isHere {
				settled[c.Name] = true
				continue
			}
			adopted, err := m.isAdopted(ctx, t)
			if err != nil {
				return nil, err
			}
			if !adopted {
				settled[c.Name] = true
				missing = append(missing, prerequisite{what: "collation " + c.Name, sql: createCollation(c), table: t.now, isLocale: true})
			}
		}
	}
	return missing, nil
}

// collationsOf returns the collations that a table needs. Those that an earlier release has described lack their options.
func collationsOf(t *catalog.Table) []catalog.Collation {
	collations := slices.Clone(t.Collations)
	for _, column := range allColumns(t) {
		isListed := slices.ContainsFunc(collations, func(c catalog.Collation) bool { return c.Name == column.Collation })
		if column.Collation != "" && !isListed {
			collations = append(collations, catalog.Collation{Name: column.Collation})
		}
	}
	return collations
}

func createCollation(c catalog.Collation) string {
	definition := "(" + c.Options + ")"
	if c.Options == "" {
		definition = `/* or as \dOS shows it at the primary */ FROM "C"`
	}
	schema := leadingName.FindString(c.Name)
	if schema == c.Name {
		return "CREATE COLLATION pg_catalog." + c.Name + " " + definition
	}
	return "CREATE SCHEMA IF NOT EXISTS " + schema + "; CREATE COLLATION " + c.Name + " " + definition
}

func (m *Migration) ensureSchema(ctx context.Context, name string) error {
	var present bool
	if err := m.Conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)`, name).Scan(&present); err != nil || present {
		return err
	}
	return m.exec(ctx, statement{sql: "CREATE SCHEMA " + pg.Ident(name), about: "schema " + name, skipEventTriggers: true})
}
