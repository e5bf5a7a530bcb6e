package saved

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/platform/pg"
)

// Change says how rows are changed, and how each can be found again afterwards.
type Change struct {
	Columns []string
	// ToNull is set if the columns become NULL. Otherwise Defaults has the expression
	// that each is expected to equal, if it has one.
	ToNull   bool
	Defaults map[string]string
	// Key is the table's primary key, if any.
	Key []string
}

// undo returns the statement that gives the changed columns their old values. If the table has no key, or
// the change touches it, the statement updates one of the rows that match in all other columns.
func (c Change) undo(t Table, row Row) string {
	changed := func(name string) bool { return slices.Contains(c.Columns, name) }
	keyed := len(c.Key) > 0 && !slices.ContainsFunc(c.Key, func(name string) bool { return changed(name) || !slices.Contains(t.Columns, name) })
	var sets, key, alike []string
	for i, name := range t.Columns {
		column := pg.Ident(name)
		switch {
		case changed(name):
			sets = append(sets, column+" = "+literal(row[i]))
			alike = append(alike, c.outcome(name))
		case slices.Contains(c.Key, name) && keyed:
			key = append(key, column+" = "+literal(row[i]))
		case row[i] == nil:
			alike = append(alike, "num_nulls("+column+") = 1")
		default: // some types have no equality
			alike = append(alike, fmt.Sprintf(`num_nulls(%s) = 0 AND concat(%[1]s) = %s COLLATE "C"`, column, literal(row[i])))
		}
	}
	where := strings.Join(key, " AND ")
	if !keyed {
		where = fmt.Sprintf("ctid = (SELECT ctid FROM ONLY %s WHERE %s LIMIT 1)", t.SQL, strings.Join(alike, " AND "))
	}
	return fmt.Sprintf("UPDATE ONLY %s SET %s WHERE %s;\n", t.SQL, strings.Join(sets, ", "), where)
}

// outcome is the condition that a column has been changed.
func (c Change) outcome(name string) string {
	if expression := c.Defaults[name]; expression != "" && !c.ToNull {
		return pg.Ident(name) + " IS NOT DISTINCT FROM (" + expression + ")"
	}
	return pg.Ident(name) + " IS NULL"
}
