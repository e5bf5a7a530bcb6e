package constraint

import (
	"slices"

	"satchel/internal/model/catalog"
)

// Table is a table of this database, with the columns that one constraint uses.
type Table struct {
	OID         uint32   `json:"oid"`
	Name        string   `json:"name"`
	SQL         string   `json:"sql"`
	Partitioned bool     `json:"partitioned"`
	Columns     []Column `json:"columns"`
	// Stored names all of its columns that are not generated.
	Stored []string `json:"stored"`
	// OtherTypes has the types at a foreign key's other end, whose casts may be code that runs on this one.
	OtherTypes []string `json:"other_types"`
	// Replicas has the table or its partitions that are replicas, and Origins their origins.
	Replicas []uint32 `json:"replicas"`
	Origins  []string `json:"origins"`
	// Local has the local columns of a projection's table, whether or not the constraint uses them.
	Local []string `json:"local"`
	// Writable is set if some of it is written here, FromOrigin if all of it comes from the stream's origin.
	Writable   bool `json:"writable"`
	FromOrigin bool `json:"from_origin"`
}

// Column is a column that a constraint depends on.
type Column struct {
	Name string `json:"name"`
	// Type lies under any domains, and has no modifier. Declared is the type as it was written.
	Type      string `json:"type"`
	Declared  string `json:"declared"`
	Collation string `json:"collation"`
}

// Names returns the names of the constraint's columns.
func (t *Table) Names() []string {
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = c.Name
	}
	return names
}

// LocalAmong returns those of some columns that are local.
func (t *Table) LocalAmong(columns []string) []string {
	return slices.DeleteFunc(slices.Clone(columns), func(name string) bool { return !slices.Contains(t.Local, name) })
}

// From is the table as PostgreSQL's own checks read it: with its partitions, and without tables that inherit from it.
func (t *Table) From() string {
	if t.Partitioned {
		return t.SQL
	}
	return "ONLY " + t.SQL
}

// hasColumns reports whether the constraint's columns are those with the given numbers at the origin.
func (t *Table) hasColumns(theirs *catalog.Table, numbers []int16) bool {
	return slices.EqualFunc(t.Columns, numbers, func(c Column, n int16) bool { return c.sameAs(theirs.Column(n)) })
}

// sameAs reports whether a column of the origin has the same name, and compares alike.
func (c Column) sameAs(theirs *catalog.Column) bool {
	return theirs != nil && theirs.Name == c.Name && theirs.Type == c.Declared && theirs.Collation == c.Collation
}
