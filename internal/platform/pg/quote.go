package pg

import (
	"strings"

	"github.com/jackc/pgx/v5"
)

// Ident quotes a name, or the parts of a qualified one.
func Ident(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// Idents quotes each name and joins them with commas.
func Idents(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = Ident(name)
	}
	return strings.Join(quoted, ", ")
}

// Columns puts a list of columns after a quoted table name, as COPY and INSERT
// take it. A table may have no columns, but a list may not be empty.
func Columns(table string, names []string) string {
	if len(names) == 0 {
		return table
	}
	return table + " (" + Idents(names) + ")"
}

// Literal quotes text for statements that take no parameters. It relies on the
// pinned standard_conforming_strings.
func Literal(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

// TextOf is the SQL for a value's text as the log has it. A cast would differ for some types,
// and could be a function of the type's owner.
func TextOf(value string) string {
	return "CASE pg_catalog.num_nulls(" + value + ") WHEN 0 THEN pg_catalog.concat(" + value + ") END"
}
